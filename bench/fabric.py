#!/usr/bin/python3
"""Measures `wireup perf` beside libfabric's own fi_pingpong, on each provider.

Each figure is the mean microseconds for a message: the median of the rounds, then the least and the
most. "lat" is half a round trip on both sides. In "bw" wireup streams, which fi_pingpong cannot. A
ratio above 1 means that wireup is faster. Only ratios from one run mean anything.
"""
import argparse
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from compare import Row, in_sandbox, show

LIMIT, PORT = 120, 47592
PROVIDERS = {"tcp": "msg", "tcp;ofi_rxm": "rdm", "shm": "rdm"}


class Figure(NamedTuple):
    test: str
    size: int
    trips: int
    goal: float


FIGURES = [Figure("lat", 8, 50000, 1 / 1.1), Figure("lat", 1 << 20, 500, 0.95),
           Figure("bw", 1 << 20, 500, 0.95)]


def pingpong(provider: str, size: int, trips: int) -> float | None:
    cpus = sorted(os.sched_getaffinity(0))
    command = f"fi_pingpong -p '{provider}' -e {PROVIDERS[provider]} -S {size} -I {trips}"
    out = in_sandbox(f"""
        taskset -c {cpus[0]} {command} -B {PORT} >/dev/null &
        until ss -Hltn | grep -q :{PORT}; do sleep 0.05; done
        taskset -c {cpus[-1]} {command} -P {PORT} 127.0.0.1""", LIMIT, 0)
    row = re.search(r"usec/xfer.*\n.* ([\d.]+) +[\d.]+$", out, re.M)
    return float(row[1]) if row else None


def wireup(prefix: Path, provider: str, figure: Figure) -> float | None:
    out = in_sandbox(f"{prefix}/bin/wireup perf {figure.test} -s {figure.size} --json -"
                     f" --count {figure.trips} --transport fabric --set 'provider={provider}'"
                     f" --set endpoint={PROVIDERS[provider]}", LIMIT, 0)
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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wireup", type=lambda text: Path(text).resolve(), metavar="PREFIX",
                        required=True, help="where wireup is installed")
    parser.add_argument("--provider", choices=PROVIDERS, action="append", help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trips", type=int, help="round trips for each figure")
    args = parser.parse_args()
    if args.rounds < 1 or (args.trips is not None and args.trips < 1):
        parser.error("--rounds and --trips take 1 or more")
    if not shutil.which("fi_pingpong"):
        parser.error("there is no fi_pingpong: install Debian's package libfabric-bin")
    complete = True
    for provider in args.provider or PROVIDERS:
        for figure in FIGURES:
            row = measure(args.wireup, provider, figure._replace(trips=args.trips or figure.trips),
                          args.rounds)
            show(f"{provider} ({PROVIDERS[provider]}), {figure.test} {figure.size} us"
                 f" (goal {figure.goal:.2f}x)", row)
            complete &= all(row.values())
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
