#!/usr/bin/python3
"""Compares a float32 sum on wireup and on each MPI: between 2 ranks of one host, and among 8 test
hosts whose links carry 1 Gbit/s.

Each figure is the microseconds for one call: the median of the rounds, then the least and the most.
A ratio above 1 means that wireup beats the best peer.
"""
import sys
from dataclasses import replace

from compare import (FAR, LOCAL, OURS_FAR, Case, Contender, build, common_options, measure, shape,
                     show)

RABENSEIFNER = "--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 6"
# MPICH waits by spinning, so it is no rival where 8 ranks share a few cores.
ACROSS = {"Open MPI 5": Contender("ompi5", FAR.replace("--mca plm_rsh", "--prtemca plm_ssh")),
          "Open MPI 4": Contender("ompi4", FAR),
          "Open MPI 4 Rab.": Contender("ompi4", f"{FAR} {RABENSEIFNER}"),
          "wireup": Contender("wireup", f"{OURS_FAR} --set encrypt=off"),
          "wireup with TLS": Contender("wireup", OURS_FAR)}
CASES = {"one-host": Case(LOCAL, "8 4096 200000 16777216", []),
         "8-hosts": Case(ACROSS, "8 4096 32768 200000 2097152 16777216", [], ranks=8, seconds=30,
                         hosts=8, before=shape("1gbit", "128k"))}


def main() -> int:
    parser = common_options(__doc__, needs_wireup=True)
    parser.add_argument("--only", choices=CASES)
    parser.add_argument("--sizes", help="bytes to try instead of the case's own, as '8 4096'")
    args = parser.parse_args()
    work = args.work / "allreduce"
    known = build(work, args.wireup, program="allreduce_rank.c")
    finished = True
    for name in [args.only] if args.only else CASES:
        case = replace(CASES[name], steps=args.sizes or CASES[name].steps)
        rows = measure(case, known, work, args.rounds)
        for figure, row in rows.items():
            show(f"{name}, {figure}", row)
        finished &= bool(rows) and all(row["wireup"] for row in rows.values())
    if not finished:
        print("wireup did not finish: allreduce", file=sys.stderr)
    return 0 if finished else 1


if __name__ == "__main__":
    sys.exit(main())
