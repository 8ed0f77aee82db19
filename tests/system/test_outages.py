"""Outages shorter and longer than peer_timeout, and messages that must outlive their sender."""
import json
import re
import sys
import time

import pytest
from harness import WIREUP, example, finish_all, refusal, scenario, start_across, wait_until

# Where the commands run, and what begins and ends the outage of h2.
OUTAGES = {
    "link": ("host", "ip link set eth0 down", "ip link set eth0 up"),
    "switch": ("switch", "ip link set port2 nomaster", "ip link set port2 master br0"),
    "carrier": ("switch", "ip link set port2 down", "ip link set port2 up"),
    "address": ("host", "ip addr flush dev eth0", "ip addr add 10.77.0.2/24 dev eth0"),
    "route": ("host", "ip route del 10.77.0.0/24", "ip route add 10.77.0.0/24 dev eth0"),
    "input": ("host", "nft 'add table inet t; add chain inet t c "
              "{ type filter hook input priority 0; policy drop; }'", "nft delete table inet t"),
}
in_every_outage = pytest.mark.parametrize("how", OUTAGES)


def cut(network, how, *then):
    """One shell runs it all, so that a busy machine stretches the outage as little as it can."""
    where, begin, _ = OUTAGES[how]
    (network if where == "switch" else network.hosts[1]).configure(begin, "touch cut", *then)


def start_pairs(network, scratch, peer_timeout):
    hosts = network.add_hosts(2)
    # A transfer that may be striped waits for its receiver before it has closed a window.
    ranks = start_across(hosts * 10, *scenario("meet_an_outage"),
                         settings={"peer_timeout": peer_timeout, "paths": 1})
    wait_until(lambda: len(list(scratch.glob("ready-*"))) == len(ranks), "every pair")
    for host in hosts:
        wait_until(lambda: "persist" in host.run("ss", "-Htno").out, "probes of a closed window")
    return ranks


@in_every_outage
@pytest.mark.plain
def test_every_pair_survives_a_shorter_outage(network, scratch, how):
    ranks = start_pairs(network, scratch, peer_timeout=4)
    cut(network, how, "sleep 2.5", "touch late", "sleep 1", OUTAGES[how][2], "touch healed")
    assert {rank.out for rank in finish_all(ranks)} == {"survived\n"}


@in_every_outage
def test_every_rank_notices_a_longer_outage(network, scratch, how):
    ranks = start_pairs(network, scratch, peer_timeout=1)
    cut(network, how, "sleep 1", "touch late")
    # Left to itself, the kernel would take a quarter of an hour.
    for number, rank in enumerate(finish_all(ranks, limit=30)):
        assert re.match(rf"failed: .*rank {number ^ 1} \(h", rank.out)


def test_what_has_arrived_is_received_after_its_host_vanishes(here, network):
    hosts = network.add_hosts(2)
    hosts[0].configure("echo 4096 4194304 4194304 >/proc/sys/net/ipv4/tcp_rmem")
    ranks = start_across(hosts, *scenario("receive_from_a_vanished_host"),
                         settings={"peer_timeout": 0.5})
    ranks[1].expect("sent")
    wait_until(lambda: re.match(r"\d+ +0 ", hosts[1].run("ss", "-Htn", "state", "established").out),
               "the messages to be acknowledged")
    cut(network, "switch")
    ranks[0].expect("written")
    time.sleep(4)
    here.mark("overdue")
    finish_all(ranks)


@pytest.mark.plain
def test_leaving_outlasts_a_shorter_outage(network):
    ranks = start_across(network.add_hosts(2), *scenario("leave_in_an_outage"),
                         settings={"peer_timeout": 2.5})
    for rank in ranks:
        rank.expect("connected")
    cut(network, "switch", "sleep 2.2", OUTAGES["switch"][2])
    finish_all(ranks)


@pytest.mark.plain
def test_a_join_outlasts_an_outage(network):
    first, second = network.add_hosts(2)
    settings = {"root": first.root, "key": "test", "peer_timeout": 2}
    ranks = [host.start_rank(rank, 3, example("ring"), settings=settings)
             for rank, host in enumerate([first, second])]
    wait_until(lambda: second.run("ss", "-Htn", "state", "established").out, "rank 1 to come")
    cut(network, "link")
    ranks.append(first.start_rank(2, 3, example("ring"), settings={**settings, "peer_timeout": 30}))
    time.sleep(1)
    second.configure(OUTAGES["link"][2])
    assert "3 of 3" in finish_all(ranks)[0].out


@pytest.mark.parametrize("how", ["in_main", "after_a_thread", "beside_a_thread",
                                 "in_a_signal_handler"])
def test_exit_delivers_the_sends_that_have_ended(network, how):
    hosts = network.add_hosts(2)
    hosts[1].configure("tc qdisc add dev eth0 root tbf rate 2mbit burst 16k latency 2s",
                       "echo 4096 1048576 4194304 >/proc/sys/net/ipv4/tcp_wmem")
    finish_all(start_across(hosts, *scenario("send_and_exit", how)))


@pytest.mark.quick
def test_an_exit_handler_may_still_use_the_job(here):
    assert {rank.out for rank in here.run_ranks(2, *scenario("leave_in_an_exit_handler"))} == {
        "left\n"}


FILL_THE_QUEUE = """
import socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
for count in range(10000):
    sender.sendto(bytes(1000), (sys.argv[1], 9))
    if count == 10:
        print("full", flush=True)
"""


def test_a_rank_that_polls_rarely_connects(network):
    hosts = network.add_hosts(2)
    # Behind this queue, a connect has not finished when the call that began it returns.
    hosts[0].configure("tc qdisc add dev eth0 root tbf rate 1mbit burst 2k latency 2s")
    hosts[0].start(sys.executable, "-c", FILL_THE_QUEUE, hosts[1].address).expect("full")
    finish_all(start_across(hosts, *scenario("poll_rarely", 300), settings={"peer_timeout": 0.2}),
               limit=15)


def test_connect_all_fails_the_join_of_ranks_that_lack_a_path(network):
    hosts = network.add_hosts(3)
    hosts[1].filter_input(f"ip saddr {hosts[2].address} drop")
    ranks = start_across(hosts, *scenario("try_to_join"),
                         settings={"connect": "all", "peer_timeout": 0.5})
    assert ranks[0].finish(None).out.startswith("joined 0 of 3")
    for rank, other in (1, 2), (2, 1):
        assert re.search(rf"connect=all could not open 1 of 2 paths: .*rank {other} \(h",
                         refusal(ranks[rank], "EHOSTUNREACH"))


def test_check_with_connect_all_names_a_pair_that_lacks_a_path(network):
    hosts = network.add_hosts(3)
    hosts[1].filter_input(f"ip saddr {hosts[2].address} drop")
    ranks = start_across(hosts, WIREUP, "check", "--json", "-",
                         settings={"connect": "all", "peer_timeout": 1})
    findings = json.loads(finish_all(ranks, None)[0].finish(1).out)["findings"]
    assert {rank for finding in findings if finding["fault"] for rank in finding["ranks"]} == {1, 2}
