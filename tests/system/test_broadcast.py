"""wu_broadcast: by multicast, under every kind of loss; and down the pipelined tree."""
import signal
import sys

import pytest
from harness import SOURCE, finish_all, scenario, start_across

MULTICAST = {"broadcast": "multicast"}
SIZE = 4_000_000
ECHO = SOURCE / "tests/system/tools/echo_multicast.py"


def start(hosts, name, *arguments, **settings):
    return start_across(hosts, *scenario(name, *arguments), settings={**MULTICAST, **settings})


def take_turn(network, ranks, turn):
    network.processes.mark(f"turn-{turn}")
    for rank in ranks:
        rank.expect(f"done {turn}")


def bytes_sent_in_turn(network, ranks, turn):
    """By each host, in units of SIZE."""
    before = [host.sent_bytes() for host in network.hosts]
    take_turn(network, ranks, turn)
    return [(host.sent_bytes() - sent) / SIZE for host, sent in zip(network.hosts, before)]


@pytest.mark.parametrize("percent", [0, 1, 20])
def test_every_byte_arrives_from_changing_roots(network, percent):
    hosts = network.add_hosts(4)
    for host in hosts:
        host.filter_input(f"udp dport 18600 numgen random mod 100 < {percent} drop")
    # Without offload the filter sees each datagram alone.
    for rank in finish_all(start(hosts, "broadcast_from_changing_roots", multicast_offload="off")):
        assert "tree" not in rank.err


def test_whole_bursts_may_be_lost_over_ipv6_with_ranks_that_share_a_host(network):
    a, b = network.add_hosts(2, ipv4=False, ipv6=True)
    b.filter_input("udp dport 18600 numgen random mod 100 < 20 drop")
    for rank in finish_all(start([a, a, b, b], "broadcast_from_changing_roots")):
        assert "tree" not in rank.err


@pytest.mark.parametrize("buffer", [4096, 4194304])
def test_on_one_host(network, buffer):
    network.run_ranks(3, *scenario("broadcast_from_changing_roots"),
                      settings={**MULTICAST, "multicast_buffer": buffer})


def test_each_byte_is_sent_once(network):
    ranks = start(network.add_hosts(5), "broadcast_on_cue", 8, SIZE)
    take_turn(network, ranks, 0)
    root, *others = bytes_sent_in_turn(network, ranks, 1)
    assert 1 < root < 1.2 and max(others) < 0.05
    assert [rank.err for rank in finish_all(ranks)] == [""] * 5


def test_a_paused_receiver_holds_the_root_back_and_is_not_called_deaf(network):
    hosts = network.add_hosts(3)
    ranks = finish_all(start(hosts, "broadcast_to_a_paused_rank", multicast_buffer=500000))
    assert ranks[0].err == ""
    assert hosts[0].sent_bytes() < 1.2 * (20 << 20)


def test_a_slow_link_does_not_multiply_the_traffic(network):
    hosts = network.add_hosts(3)
    network.configure(f"tc qdisc add dev {hosts[2].port} root tbf rate 200mbit burst 16k"
                      " limit 300k")
    ranks = start(hosts, "broadcast_on_cue", 8, SIZE)
    take_turn(network, ranks, 0)
    assert bytes_sent_in_turn(network, ranks, 1)[0] < 2
    finish_all(ranks)


@pytest.mark.parametrize("from_turn", [0, 1])
def test_a_deaf_rank_is_served_by_unicast_until_it_hears_again(network, from_turn):
    hosts = network.add_hosts(4)
    ranks = start(hosts, "broadcast_on_cue", 8, SIZE, SIZE, SIZE, SIZE, probe_timeout=0.3)
    for turn in 0, 1:
        if turn == from_turn:
            hosts[2].filter_input("udp dport 18600 drop")
        take_turn(network, ranks, turn)
    assert 2 < bytes_sent_in_turn(network, ranks, 2)[0] < 2.4
    hosts[2].configure("nft flush ruleset")
    take_turn(network, ranks, 3)
    assert bytes_sent_in_turn(network, ranks, 4)[0] < 1.2
    (warning,) = finish_all(ranks)[0].err.splitlines()
    assert "rank 2 (h3) is deaf" in warning and "unicast" in warning


def test_a_root_that_may_not_multicast_still_broadcasts(network):
    hosts = network.add_hosts(3)
    ranks = start(hosts, "broadcast_on_cue", 8, SIZE)
    take_turn(network, ranks, 0)
    hosts[0].configure("nft add table inet out",
                       "nft add chain inet out put '{ type filter hook output priority 0; }'",
                       "nft add rule inet out put udp dport 18600 drop")
    take_turn(network, ranks, 1)
    assert finish_all(ranks)[0].err.count("is deaf") == 2


def test_with_no_multicast_route_the_tree_is_used(network):
    hosts = network.add_hosts(3)
    hosts[1].configure("ip link set eth0 multicast off")
    (warning,) = finish_all(start(hosts, "broadcast_from_changing_roots"))[0].err.splitlines()
    assert "down the tree" in warning and "rank 1 (h2)" in warning


def test_stale_and_stray_datagrams_never_become_data(network):
    *hosts, stranger = network.add_hosts(4)
    echo = stranger.start(sys.executable, ECHO, "eth0")
    echo.expect("listening")
    for _ in range(2):  # the second job hears the first one's too
        finish_all(start(hosts, "broadcast_from_changing_roots", multicast_offload="off"))
    echo.expect("echoed 100")


@pytest.mark.parametrize("means", ["multicast", "tree"])
@pytest.mark.parametrize("victim", [0, 2])
def test_when_a_rank_dies_no_other_hangs(network, means, victim):
    ranks = start(network.add_hosts(4), "broadcast_until_a_death", broadcast=means)
    for rank in ranks:
        rank.expect("under way")
    ranks.pop(victim).signal(signal.SIGKILL)
    for rank in finish_all(ranks):
        assert "wu_broadcast failed" in rank.out


@pytest.mark.parametrize("means", ["multicast", "tree"])
def test_unequal_sizes_fail_and_do_not_hang(network, means):
    for sizes in (SIZE, 13), (13, SIZE), (SIZE, 300_000), (2 * 65487, 65487), (0, 1):
        ranks = network.run_ranks(5, *scenario("broadcast_of_unequal_sizes", *sizes),
                                  settings={"broadcast": means})
        assert "same sizes" in "".join(rank.out for rank in ranks), sizes


def test_the_timeout_setting_ends_a_broadcast(network):
    network.run_ranks(3, *scenario("broadcast_times_out"), settings={**MULTICAST, "timeout": 2})


def test_in_the_tree_no_rank_sends_large_data_twice(network):
    ranks = start(network.add_hosts(5), "broadcast_on_cue", SIZE, broadcast="tree")
    assert max(bytes_sent_in_turn(network, ranks, 0)) < 1.2
    finish_all(ranks)


@pytest.mark.quick
@pytest.mark.parametrize("size", [2, 3, 7, 33])
def test_the_tree_in_all_its_shapes(here, size):
    here.launch(size, *scenario("broadcast_from_changing_roots")).finish()
