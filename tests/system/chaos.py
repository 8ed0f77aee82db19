"""Plans the faults of one job from a seed, and carries them out. See docs/dev/testing.md."""
import collections
import itertools
import random
import re
import signal
import time
from dataclasses import dataclass

from harness import finish_all, scenario, start_across
from harness.heap import EXACT_HEAP

Fault = collections.namedtuple("Fault", "kind target loss")
Event = collections.namedtuple("Event", "tick fault begins")
LONGEST_FAULT = 4  # in ticks


@dataclass
class Plan:
    """Rank N runs on host N modulo the number of hosts. One fault begins at each tick.

    If a host is `doomed`, only its links suffer, and in the end they are cut for good."""
    size: int
    hosts: int
    doomed: int
    faults: list
    events: list

    @property
    def killed(self):
        return {fault.target for fault in self.faults if fault.kind == "kill"}

    def may_lose(self, a, b):
        return bool({a, b} & self.killed) or (
            (a % self.hosts == self.doomed) != (b % self.hosts == self.doomed))


def make_plan(seed, hosts, count, sizes=(8, 16)):
    """Of three seeds in a row, the first has only faults that heal, the second kills too, and the
    third also dooms a host."""
    dice = random.Random(seed)
    plan = Plan(dice.randint(*sizes), hosts, dice.randrange(hosts) if seed % 3 == 2 else None,
                [], [])
    links = [link for link in itertools.combinations(range(hosts), 2)
             if plan.doomed in (None, *link)]
    kills = dice.sample(range(count // 4, count - 1), dice.randint(1, plan.size // 2)
                        if seed % 3 else 0)
    for tick in range(count):
        alive = sorted(set(range(plan.size)) - plan.killed)
        if tick in kills:
            fault = Fault("kill", dice.choice(alive), None)
        elif tick == count - 1 and plan.doomed is not None:
            fault = Fault("doom", plan.doomed, 100)
        else:
            fault = dice.choice([Fault("stop", dice.choice(alive), None),
                                 Fault("cut", dice.choice(links), 100),
                                 Fault("loss", dice.choice(links), dice.choice([2, 10, 40]))])
        plan.faults.append(fault)
        plan.events.append(Event(tick + dice.random(), fault, True))
        if fault.kind not in ("kill", "doom"):
            plan.events.append(Event(tick + dice.uniform(1, LONGEST_FAULT), fault, False))
    plan.events.sort(key=lambda event: event.tick)
    return plan


class Links:
    """Each host drops packets as they come in, so a sender gets no hint."""

    def __init__(self, hosts):
        self.hosts = hosts
        self.faults = []
        for host in hosts:
            host.filter_input()
        self.filters = [host.start("/usr/sbin/nft", "--interactive") for host in hosts]

    def change(self, fault, begins):
        (self.faults.append if begins else self.faults.remove)(fault)
        for own in {end for link in self.spoilt_by(fault) for end in link}:
            rules = [f"add rule inet test input ip saddr {self.hosts[sum(link) - own].address} "
                     + ("drop" if each.loss == 100 else f"numgen random mod 100 < {each.loss} drop")
                     for each in self.faults for link in self.spoilt_by(each) if own in link]
            self.filters[own].tell("; ".join(["flush chain inet test input", *rules]))

    def spoilt_by(self, fault):
        if fault.kind != "doom":
            return [fault.target]
        return [(fault.target, other) for other in range(len(self.hosts)) if other != fault.target]

    def settle(self):
        for nft in self.filters:
            nft.tell("quit")
        assert not any("Error" in nft.out + nft.err for nft in finish_all(self.filters))


def inflict(plan, ranks, links, tick_seconds):
    last = 0
    for tick, fault, begins in plan.events:
        time.sleep((tick - last) * tick_seconds)
        last = tick
        if fault.kind == "kill":
            ranks[fault.target].signal(signal.SIGKILL)
        elif fault.kind == "stop":
            ranks[fault.target].signal(signal.SIGSTOP if begins else signal.SIGCONT)
        else:
            links.change(fault, begins)
    links.settle()


def judge(plan, number, rank, transport):
    lost = set(re.findall(r"^lost (\w+):", rank.out, re.M))
    kept = dict(re.findall(r"^kept (\d+) over (\w+)", rank.out, re.M))
    excused = {str(other) for other in range(plan.size) if plan.may_lose(number, other)}
    assert {str(other) for other in plan.killed} <= lost
    assert lost <= excused | ({"collectives"} if excused else set()) | (
        {"goodbye"} if plan.doomed is not None else set()), f"rank {number}:\n{rank.out}"
    for other, used in kept.items():
        # Faults can outlast the trial of an RDMA path, and then that pair takes TCP.
        assert used in (["shm"] if (int(other) - number) % plan.hosts == 0 else [transport, "tcp"])
    # The RDMA libraries keep memory of their own once they are loaded.
    assert f"leaked 0 descriptors, 0 segments and {'0 ' if transport == 'tcp' else ''}" in rank.out


def run_job(seed, plan, hosts, transport, tick_seconds, peer_timeout, settings=None,
            make_links=Links, **options):
    """Prints what was done and checked."""
    place = hosts[0].processes
    links = make_links(hosts)
    ranks = start_across([hosts[rank % len(hosts)] for rank in range(plan.size)],
                         *scenario("chaos", seed), env=EXACT_HEAP,
                         settings={"transports": f"shm,{transport},tcp",
                                   "peer_timeout": peer_timeout,
                                   **(settings or {})})
    for rank in ranks:
        rank.expect("joined", **options)
    place.mark("go")
    inflict(plan, ranks, links, tick_seconds)
    place.mark("stop")
    survivors = {number: rank for number, rank in enumerate(ranks) if number not in plan.killed}
    for number in plan.killed:
        ranks[number].finish(-signal.SIGKILL)
    finish_all(list(survivors.values()), **options)
    totals = collections.Counter(fault.kind for fault in plan.faults)
    for number, rank in survivors.items():
        judge(plan, number, rank, transport)
        operations, size = rank.expect(r"checked (\d+) operations and (\d+) bytes").groups()
        totals.update(operations=int(operations), bytes=int(size))
    print(f"chaos seed={seed} ranks={plan.size}", *(f"{k}={v}" for k, v in totals.items()))
    assert totals["operations"] > 0
    used = re.findall(r"^kept \d+ over (\w+)", "".join(r.out for r in survivors.values()), re.M)
    assert used.count(transport) >= used.count("tcp")
    return ranks
