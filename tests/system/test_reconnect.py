"""Connections that are reset, and networks that fail and return, between ranks that live."""
import re
import signal
import time

import pytest
from harness import (WIREUP, finish_all, preloading, program, scenario, start_across,
                     wait_until)
from harness.heap import EXACT_HEAP
from libfabric_tools import MSG, RXM, needs_libfabric, on

RESET_ALL = "meta l4proto tcp reject with tcp reset"


def add_two_networks(network):
    hosts = network.add_hosts(2)
    for number, host in enumerate(hosts, 1):
        network.add_interface(host, "eth1", f"10.78.0.{number}/24", "br1")
    return hosts


def start_stream(hosts, **settings):
    ranks = start_across(hosts, *scenario("stream_until_told", 10000), settings=settings)
    for rank in ranks:
        rank.expect("over tcp eth0")
    return ranks


def await_routes(ranks, *routes):
    for rank in ranks:
        rank.expect("(?s)" + ".*".join(f"over {route}" for route in routes))


def stop_stream(here, ranks):
    here.mark("stop")
    return finish_all(ranks)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_reset_at_any_write_loses_nothing(network, victim):
    ranks = start_across(network.add_hosts(2), *scenario("meet_a_reset_at_every_write", victim),
                         env=preloading(program("resets.so")))
    assert int(finish_all(ranks)[0].out.split()[0]) > 15


def test_a_firewall_that_also_refuses_dials_for_a_moment_ends_no_pair(here, network):
    hosts = network.add_hosts(2)
    ranks = start_stream(hosts, log="info")
    hosts[1].filter_input()
    hosts[1].configure("nft add set inet test refused '{ type ipv4_addr; flags timeout; }'",
                       f"nft add rule inet test input ip saddr @refused {RESET_ALL}")

    def refuse_until_it_shows():
        """The kernel ends each spell, so that a busy machine cannot stretch it."""
        hosts[1].configure(
            f"nft add element inet test refused '{{ {hosts[0].address} timeout 300ms }}'")
        time.sleep(1)
        return "reconnected to rank 1" in ranks[0].err

    wait_until(refuse_until_it_shows, "a new connection")
    stop_stream(here, ranks)


@pytest.mark.plain
def test_a_firewall_that_refuses_everything_on_one_network_is_no_death(here, network):
    hosts = add_two_networks(network)
    ranks = start_computing(hosts, peer_timeout=600)
    hosts[1].filter_input(f"iifname eth0 {RESET_ALL}", "iifname eth0 meta l4proto udp reject")
    here.mark("cut")
    time.sleep(0.5)  # after which both refusals have nearly always come
    here.mark("awake")
    assert "survived" in ranks[0].finish().out
    ranks[1].finish()


def test_an_exit_beside_a_thread_resends_what_a_reset_has_lost(here, network):
    hosts = network.add_hosts(2)
    ranks = start_across(hosts, *scenario("meet_a_reset_and_exit_beside_a_thread"))
    ranks[0].expect("connected")
    hosts[0].filter_input("meta l4proto tcp meta length > 1000 limit rate 1/hour burst 1 packets"
                          " counter reject with tcp reset")
    here.mark("cut")
    finish_all(ranks)
    assert "counter packets 1 " in hosts[0].configure("nft list ruleset").out


def test_a_link_moves_to_another_network_and_back(here, network):
    ranks = start_stream(add_two_networks(network), peer_timeout=600)
    network.configure("ip link set port2 nomaster")
    await_routes(ranks, "tcp eth1")
    network.configure("ip link set port2 master br0")
    await_routes(ranks, "tcp eth1", "tcp eth0")
    for rank in stop_stream(here, ranks):
        assert rank.err.count("has moved from 10.77.0.") == rank.err.count("has moved") == 1
        print(rank.out)


def test_without_reconnecting_a_reset_ends_the_pair(network):
    hosts = add_two_networks(network)
    ranks = start_stream(hosts, reconnect="off", peer_timeout=600)
    hosts[1].filter_input(f"iifname eth0 {RESET_ALL}")
    assert "lost rank 1" in ranks[0].finish(1).err


@pytest.mark.parametrize("fault", [RESET_ALL, "drop"])
def test_perf_reports_a_fault_and_does_not_measure_another_network(network, fault):
    hosts = add_two_networks(network)
    hosts[0].configure("tc qdisc add dev eth0 root tbf rate 20mbit burst 16k latency 20ms")
    ranks = start_across(hosts, WIREUP, "perf", "bw", "-s", "1M", "--count", 100000,
                         settings={"peer_timeout": 0.5, "paths": 1})
    wait_until(lambda: hosts[0].sent_bytes() > 300000, "the stream")
    hosts[1].filter_input(f"iifname eth0 {fault}")
    ranks[0].finish(1)
    assert "rank 1" in ranks[0].out + ranks[0].err and hosts[0].sent_bytes("eth1") < 10000


@pytest.mark.unsanitized
def test_what_is_kept_for_resending_is_small_and_is_freed(network):
    finish_all(start_across(network.add_hosts(2), *scenario("keep_little"), env=EXACT_HEAP,
                            settings={"encrypt": "off", "paths": 1}))


def start_computing(hosts, peer_timeout):
    ranks = start_across(hosts, *scenario("send_to_a_computing_rank"),
                         settings={"peer_timeout": peer_timeout})
    ranks[0].expect("sent one")
    return ranks


