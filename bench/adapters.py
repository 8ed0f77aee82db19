#!/usr/bin/python3
"""Counts the device queries that a rank makes to open its first path, on a host with 8 adapters.

It runs on the double of libibverbs. On a ConnectX most of these are firmware commands.
"""
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from compare import HERE, parser_of_places
from instructions import build

QUERIES = ["open_device", "query_device", "query_port", "query_gid", "query_pkey"]
MOST = 99


def count(work: Path, wireup: Path) -> list[Counter[str]]:
    """The calls of each of two ranks, which swap a few small messages."""
    with tempfile.TemporaryDirectory(dir=work) as name:
        for fifo in "01":
            os.mkfifo(Path(name, fifo))
        script = (f"{work}/verbs-fabric --sysfs {name}/sysfs && {wireup}/bin/wireup run -n 2"
                  f" --set transports=verbs {work}/instructions_rank 1 1"
                  f" && {work}/verbs-fabric --list")
        listing = subprocess.check_output(
            [HERE / "sandbox.sh", "60", work / "verbs-fabric", "sh", "-c", script], cwd=name,
            stdin=subprocess.DEVNULL,
            env={**os.environ, "VERBS_DOUBLE_RANKS_PER_HOST": "1",
                 "VERBS_DOUBLE_PROFILE": "8-adapters", "VERBS_DOUBLE_SYSFS": f"{name}/sysfs"})
    ranks: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for entry in map(json.loads, listing.splitlines()):
        if entry["is"] in ("context", "closed"):
            ranks[entry["pid"]].update({query: entry["calls"][query] for query in QUERIES})
    return list(ranks.values())


def main() -> int:
    parser = parser_of_places(__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    build(args.work, args.wireup)
    worst = max((calls for _ in range(args.rounds) for calls in count(args.work, args.wireup)),
                key=Counter.total)
    print(f"first path on 8 adapters: {worst.total()} device queries for a rank, of {MOST} allowed")
    print("  " + ", ".join(f"{worst[query]} {query}" for query in QUERIES))
    return 0


if __name__ == "__main__":
    sys.exit(main())
