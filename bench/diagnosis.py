#!/usr/bin/python3
"""Counts the misses and false alarms of `perf matrix` on shaped test hosts with seeded faults.

Each seed gives a fabric of its own. Every sixth is healthy, and the others have one or two faults.
A fault is missed unless a finding of its kind names all its hosts. A false alarm is a fabric in
which a fault names a healthy host. The links are slow, so that several fabrics can run at once.
"""
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from compare import RSH, in_sandbox, parser_with_prefix

KBIT, SECONDS, TARGET = 10000, 240, 0.01
WAYS = {"out": ["out"], "in": ["in"], "both": ["out", "in"]}


class Fault(NamedTuple):
    name: str
    detail: str
    symptom: str
    ranks: list[int]
    direction: str


class Fabric:
    """The shell lines that build it, and its faults. Rank R runs on host R + 1."""

    def __init__(self, seed: int, racks: int, each: int) -> None:
        self.random = random.Random(seed)
        self.size = racks * each
        scattered = seed % 4 == 3  # the hosts are not listed rack by rack
        order = self.random.sample(range(self.size), self.size) if scattered else range(self.size)
        self.racks = [sorted(order[rack * each:][:each]) for rack in range(racks)]
        self.spare = self.random.sample(range(self.size), self.size)
        self.faults: list[Fault] = []
        self.lines = ["nft 'add table bridge t;"
                      " add chain bridge t pass { type filter hook forward priority 0; }'"]
        links = []
        for rack, ranks in enumerate(self.racks):
            links += [f"link add rack{rack} up type bridge mcast_snooping 0",
                      f"link add up{rack} up master rack{rack} type veth peer name spine{rack}",
                      f"link set spine{rack} up master br0",
                      *(f"link set port{rank + 1} master rack{rack}" for rank in ranks)]
        self.lines += ["ip -b - <<END", *links, "END"]
        for rank in range(self.size):
            self.lines.append(f"ip -n h{rank + 1} link set eth0 gso_max_segs 2")
            self.shape_host(rank, "both", 1)

    def shape(self, device: str, share: float, place: str = "") -> None:
        self.lines.append(f"tc {place} qdisc replace dev {device} root"
                          f" tbf rate {share * KBIT:.0f}kbit burst 8k limit 1m")

    def shape_host(self, rank: int, direction: str, share: float) -> None:
        if direction != "in":
            self.shape("eth0", share, f"-n h{rank + 1}")
        if direction != "out":
            self.shape(f"port{rank + 1}", share)

    def shape_uplink(self, rack: int, direction: str, share: float) -> None:
        for way in WAYS[direction]:
            self.shape(f"up{rack}" if way == "out" else f"spine{rack}", share)

    def rule(self, text: str) -> None:
        self.lines.append(f"nft 'add rule bridge t pass {text}'")

    def drop(self, port: str, direction: str, per_mille: int) -> None:
        for way in WAYS[direction]:
            self.rule(f"{'iifname' if way == 'out' else 'oifname'} {port}"
                      f" numgen random mod 1000 < {per_mille} drop")

    def direction(self) -> str:
        return self.random.choice([*WAYS])


def slow_host(fabric: Fabric, shares: tuple[float, ...] = (0.8, 0.5, 0.25)) -> Fault:
    rank, direction, share = fabric.spare.pop(), fabric.direction(), fabric.random.choice(shares)
    fabric.shape_host(rank, direction, share)
    return Fault("a slow host", f"{share:.0%}", "bandwidth", [rank], direction)


def faint_host(fabric: Fabric) -> Fault:
    return slow_host(fabric, (0.9,))._replace(name="a host at 90%")


def slow_link(fabric: Fabric) -> Fault:
    sender, receiver = fabric.spare.pop(), fabric.spare.pop()
    share, port = fabric.random.choice([0.9, 0.9, 0.7, 0.3]), f"dev port{receiver + 1}"
    fabric.lines += [f"tc qdisc del {port} root",
                     f"tc qdisc add {port} root handle 1: htb default 1"]
    fabric.lines += [f"tc class add {port} parent 1: classid 1:{number} htb quantum 3000"
                     f" rate {rate * KBIT:.0f}kbit burst 8k cburst 8k"
                     for number, rate in ((1, 1), (2, share))]
    fabric.rule(f"oifname port{receiver + 1} ip saddr 10.77.0.{sender + 1} meta priority set 1:2")
    return Fault("a slow link", f"{share:.0%}", "bandwidth", sorted([sender, receiver]), "out")


def slow_uplink(fabric: Fabric) -> Fault:
    rack, direction = fabric.random.randrange(len(fabric.racks)), fabric.direction()
    share = fabric.random.choice([0.8, 0.4])
    fabric.shape_uplink(rack, direction, share)
    return Fault("a slow uplink", f"{share:.0%}", "bandwidth", fabric.racks[rack], direction)


def oversubscribed(fabric: Fabric) -> Fault:
    rack, direction = fabric.random.randrange(len(fabric.racks)), fabric.direction()
    ranks = fabric.racks[rack]
    fabric.shape_uplink(rack, direction, 1)
    return Fault("an oversubscribed rack", f"{len(ranks)}:1", "oversubscribed", ranks, direction)


def lossy_host(fabric: Fabric) -> Fault:
    rank, direction = fabric.spare.pop(), fabric.direction()
    per_mille = fabric.random.choice([1, 3, 10, 30])
    fabric.drop(f"port{rank + 1}", direction, per_mille)
    return Fault("a lossy host", f"{per_mille / 10}%", "loss", [rank], direction)


