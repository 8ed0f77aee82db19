"""The connection manager's clients, on the kernel's soft-RoCE and soft-iWARP."""
import re
import signal
import time

import pytest
from harness import LONG, example, finish_all, refusal, start_across, wait_until
from verbs_tools import (ONLY_TCP, ONLY_VERBS, lanes, manager, on_each_driver, on_every_way,
                         on_roce, packet_counts, resources, values)

pytestmark = pytest.mark.lab

REPEATS = 200
HANDSHAKE_STEPS = 8 if LONG else 6


def test_the_example_runs_unchanged(lab):
    method = {"rxe": "oob", "siw": "rdmacm"}[lab.driver]
    hosts = lab.hosts[:3] + lab.hosts[:1]
    ranks = finish_all(start_across(hosts, example("verbs_ring")))
    assert ranks[0].out == (f"the token passed 4 of 4 ranks over {hosts[0].device}:1,"
                            f" connected by {method}\n")
    assert not any(rank.err for rank in ranks)


@on_every_way
def test_two_clients_connect_beside_the_transport(way):
    ranks = way.run(4, *manager("two_clients_beside_the_transport", transport="verbs"),
                    settings=ONLY_VERBS)
    assert values(ranks, "method") == {way.method} and values(ranks, "state") == {"connected"}


@on_each_driver
def test_simultaneous_connects_leave_one_set_of_qps(way):
    ranks = way.start(2, *manager("dial_at_once", REPEATS), settings=ONLY_TCP)
    for stage, qps in ("connected", 2), ("parted", 0):
        for rank, host in zip(ranks, way.hosts):
            rank.expect(f"holding {stage}", limit=300)
            assert len(resources(host, "qp")) == qps
            ids = [each for each in resources(host, "cm_id") if each["state"] != "LISTEN"]
            assert len(ids) == (qps if way.method == "rdmacm" else 0)
        way.lab.mark(stage)
    finish_all(ranks)


def enforce_the_first_message(acceptor):
    """Resets a connection on which the acceptor sends data before it has received any. RFC 5044
    forbids that, but siw only sometimes minds. Returns a function that counts such packets."""
    mpa = f"0x{b'MPA '.hex()}"  # opens the request and the reply
    rules = f"""table inet first {{
        set waiting {{ type inet_service . inet_service; flags dynamic; }}
        chain input {{
            type filter hook input priority 0
            @ih,0,32 == {mpa} add @waiting {{ tcp sport . tcp dport }}
            @ih,0,32 != {mpa} delete @waiting {{ tcp sport . tcp dport }}
        }}
        chain output {{
            type filter hook output priority 0
            @ih,0,32 != {mpa} tcp dport . tcp sport @waiting counter reject with tcp reset
        }}
    }}"""
    acceptor.configure(f"echo '{rules}' | nft -f -")
    return lambda: packet_counts(acceptor)[0]


def send_first(siw, *arguments):
    """Whichever rank asks, the higher one is the acceptor on the wire."""
    too_soon = enforce_the_first_message(siw.hosts[1])
    return too_soon, start_across(siw.hosts[:2], *manager("send_first", *arguments),
                                  settings=ONLY_TCP)


@pytest.mark.parametrize("asker, sender, repeats", [(0, 1, REPEATS), (1, 1, 5), (1, 0, 5)])
def test_either_end_may_send_first_on_iwarp(siw, asker, sender, repeats):
    too_soon, ranks = send_first(siw, asker, sender, repeats)
    finish_all(ranks, limit=300)
    assert too_soon() == 0


def test_the_acceptor_cannot_send_first_once_the_first_message_is_taken_out(siw):
    too_soon, ranks = send_first(siw, 0, 1, REPEATS, "mutant")
    for rank in ranks:
        rank.finish(None)
    assert any("round 1" in rank.err and "no note from rank" in rank.err for rank in ranks)
    assert too_soon() > 0


def test_iwarp_refuses_the_attributes_that_it_cannot_apply(siw):
    names = ["mtu", "timeout", "retry_count", "rnr_retry", "traffic_class"]
    for rank in finish_all(start_across(siw.hosts[:2], *manager("fail_with_attributes", *names),
                                        settings=ONLY_TCP)):
        for name, line in zip(names, rank.out.splitlines(), strict=True):
            assert line.startswith("refused EINVAL") and f"`{name}`" in line and "iWARP" in line


@on_every_way
def test_clients_that_disagree_on_lanes_are_told_both_values(way):
    for rank in way.run(2, *manager("disagree_on_lanes"), settings=ONLY_TCP):
        assert re.search(r"\b2\b.*\b3\b|\b3\b.*\b2\b", refusal(rank, "EINVAL"))
        assert "lanes" in rank.out and '"odd"' in rank.out


