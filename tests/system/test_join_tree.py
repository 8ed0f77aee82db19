"""In a large job, a host's ranks check in together, and the table travels down a tree. The root
serves whoever those two miss."""
import re
import signal
import sys
import time

import pytest
from harness import finish_all, joined, places, scenario, wait_until, with_descriptors

pytestmark = pytest.mark.plain
JOIN = scenario("only_join")
SIZE = 80  # rank 1's children are 9 to 16, and rank 9's are 73 to 79
ADDRESS_BYTES = 64  # at least
HANDSHAKE_BYTES = 72  # a hello and a proof
SQUAT = """import signal, socket, sys
held = socket.socket(socket.AF_UNIX)
held.bind("\\0" + sys.argv[1])
print("bound", flush=True)
signal.pause()"""


@pytest.fixture
def grouped(network):
    """Hosts for rank 0, for rank 1, and for the rest."""
    return network.add_hosts(3)


@pytest.fixture
def hosts(grouped):
    """The same, but another program holds the name of the last host's group, so that each rank
    there is in the tree."""
    leader, = start(grouped, [2])
    name = await_leader(grouped[2])
    leader.signal(signal.SIGKILL)
    leader.finish(None)
    grouped[2].start(sys.executable, "-Ic", SQUAT, name).expect("bound")
    return grouped


def await_leader(host):
    def names():
        return re.findall(r"@(wireup-join-\w+)", host.run("cat", "/proc/net/unix").out)
    wait_until(names, "a leader")
    return names()[0]


def start(hosts, ranks, wrapper=(), **settings):
    settings = {"root": hosts[0].root, "key": "k", "join_timeout": 600, **settings}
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


def start_without_relays(hosts, firewall_stays=False):
    """Starts the ranks from 2 on, behind a firewall that makes them all check in at the root."""
    hosts[2].filter_input("tcp flags & (syn | ack) == syn reject")
    ranks = start(hosts, range(2, SIZE - 1))
    wait_until(lambda: len(hosts[2].listeners()) == 2 * len(ranks), "the ranks to listen")
    if not firewall_stays:
        hosts[2].configure("nft flush ruleset")
    return ranks + start(hosts, [SIZE - 1])


@pytest.mark.parametrize("firewall", [False, True], ids=["tree", "no-tree"])
def test_a_root_with_few_descriptors_has_ranks_come_back(hosts, firewall):
    assert_all_join(start(hosts, [0], with_descriptors(32)) + start(hosts, [1])
                    + start_without_relays(hosts, firewall))


def test_a_slow_root_still_hears_that_every_rank_has_the_table(hosts):
    """Rank 1 holds back its part of the tree until the root is stopped, which outlasts a visit."""
    root, inner = start(hosts, [0], with_descriptors(32)) + start(hosts, [1])
    stop_after_join_request(hosts, inner)
    others = start_without_relays(hosts)
    wait_until(lambda: any(rank.out for rank in others), "the first tables")
    root.signal(signal.SIGSTOP)
    inner.signal(signal.SIGCONT)
    time.sleep(6)
    root.signal(signal.SIGCONT)
    assert_all_join([root, inner, *others])


def connections_to(host):
    lines = [line.split() for line in host.run("cat", "/proc/net/snmp").out.splitlines()
             if line.startswith("Tcp:")]
    return int(dict(zip(*lines))["PassiveOpens"])


def start_with_members_waiting(grouped, **settings):
    """Rank 2 leads, and the root has heard of every rank but 1."""
    ranks = start(grouped, [0, 2], **settings)
    await_leader(grouped[2])
    ranks += start(grouped, range(3, SIZE), **settings)
    wait_until(lambda: len(grouped[2].listeners()) == SIZE - 1, "the members' addresses")
    return ranks


@pytest.mark.parametrize("descriptors", [1024, 24])
def test_the_ranks_of_a_host_share_one_connection(grouped, descriptors):
    root = start(grouped, [0], with_descriptors(descriptors))
    wait_until(grouped[0].listeners, "the root")
    assert_all_join(root + start(grouped, range(1, SIZE)))
    assert connections_to(grouped[0]) < SIZE / 4


def test_members_come_by_themselves_when_their_leader_dies(grouped):
    ranks = start_with_members_waiting(grouped)
    ranks[1].signal(signal.SIGKILL)
    ranks.pop(1).finish(None)
    assert_all_join(ranks + start(grouped, [1, 2]))


def test_a_member_that_dies_can_be_started_again(grouped):
    ranks = start_with_members_waiting(grouped)
    ranks[-1].signal(signal.SIGKILL)
    ranks.pop().finish(None)
    assert_all_join(ranks + start(grouped, [SIZE - 1, 1]))


def test_a_member_whose_rank_is_taken_is_told_so(grouped):
    ranks = start_with_members_waiting(grouped)
    twin = grouped[2].start_rank(5, SIZE, *JOIN, settings={"root": grouped[0].root, "key": "k"})
    assert "rank 5 is already taken" in twin.finish(1).err
    assert_all_join(ranks + start(grouped, [1]))


def test_members_outlast_a_leader_that_is_stopped(grouped):
    leader, = start(grouped, [2])
    await_leader(grouped[2])
    leader.signal(signal.SIGSTOP)
    others = start(grouped, [0, 1, *range(3, SIZE)])
    wait_until(lambda: len(grouped[2].listeners()) >= SIZE - 3, "the members to go by themselves")
    leader.signal(signal.SIGCONT)
    assert_all_join([leader, *others])


def test_members_learn_why_the_join_has_failed(grouped):
    ranks = start_with_members_waiting(grouped)
    ranks[-1].signal(signal.SIGKILL)
    ranks.pop().finish(None)
    for rank in finish_all(ranks + start(grouped, [1], join_timeout=2), 1):
        assert f"missing rank {SIZE - 1}: only {SIZE - 1} of {SIZE} came" in rank.err


def test_ranks_for_which_a_leader_has_no_descriptors_form_another_group(grouped):
    root = start(grouped, [0])
    wait_until(grouped[0].listeners, "the root")
    assert_all_join(root + start(grouped, range(1, SIZE), with_descriptors(64)))
    assert connections_to(grouped[0]) < SIZE / 4
