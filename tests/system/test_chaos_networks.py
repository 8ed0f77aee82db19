"""The chaos test's traffic between hosts on two networks, which reset connections, fail and return.
No rank dies, so no pair may fail."""
import collections
import random

import pytest
from chaos import Event, Links, Plan, run_job

Fault = collections.namedtuple("Fault", "kind target interface")
FAULTS, HOSTS, TICK_SECONDS = 50, 4, 0.03
# How many ticks each kind may last. A network must be out for long enough that links leave it.
LONGEST = {"stop": 4, "reset": 3, "refuse": 6, "outage": 30}
RULES = {"reset": "tcp flags & syn == 0 reject with tcp reset",
         "refuse": "meta l4proto tcp reject with tcp reset", "outage": "drop"}


def make_plan(seed):
    dice = random.Random(seed)
    plan = Plan(dice.randint(4, 8), HOSTS, None, [], [])
    for tick in range(FAULTS):
        kind, = dice.choices(["reset", "refuse", "outage"], [6, 2, 2])
        faults = [Fault(kind, dice.randrange(HOSTS), dice.choice(["eth0", "eth0", "eth1"]))]
        if dice.random() < 0.1:
            faults.append(Fault("stop", dice.randrange(plan.size), None))
        for fault in faults:
            plan.faults.append(fault)
            plan.events += [Event(tick + dice.random(), fault, True),
                            Event(tick + dice.uniform(1, LONGEST[fault.kind]), fault, False)]
    plan.events.sort(key=lambda event: event.tick)
    return plan


class Firewalls(Links):
    """A fault is a rule for what comes in on one interface of one host."""

    def change(self, fault, begins):
        (self.faults.append if begins else self.faults.remove)(fault)
        rules = [f"add rule inet test input iifname {each.interface} {RULES[each.kind]}"
                 for each in self.faults if each.target == fault.target]
        self.filters[fault.target].tell("; ".join(["flush chain inet test input", *rules]))


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 2))
                                  for seed in range(10000 // FAULTS)])
def test_chaos_with_resets_and_failing_networks(network, seed):
    hosts = network.add_hosts(HOSTS)
    for number, host in enumerate(hosts, 1):
        network.add_interface(host, "eth1", f"10.78.0.{number}/24", "br1")
    ranks = run_job(seed, make_plan(seed), hosts, "tcp", TICK_SECONDS, peer_timeout=20,
                    settings={"encrypt": "off" if seed % 2 else "tcp", "log": "info"},
                    make_links=Firewalls)
    log = "".join(rank.err for rank in ranks)
    print("reconnections:", log.count("reconnected to"), "moves:", log.count("has moved"))
    assert "reconnected to" in log or "has moved" in log  # on the same network, or on the other
