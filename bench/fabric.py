#!/usr/bin/python3
"""Measures `wireup perf` beside libfabric's own fi_pingpong, on each provider.

Each figure is the mean microseconds for a message: the median of the rounds, then the least and the
most. "lat" is half a round trip on both sides. In "bw" wireup streams, which fi_pingpong cannot. A
ratio above 1 means that wireup is faster. Only ratios from one run mean anything.

psm3 runs between two test hosts, and only if libfabric has it. For another libfabric, put it first
in PATH and LD_LIBRARY_PATH.
"""
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from compare import Row, in_sandbox, parser_with_prefix, show

LIMIT, PORT = 120, 47592
PROVIDERS = {"tcp": "msg", "tcp;ofi_rxm": "rdm", "shm": "rdm", "psm3": "rdm"}
CPUS = sorted(os.sched_getaffinity(0))


class Figure(NamedTuple):
    test: str
    size: int
    trips: int
    goal: float


FIGURES = {"small": Figure("lat", 8, 20000, 0.91), "large": Figure("lat", 1 << 20, 300, 0.9),
           "stream": Figure("bw", 1 << 20, 300, 0.9)}


class Pair(NamedTuple):
    """Where the two ends run. psm3 takes no loopback."""
    hosts: int
    first: str
    second: str
    address: str


def pair_for(provider: str) -> Pair:
    first, second = f"taskset -c {CPUS[0]}", f"taskset -c {CPUS[-1]}"
    if provider == "psm3":
        return Pair(2, f"ip netns exec h1 {first}", f"ip netns exec h2 {second}", "10.77.0.1")
    return Pair(0, first, second, "127.0.0.1")


def built_in() -> list[str]:
    listed = in_sandbox("fi_info -l", LIMIT, 0).split()
    return [name for name in PROVIDERS if all(f"{part}:" in listed for part in name.split(";"))]


def pingpong(provider: str, size: int, trips: int) -> float | None:
    pair = pair_for(provider)
    command = f"fi_pingpong -p '{provider}' -e {PROVIDERS[provider]} -S {size} -I {trips}"
    out = in_sandbox(f"""
        {pair.first} {command} -B {PORT} >/dev/null &
        until {pair.first} ss -Hltn | grep -q :{PORT}; do sleep 0.02; done
        {pair.second} {command} -P {PORT} {pair.address}""", LIMIT, pair.hosts)
    row = re.search(r"usec/xfer.*\n.* ([\d.]+) +[\d.]+$", out, re.M)
    return float(row[1]) if row else None


def wireup(prefix: Path, provider: str, figure: Figure) -> float | None:
    pair = pair_for(provider)
    command = (f"{prefix}/bin/wireup perf {figure.test} -s {figure.size} --json -"
               f" --count {figure.trips} --transport fabric --set 'provider={provider}'"
               f" --set endpoint={PROVIDERS[provider]}")
    out = in_sandbox(f"""
        export WIREUP_SIZE=2 WIREUP_ROOT={pair.address}:{PORT} WIREUP_KEY=bench
        WIREUP_RANK=1 {pair.second} {command} >/dev/null &
        WIREUP_RANK=0 {pair.first} {command}""", LIMIT, pair.hosts)
    report = json.loads(out or "{}")
    if not report.get("ok"):
        return None
    result = report["results"][0]
    return float(result.get("mean_us") or figure.size / result["bytes_per_s"] * 1e6)


def measure(prefix: Path, provider: str, figure: Figure, rounds: int) -> Row:
    """The two alternate, so that a slow spell of the machine falls on both."""
    turns = [(pingpong(provider, figure.size, figure.trips), wireup(prefix, provider, figure))
             for _ in range(rounds)]
    return {label: list(values) if all(values) else []
            for label, values in zip(("fi_pingpong", "wireup"), zip(*turns))}


def main() -> int:
    parser = parser_with_prefix(__doc__)
    parser.add_argument("--provider", choices=PROVIDERS, action="append",
                        help="default: all that libfabric has")
    parser.add_argument("--figure", choices=FIGURES, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trips", type=int, help="round trips for each figure")
    args = parser.parse_args()
    if args.rounds < 1 or (args.trips is not None and args.trips < 1):
        parser.error("--rounds and --trips take 1 or more")
    if not shutil.which("fi_pingpong"):
        parser.error("there is no fi_pingpong: install Debian's package libfabric-bin")
    complete = True
    for provider in args.provider or built_in():
        for figure in (FIGURES[name] for name in args.figure or FIGURES):
            row = measure(args.wireup, provider, figure._replace(trips=args.trips or figure.trips),
                          args.rounds)
            show(f"{provider} ({PROVIDERS[provider]}), {figure.test} {figure.size} us"
                 f" (goal {figure.goal:.2f}x)", row)
            complete &= all(row.values())
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