def test_clients_that_disagree_on_type_are_told_both_values(rxe):
    for rank in start_across(rxe.hosts[:2], *manager("disagree_on_type"), settings=ONLY_TCP):
        assert "RC" in refusal(rank, "EINVAL") and "UD" in rank.out


def test_ud_lanes_carry_data(rxe):
    hosts = rxe.hosts[:3] + rxe.hosts[:1]
    ranks = start_across(hosts, *manager("greet_with_datagrams"), settings=ONLY_TCP)
    assert values(finish_all(ranks), "method") == {"oob"}


def test_ud_lanes_are_refused_on_iwarp(siw):
    ranks = start_across(siw.hosts[:2], *manager("fail_with_datagrams"), settings=ONLY_TCP)
    assert all(rank.out.startswith("refused") and "UD" in rank.out for rank in finish_all(ranks))


@on_every_way
def test_a_refusal_reaches_both_ends_and_is_not_final(way):
    for me, rank in enumerate(way.run(2, *manager("refuse_and_relent"), settings=ONLY_TCP)):
        lines = rank.out.splitlines()
        assert len(lines) == 6
        for turn, line in enumerate(lines[:4]):
            assert line.startswith(f"refused {'EDQUOT' if turn % 2 == me else 'ECONNREFUSED'}: ")
            assert f"`{['describe', 'prepare'][turn // 2]}` on rank {turn % 2}" in line
        assert all("100000" in line for line in lines[4:])


@on_every_way
def test_a_rank_that_asks_too_soon_outwaits_every_time_limit(way):
    way.run(2, *manager("a_rank_that_asks_too_soon_waits", 1500 if LONG else 200),
            settings={**ONLY_TCP, "peer_timeout": 1 if LONG else 30})


@on_every_way
@pytest.mark.parametrize("how", ["close", "leave", "die"])
def test_a_rank_that_goes_is_reported_and_harms_no_other(way, how):
    ranks = way.run(3, *manager("a_rank_goes", how), settings={**ONLY_TCP, "peer_timeout": 600})
    assert values(ranks, "method") == {way.method}


def start_pairs(way, what, who, peer_timeout):
    """Returns the ranks that stop or die, one at each step of the handshake, and their partners."""
    ranks = way.start(way.hosts[:2] * HANDSHAKE_STEPS,
                      *manager("halt_in_the_handshake", what, who),
                      settings={**ONLY_TCP, "peer_timeout": peer_timeout})
    return (ranks[::2], ranks[1::2]) if who == "lower" else (ranks[1::2], ranks[::2])


def count_stopped(host):
    return host.run("sh", "-c", "cat /proc/[0-9]*/stat", status=None).out.count("(manager) T")


@on_each_driver
@pytest.mark.parametrize("who", [pytest.param("lower", marks=pytest.mark.long), "higher"])
def test_a_rank_may_stop_at_any_step(way, who):
    peer_timeout = 3
    stopped, others = start_pairs(way, "stop", who, peer_timeout)
    for rank in stopped:
        rank.expect("stopping")
    wait_until(lambda: count_stopped(way.hosts[who == "higher"]) == len(stopped), "ranks to stop")
    time.sleep(peer_timeout + 0.5)
    for rank in stopped:
        rank.signal(signal.SIGCONT)
    finish_all(stopped + others)


@on_each_driver
@pytest.mark.parametrize("who", ["lower", "higher"])
def test_a_rank_that_dies_at_any_step_is_named(way, who):
    dead, others = start_pairs(way, "die", who, 600)
    finish_all(dead, -signal.SIGKILL)
    for pair, rank in enumerate(finish_all(others)):
        assert f"rank {2 * pair + (who == 'higher')} " in rank.out


def test_rdmacm_gives_up_when_the_fabric_is_silent(rxe):
    rxe.hosts[1].filter_input("udp dport 4791 drop")
    ranks = start_across(rxe.hosts[:2], *manager("fail_to_connect"),
                         settings={**ONLY_TCP, "cm": "rdmacm", "peer_timeout": 2})
    assert "rank 1 (h1)" in refusal(ranks[0], "EHOSTUNREACH")
    assert "rank 0 (h0)" in refusal(ranks[1], "EHOSTUNREACH")


@on_roce
def test_the_attributes_of_a_client_reach_its_qps(way):
    ranks = way.start(2, *manager("greet_with_own_attributes"), settings=ONLY_TCP)
    for lane in lanes(finish_all(ranks)).values():
        assert (lane["mtu"], lane["qp_mtu"], lane["qp_traffic_class"]) == ("512", "512", "104")


@on_roce
def test_bad_calls_are_refused(way):
    way.run(2, *manager("bad_calls_are_refused"), settings=ONLY_TCP)
