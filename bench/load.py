#!/usr/bin/python3
"""Measures how load slows a small message: 10,000 receives posted or messages queued at each end,
WU_ANY_RANK, and 63 idle peers.

Each figure is the latency under the load over that without it, taken just before in the same job:
the median of the rounds, then the least and the most.
"""
import re
import statistics
import sys
from collections import defaultdict

from compare import HERE, OPTIMIZE, common_options, in_sandbox, installed_at, shell

RANKS, SECONDS = 65, 60
RUNS = ("shm", 8), ("shm", 32), ("tcp", 8)


def main() -> int:
    args = common_options(__doc__, needs_wireup=True).parse_args()
    library = installed_at(args.wireup, "wireup run", "wireup")
    args.work.mkdir(parents=True, exist_ok=True)
    shell(library.compiler.format(f"{OPTIMIZE} {HERE}/load_rank.c -o {args.work}/load_rank"))
    factors: dict[str, list[float]] = defaultdict(list)
    for transport, size in RUNS * args.rounds:
        out = in_sandbox(f"{library.launcher} -n {RANKS} --bind none --set transports={transport}"
                         f" {args.work}/load_rank {size} 2>&1 && echo finished", SECONDS, 0)
        if "finished" not in out:
            print(f"wireup did not finish: load on {transport}\n{out}", file=sys.stderr)
            return 1
        for load, plain, loaded in re.findall(r"load=(\S+) plain_us=(\S+) us=(\S+)", out):
            factors[f"{transport}, {size} B, {load}"].append(float(loaded) / float(plain))
    for name, each in factors.items():
        print(f"load, {name:24}{statistics.median(each):6.2f}x"
              f"  ({min(each):.2f} to {max(each):.2f})")
    return 0


if __name__ == "__main__":
    sys.exit(main())
