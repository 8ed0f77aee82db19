"""Multicast on soft-RoCE, and its refusal on soft-iWARP."""
import re

import pytest
from command_tools import blame, parse, report_of
from harness import WIREUP, finish_all, ordinary_user, program, scenario, start_across, wait_until

pytestmark = pytest.mark.lab

GROUP, MGID = "239.1.2.3", "ff12:401b:ffff::7"
PACED = ["-s", 1000, "--rate", 1000, "--count", 200]
# Those datagrams, with the headers of wireup, UD and UDP, and the CRC. Probes are longer.
DATA = f"udp dport 4791 udp length {1000 + 20 + 20 + 8 + 4} ip daddr 239.0.0.0/8"


def client(case, *arguments):
    return [program("multicast"), case, *arguments]


@pytest.mark.parametrize("group", ["239.1.2.3", "ff15::77"])
def test_a_client_joins_its_own_queue_pair(rxe, group):
    ranks = start_across(rxe.hosts, *client("join_and_hear", group))
    finish_all(ranks)
    assert [rank.out for rank in ranks] == ["MTU 4096, Q_Key 0x01234567\n"] * 4


def test_a_client_that_joins_wrongly_is_told(rxe):
    rxe.hosts[0].run(*client("join_wrongly", "239.1.2.3"))


# ---- Groups ----

def test_groups_take_verbs_where_every_member_has_it(rxe):
    a, b = rxe.hosts[:2]
    ranks = finish_all(start_across([a, b, b], *scenario("group_all_to_all")))
    (line,) = {rank.out for rank in ranks}
    assert re.fullmatch(rf"verbs 239\.19[2-5]\.\d+\.\d+ {a.device}:1 4076\n", line)


@pytest.mark.parametrize("name, size", [("group_limits", 3), ("group_twice", 2),
                                        ("group_in_an_event_loop", 2)])
def test_the_promises_of_the_header(rxe, name, size):
    case = scenario(name, "transport=verbs", f"address={GROUP}")
    finish_all(start_across(rxe.hosts[:size], *case))


def test_what_a_full_receive_queue_drops_is_counted(rxe):
    finish_all(start_across(rxe.hosts[:1] * 2, *scenario("group_overflows", "transport=verbs")))


def test_a_group_takes_udp_when_a_member_rules_verbs_out(rxe):
    a, b = rxe.hosts[:2]
    ranks = [host.start_rank(rank, 2, *scenario("group_all_to_all"),
                             settings={"root": a.root, "key": "test", **more})
             for rank, (host, more) in enumerate([(a, {}), (b, {"transports": "tcp"})])]
    assert all(rank.out.startswith("udp ") for rank in finish_all(ranks))


# ---- perf mcast ----

def measure(hosts, *words, status=0, wrapper=(), **settings):
    ranks = start_across(hosts, *wrapper, WIREUP, "perf", *words, "--json", "-", settings=settings)
    finish_all(ranks, None)
    return parse(ranks[0].finish(status).out)


def figures(report):
    return [(row["transport"], row["received"], row["lost"], row["corrupt"])
            for row in report["results"]]


def test_one_sender_and_three_receivers(rxe):
    rxe.hosts[2].filter_input(f"{DATA} numgen inc mod 10 == 9 drop")
    report = measure(rxe.hosts, "mcast", *PACED, status=1)
    assert figures(report) == [("verbs", 200, 0, 0), ("verbs", 180, 20, 0), ("verbs", 200, 0, 0)]
    assert [row["host_drops"] for row in report["results"]] == [0, 0, 0]
    assert all(row["median_us"] > 0 for row in report["results"])


def test_three_receivers_on_one_host_as_an_ordinary_user(rxe):
    a, b = rxe.hosts[:2]
    report = measure([a, b, b, b], "mcast", "-s", 4076, "--count", 300, "--group", MGID,
                     "--rate", "max", wrapper=ordinary_user(32 << 20))
    assert figures(report) == [("verbs", 300, 0, 0)] * 3


@pytest.mark.parametrize("group", [GROUP, MGID])
def test_standalone(rxe, group):
    sender, *others = rxe.hosts
    alone = [WIREUP, "perf", "mcast", "--group", group, "--json", "-", "--standalone"]
    receivers = [host.start(*alone, "receive", "--count", 200) for host in others]
    wait_until(lambda: all("listening" in each.err for each in receivers), "the receivers")
    sender.run(*alone, "send", *PACED)
    for receiver in finish_all(receivers):
        report = parse(receiver.out)
        assert figures(report) == [("verbs", 200, 0, 0)] and report["ranks"][1]["host"] == "h0"


def test_a_deaf_receiver_is_named(rxe):
    rxe.hosts[1].filter_input(f"ip daddr {GROUP} drop")
    report = measure(rxe.hosts[:3], "mcast", *PACED, "--group", GROUP, status=1, probe_timeout=1)
    assert ("deaf", [1]) in blame(report) and figures(report)[1] == ("verbs", 200, 0, 0)


def complaint(host, *words, status):
    report = report_of(host, "perf", "mcast", "--standalone", "send", "--count", 1, "--transport",
                       "verbs", *words, status=status)
    return report["findings"][0]["text"] + report["findings"][0]["advice"]


def test_bad_input_gets_its_remedy(rxe):
    host = rxe.hosts[0]
    assert "saquery" in complaint(host, "--group", "ff12:401b:zz", status=2)
    assert "the limit is 4076" in complaint(host, "--group", GROUP, "-s", "8K", status=2)


def test_iwarp_has_no_ud(siw):
    text = complaint(siw.hosts[0], "--group", GROUP, status=3)
    assert "has no UD" in text and "use UDP" in text
    ranks = finish_all(start_across(siw.hosts[:2], *scenario("group_all_to_all")))
    assert all(rank.out.startswith("udp ") and not rank.err for rank in ranks)


# ---- Reliable broadcast ----

def test_broadcast_repairs_loss(rxe):
    for host, percent in zip(rxe.hosts[1:], (1, 20)):
        host.filter_input(f"ip daddr 239.0.0.0/8 numgen random mod 100 < {percent} drop")
    report = measure(rxe.hosts, "bcast", "-s", "8,300K", "--count", 3, "--verify",
                     broadcast="multicast")
    assert [(row["method"], row["transport"]) for row in report["results"]] == [
        ("multicast", "verbs")] * 2


@pytest.mark.long
def test_broadcast_from_changing_roots(rxe):
    for host in rxe.hosts:
        host.filter_input("ip daddr 239.0.0.0/8 numgen random mod 100 < 5 drop")
    ranks = start_across(rxe.hosts, *scenario("broadcast_from_changing_roots"),
                         settings={"broadcast": "multicast"})
    assert not any(rank.err for rank in finish_all(ranks, limit=300))
