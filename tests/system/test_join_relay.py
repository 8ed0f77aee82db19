"""Once the root has a few clients, it refers further hosts to one of them, which relays their
requests. Whoever meets trouble there goes back to the root."""
import re
import signal
import time

import pytest
from harness import finish_all, joined, places, scenario, wait_until, with_descriptors
from harness.process import is_asleep
from test_network_choice import containers

pytestmark = pytest.mark.plain
JOIN = scenario("only_join")
SIZE = 33
RELAY = 8  # the root's eighth client, and so the one to which it refers the next
CHILD, LEADER, LAST = 9, 10, SIZE - 1


class Job:
    """Ranks below RELAY run on the root's host. The relay, a child that is alone, and a child that
    leads the remaining ranks have a host each."""

    def __init__(self, network):
        self.hosts = network.add_hosts(4)
        self.root, self.relay, self.alone, self.group = self.hosts
        self.ranks = {}

    def start_one(self, rank, place=None, wrapper=(), size=SIZE, case=JOIN, **settings):
        place = place or self.hosts[max(0, min(rank - RELAY + 1, 3))]
        torch = {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": self.root.address,
                 "LOCAL_WORLD_SIZE": SIZE if place is self.group else 1}
        return place.start(*wrapper, *case, env=torch, settings={
            "root": self.root.root, "key": "k", "join_timeout": 600, **settings})

    def start(self, *ranks, **options):
        self.ranks.update({rank: self.start_one(rank, **options) for rank in ranks})

    def check_in(self, host, *ranks, sockets, **options):
        """Returns when the ranks have sent their requests, which follows their listening."""
        self.start(*ranks, **options)
        wait_until(lambda: len(host.listeners()) >= sockets, f"ranks {ranks} to listen")
        for rank in [*ranks, *self.ranks]:
            wait_until(lambda: is_asleep(self.ranks[rank].pid), f"rank {rank} to wait")

    def start_up_to_relay(self, wrapper=(), **options):
        self.check_in(self.root, *range(RELAY), sockets=2 * RELAY, **options)
        self.check_in(self.relay, RELAY, sockets=2, wrapper=wrapper, **options)

    def start_all_but_last(self):
        self.start_up_to_relay()
        self.check_in(self.alone, CHILD, sockets=2)
        self.check_in(self.group, LEADER, sockets=2)
        self.check_in(self.group, *range(LEADER + 1, LAST), sockets=LAST - LEADER + 1)

    def callers(self, host):
        """The hosts that have a connection to this one."""
        peers = re.findall(r"(\S+):\d+ *$", host.run("ss", "-Htn", "state", "established").out,
                           re.M)
        return {each for each in self.hosts if each.address in peers and each is not host}

    def kill(self, rank):
        self.ranks[rank].signal(signal.SIGKILL)
        self.ranks.pop(rank).finish(None)

    def assert_all_join(self):
        ranks = finish_all(list(self.ranks.values()))
        assert places("".join(rank.out for rank in ranks)) == joined(SIZE)


@pytest.fixture
def job(network):
    return Job(network)


def test_later_hosts_join_through_a_relay_and_mistakes_are_named(job):
    job.start_all_but_last()
    wait_until(lambda: job.callers(job.relay) == {job.root, job.alone, job.group}, "the children")
    assert job.callers(job.root) == {job.relay}

    assert "rank 3 is already taken" in job.start_one(3, job.group).finish(1).err
    assert "rank 3 is already taken" in job.start_one(3, job.alone).finish(1).err
    assert "but the root has size=33" in job.start_one(LAST, job.alone, size=40).finish(1).err
    assert "another key" in job.start_one(LAST, job.alone, key="other").finish(1).err
    for host in job.alone, job.relay:  # a relay has no reason to refuse one on its own host
        assert "has encrypt=tcp" in job.start_one(LAST, host, encrypt="off").finish(1).err
    job.start(LAST)
    job.assert_all_join()


def test_a_relay_and_its_children_can_die_and_be_started_again(job):
    job.start_all_but_last()
    for rank in CHILD, LEADER, RELAY:
        job.kill(rank)
    job.start(CHILD, LEADER, RELAY, LAST)
    job.assert_all_join()


def test_a_child_whose_host_vanishes_can_be_started_on_another(job):
    job.start_up_to_relay(peer_timeout=1)
    job.check_in(job.alone, CHILD, sockets=2)
    wait_until(lambda: job.alone in job.callers(job.relay), "the child to reach the relay")
    job.alone.configure("ip link set eth0 down")
    job.kill(CHILD)
    wait_until(lambda: job.alone not in job.callers(job.relay), "the relay to drop the child")
    job.start(*range(CHILD, SIZE), place=job.group)
    job.assert_all_join()


def test_a_time_out_names_a_child_that_died_and_none_that_lives(job):
    job.start_all_but_last()
    job.kill(CHILD)
    job.start(LAST, join_timeout=3)
    for rank in finish_all(list(job.ranks.values()), 1):
        assert f"missing rank {CHILD}: only {SIZE - 1} of {SIZE} came" in rank.err


def test_children_outlast_a_relay_that_is_stopped(job):
    """What it has yet to pass on when it continues is out of date, and must do no harm."""
    job.start_all_but_last()
    job.ranks[RELAY].signal(signal.SIGSTOP)
    wait_until(lambda: job.callers(job.root) == {job.relay, job.alone, job.group},
               "the children to go back to the root")
    job.ranks[RELAY].signal(signal.SIGCONT)
    job.start(LAST)
    job.assert_all_join()


def test_a_stopped_child_holds_up_nobody(job):
    job.start_all_but_last()
    job.ranks[CHILD].signal(signal.SIGSTOP)
    job.start(LAST)
    finish_all([process for rank, process in job.ranks.items() if rank != CHILD])
    job.ranks[CHILD].signal(signal.SIGCONT)
    job.assert_all_join()


def test_nobody_waits_for_a_relay_that_dies_with_the_news_that_its_children_have_the_table(job):
    """The firewall sends the last rank back at once, while the others still trust their relay."""
    job.start_all_but_last()
    job.relay.filter_input("tcp flags & (syn | ack) == syn reject")
    time.sleep(0.1)  # for the relay's last batch. If that is late, the children bring it themselves
    job.ranks[RELAY].signal(signal.SIGSTOP)
    job.start(LAST, place=job.alone)
    job.ranks[LEADER + 1].expect("joined")
    job.kill(RELAY)
    assert all("joined" in rank.out for rank in finish_all(list(job.ranks.values())))


def test_a_child_behind_nat_is_dialled_at_the_address_that_the_root_saw(job, network):
    inside, = containers(network, [job.alone])
    case = scenario("one_rank_dials_another", 1, CHILD)
    job.start_up_to_relay(case=case)
    job.start(CHILD, place=inside, ports="7100-7109", case=case)
    wait_until(lambda: job.alone in job.callers(job.relay), "the child to reach the relay")
    job.start(*range(LEADER, SIZE), case=case)
    job.assert_all_join()


@pytest.mark.parametrize("trouble", ["firewall", "descriptors"])
def test_hosts_that_a_relay_cannot_take_go_back_to_the_root(job, trouble):
    if trouble == "firewall":
        for host in job.relay, job.alone, job.group:
            host.filter_input("tcp flags & (syn | ack) == syn drop")
    job.start_up_to_relay(with_descriptors(16 if trouble == "descriptors" else 1024))
    job.start(*range(CHILD, SIZE))
    job.assert_all_join()
