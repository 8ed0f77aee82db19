"""Connections that are reset, and networks that fail and return, between ranks that live."""
import re
import signal
import time

import pytest
from harness import finish_all, preloading, program, scenario, start_across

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
    hosts[1].configure(f"nft add rule inet test input {RESET_ALL}", "sleep 0.3",
                       "nft flush chain inet test input")
    assert all("reconnected to rank" in rank.err for rank in stop_stream(here, ranks))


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
    hosts[1].filter_input(f"meta l4proto udp {udp}", "tcp flags syn counter")
    ranks = start_computing(hosts, peer_timeout=600)
    ranks[1].signal(signal.SIGKILL)
    ranks[1].finish(-signal.SIGKILL)
    here.mark("cut")
    assert "it has died" in ranks[0].finish().out
    dials = int(re.search(r"packets (\d+)", hosts[1].configure("nft list ruleset").out)[1])
    assert (dials < 8) == (udp == "accept")