def lossy_uplink(fabric: Fabric) -> Fault:
    rack, direction = fabric.random.randrange(len(fabric.racks)), fabric.direction()
    per_mille = fabric.random.choice([1, 3, 10])
    fabric.drop(f"spine{rack}", direction, per_mille)
    return Fault("a lossy uplink", f"{per_mille / 10}%", "loss", fabric.racks[rack], direction)


def odd_mtu(fabric: Fabric) -> Fault:
    rank = fabric.spare.pop()
    fabric.lines.append(f"ip -n h{rank + 1} link set eth0 mtu 1480")
    return Fault("an odd MTU", "1480", "mtu", [rank], "both")


def blocked_link(fabric: Fabric) -> Fault:
    sender, receiver = [rank for rank in fabric.spare if rank][:2]  # rank 0 must reach all
    fabric.spare = [rank for rank in fabric.spare if rank not in (sender, receiver)]
    fabric.rule(f"ip saddr 10.77.0.{sender + 1} ip daddr 10.77.0.{receiver + 1}"
                " tcp flags == syn drop")
    return Fault("a blocked link", "", "unreachable", sorted([sender, receiver]), "out")


PLANS: list[list[Callable[[Fabric], Fault]]] = [
    [faint_host], [slow_host], [slow_link], [oversubscribed], [lossy_host], [lossy_uplink],
    [slow_uplink], [slow_host, lossy_host], [faint_host, odd_mtu], [oversubscribed],
    [slow_host, blocked_link]]


def plan(seed: int) -> Fabric:
    plants = PLANS[seed % len(PLANS)] if seed % 6 else []
    fabric = Fabric(seed, 3, 3 if oversubscribed in plants and seed % 2 else 2)
    fabric.faults = [plant(fabric) for plant in plants]
    return fabric


class Outcome(NamedTuple):
    faults: list[Fault]
    missed: list[Fault]
    inexact: list[Fault]
    false_alarm: bool


def finds(finding: dict[str, Any], fault: Fault) -> bool:
    return finding.get("symptom") == fault.symptom and set(fault.ranks) <= set(finding["ranks"])


def is_exact(finding: dict[str, Any], fault: Fault) -> bool:
    return finds(finding, fault) and (finding["ranks"], finding["direction"]) == fault[3:]


def trial(wireup: Path, seed: int, keep: Path | None) -> Outcome:
    fabric, start = plan(seed), time.monotonic()
    out = in_sandbox("\n".join([
        "set -e", *fabric.lines, "sleep 1",  # until the bridges forward
        f"{wireup} perf matrix --rsh {RSH} --hosts h[1-{fabric.size}] --bind none -s 32K"
        " --set spin=0.00001 --set peer_timeout=5 --json - || [ $? = 1 ]"]), SECONDS, fabric.size)
    if keep:
        (keep / f"{seed}.json").write_text(out)
    found = [each for each in json.loads(out or '{"findings": []}')["findings"] if each["fault"]]
    broken = {rank for fault in fabric.faults for rank in fault.ranks}
    outcome = Outcome(
        fabric.faults,
        [fault for fault in fabric.faults if not any(finds(each, fault) for each in found)],
        [fault for fault in fabric.faults if not any(is_exact(each, fault) for each in found)],
        not out or any(not each["ranks"] or set(each["ranks"]) - broken for each in found))
    if outcome.inexact or outcome.false_alarm:
        print(f"seed {seed}, {time.monotonic() - start:.0f} s:",
              [(each.name, each.detail, each.ranks, each.direction) for each in fabric.faults],
              "got", [each["text"] for each in found] if out else "no result", flush=True)
    return outcome


def summarize(outcomes: list[Outcome]) -> bool:
    planted = Counter(fault.name for each in outcomes for fault in each.faults)
    missed = Counter(fault.name for each in outcomes for fault in each.missed)
    inexact = Counter(fault.name for each in outcomes for fault in each.inexact)
    alarms = sum(each.false_alarm for each in outcomes)
    print(f"{'fault':24}{'planted':>8}{'missed':>8}{'not exact':>11}")
    for name, count in sorted(planted.items()):
        print(f"{name:24}{count:8}{missed[name]:8}{inexact[name]:11}")
    print(f"missed {missed.total()} of {planted.total()} faults; false alarms in {alarms} of"
          f" {len(outcomes)} fabrics, of which {sum(not each.faults for each in outcomes)} were"
          f" healthy (target: each under {TARGET:.0%})")
    return missed.total() < TARGET * max(planted.total(), 1) and alarms < TARGET * len(outcomes)


def main() -> int:
    parser = parser_with_prefix(__doc__)
    parser.add_argument("--first", type=int, default=1, metavar="SEED")
    parser.add_argument("--last", type=int, default=200, metavar="SEED")
    parser.add_argument("--step", type=int, default=1,
                        help=f"{len(PLANS)} repeats one kind of fault")
    parser.add_argument("--jobs", type=int, default=6, help="fabrics at once")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each result here")
    args = parser.parse_args()
    wireup = args.wireup / "bin/wireup"
    if args.last < args.first or min(args.jobs, args.step) < 1:
        parser.error("--last must be at least --first, and --jobs and --step at least 1")
    start = time.monotonic()
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(lambda seed: trial(wireup, seed, args.keep),
                                 range(args.first, args.last + 1, args.step)))
    within = summarize(outcomes)
    print(f"{time.monotonic() - start:.0f} s")
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