@pytest.mark.plain
@pytest.mark.parametrize("fault", [RESET_ALL, "drop"])
def test_a_rank_may_compute_for_longer_than_peer_timeout_after_a_fault(here, network, fault):
    hosts = add_two_networks(network)
    ranks = start_computing(hosts, peer_timeout=0.3)
    hosts[1].filter_input(f"iifname eth0 {fault}")
    here.mark("cut")
    time.sleep(3)
    here.mark("awake")
    assert "survived" in finish_all(ranks)[0].out


@pytest.mark.parametrize("udp", ["accept", "drop"])
def test_a_death_that_resets_the_connection_is_no_outage(here, network, udp):
    """The kernel resets it because the rank has not read all. A refused datagram then confirms the
    death at once, and otherwise dials are repeated for a moment."""
    hosts = network.add_hosts(2)
    ranks = start_computing(hosts, peer_timeout=600)
    hosts[1].filter_input(f"meta l4proto udp {udp}", "tcp flags syn counter")
    ranks[1].signal(signal.SIGKILL)
    ranks[1].finish(-signal.SIGKILL)
    here.mark("cut")
    assert "it has died" in ranks[0].finish().out
    dials = int(re.search(r"packets (\d+)", hosts[1].configure("nft list ruleset").out)[1])
    assert dials in (1, 2) if udp == "accept" else dials > 2


# ---- RDMA ----

def start_on_the_double(double, pause=1000, **settings):
    ranks = double.start_ranks(2, *scenario("stream_until_told", pause), options={"leaks": 1},
                               settings={"transports": "verbs,tcp", "cm": "oob", **settings})
    await_routes(ranks, "verbs")
    return ranks


def test_silent_rdma_moves_to_tcp_and_back(here, double):
    ranks = start_on_the_double(double, peer_timeout=600)
    double.mute(2)
    await_routes(ranks, "verbs", "tcp")
    wait_until(lambda: all("does not answer over RDMA" in rank.err for rank in ranks), "warnings")
    double.mute(2, False)
    await_routes(ranks, "verbs", "tcp", "verbs")
    for rank in stop_stream(here, ranks):
        assert rank.err.count("warning") == 1
        print(rank.out)


@pytest.mark.plain
def test_a_qp_may_fail_at_any_moment_of_a_stream(here, double):
    """Without a pause in the stream, each failure meets packets, reads or writes."""
    ranks = start_on_the_double(double, pause=0)
    for turn in range(2):
        double.break_qp(double.qps()[turn % 2])
        await_routes(ranks, *["tcp", "verbs"] * (turn + 1))
    stop_stream(here, ranks)


def test_rdma_that_stays_silent_fails_a_pair_that_may_not_use_tcp(double):
    ranks = start_on_the_double(double, transports="verbs", peer_timeout=1)
    double.mute(2)
    assert "add tcp to transports" in ranks[0].finish(1).err


def test_no_late_write_lands_in_a_buffer_that_was_given_back(here, double):
    """The double delivers what it has held back, if both QPs are still there."""
    ranks = double.start_ranks(2, *scenario("reuse_buffers_after_failing_over"),
                               settings={"transports": "verbs,tcp", "cm": "oob"})
    for rank in ranks:
        rank.expect("ready")
    double.mute(2)
    here.mark("cut")
    ranks[0].expect("reused")
    double.mute(2, False)
    wait_until(lambda: "back" in ranks[0].out, "RDMA to be used again")
    finish_all(ranks)


def test_leaving_delivers_what_silent_rdma_has_not(here, double):
    ranks = double.start_ranks(2, *scenario("leave_in_an_outage"),
                               settings={"transports": "verbs,tcp", "cm": "oob"})
    for rank in ranks:
        rank.expect("connected")
    double.mute(2)
    here.mark("cut")
    finish_all(ranks)


@needs_libfabric
@pytest.mark.plain
@on(RXM, MSG)
def test_a_silent_provider_moves_to_tcp_and_back(here, fabric):
    hosts = fabric.hosts(2)
    ranks = fabric.start(hosts, *scenario("stream_until_told", 1000), transport="fabric,tcp",
                         settings={"ports": "7100-7110"})
    await_routes(ranks, "fabric")
    hosts[1].filter_input("tcp dport 7100-7110 accept", "tcp sport 7100-7110 accept",
                          "meta l4proto tcp drop")
    await_routes(ranks, "fabric", "tcp")
    hosts[1].configure("nft flush chain inet test input")
    await_routes(ranks, "fabric", "tcp", "fabric")
    for rank in stop_stream(here, ranks):
        print(rank.out, rank.err)


@pytest.mark.lab
def test_dropped_roce_moves_to_tcp_and_back(rxe):
    ranks = start_across(rxe.hosts[:2], *scenario("stream_until_told", 1000),
                         settings={"log": "info"})
    await_routes(ranks, "verbs")
    rxe.hosts[1].filter_input("udp dport 4791 drop")
    await_routes(ranks, "verbs", "tcp")
    rxe.hosts[1].configure("nft flush chain inet test input")
    await_routes(ranks, "verbs", "tcp", "verbs")
    (rxe.directory / "stop").touch()
    for rank in finish_all(ranks):
        print(rank.out, rank.err)
