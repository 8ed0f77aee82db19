"""The table of a large job travels down a tree, and the root serves whoever that misses."""
import re
import signal
import time

import pytest
from harness import finish_all, joined, places, scenario, wait_until, with_descriptors

pytestmark = pytest.mark.plain
JOIN = scenario("only_join")
SIZE = 80  # rank 1's children are 9 to 16, and rank 9's are 73 to 79
ADDRESS_BYTES = 64  # at least
HANDSHAKE_BYTES = 72  # a hello and a proof


@pytest.fixture
def hosts(network):
    """For rank 0, for rank 1, and for the rest."""
    return network.add_hosts(3)


def start(hosts, ranks, wrapper=()):
    settings = {"root": hosts[0].root, "key": "k", "join_timeout": 600}
    return [hosts[min(rank, 2)].start_rank(rank, SIZE, *wrapper, *JOIN, settings=settings)
            for rank in ranks]


def assert_all_join(ranks):
    assert places("".join(rank.out for rank in finish_all(ranks))) == joined(SIZE)


def test_the_root_sends_far_fewer_tables_than_there_are_ranks(hosts):
    assert_all_join(start(hosts, range(SIZE)))
    assert hosts[0].sent_bytes() < SIZE * SIZE * ADDRESS_BYTES / 2
    assert hosts[1].sent_bytes() > 8 * SIZE * ADDRESS_BYTES


@pytest.mark.parametrize("action", ["drop", "reject"])
@pytest.mark.parametrize("walled", [1, 2], ids=["inner-rank", "all-others"])
def test_ranks_behind_a_firewall_are_served_by_the_root(hosts, action, walled):
    hosts[walled].filter_input(f"tcp flags & (syn | ack) == syn {action}")
    assert_all_join(start(hosts, range(SIZE)))


def acknowledged(host):
    """Bytes, since TCP may send a segment twice."""
    return sum(map(int, re.findall(r"bytes_acked:(\d+)", host.run("ss", "-Htni").out)))


def stop_after_join_request(hosts, rank_1):
    wait_until(lambda: len(hosts[1].listeners()) == 2, "rank 1 to listen for its parent")
    wait_until(lambda: acknowledged(hosts[1]) > HANDSHAKE_BYTES + ADDRESS_BYTES,
               "the request of rank 1")
    rank_1.signal(signal.SIGSTOP)


def start_with_rank_1_stopped(hosts):
    ranks = start(hosts, [0, 1])
    stop_after_join_request(hosts, ranks[1])
    return ranks + start(hosts, range(2, SIZE))


def test_a_stopped_inner_rank_holds_up_none_below_it(hosts):
    ranks = start_with_rank_1_stopped(hosts)
    finish_all(ranks[2:])
    ranks[1].signal(signal.SIGCONT)
    assert_all_join(ranks)


def test_a_killed_inner_rank_holds_up_nobody(hosts):
    ranks = start_with_rank_1_stopped(hosts)
    ranks[2].expect("joined")
    ranks.pop(1).signal(signal.SIGKILL)
    assert all("joined" in rank.out for rank in finish_all(ranks))


@pytest.mark.parametrize("firewall", [False, True], ids=["tree", "no-tree"])
def test_a_root_with_few_descriptors_has_ranks_come_back(hosts, firewall):
    if firewall:
        hosts[2].filter_input("tcp flags & (syn | ack) == syn reject")
    assert_all_join(start(hosts, [0], with_descriptors(32)) + start(hosts, range(1, SIZE)))


def test_a_slow_root_still_hears_that_every_rank_has_the_table(hosts):
    """Rank 1 holds back its part of the tree until the root is stopped, which outlasts a visit."""
    root, inner = start(hosts, [0], with_descriptors(32)) + start(hosts, [1])
    stop_after_join_request(hosts, inner)
    others = start(hosts, range(2, SIZE))
    wait_until(lambda: any(rank.out for rank in others), "the first tables")
    root.signal(signal.SIGSTOP)
    inner.signal(signal.SIGCONT)
    time.sleep(6)
    root.signal(signal.SIGCONT)
    assert_all_join([root, inner, *others])
