#!/usr/bin/python3
"""Compares wireup with the best MPI at sizes from 1 B to 64 MiB, and plots the ratios.

The sizes are the powers of 4, and odd ones between them, most of them beside a size at which a
message takes another route. A size is marked if wireup's best round is behind the peer's median.
The upper plot compares medians, and the lower one best rounds, which noise disturbs less.
"""
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from compare import CASES, Row, build, common_options, measure, ratio

POWERS = [4 ** n for n in range(14)]
ODD = [9, 17, 41, 129, 601, 1025, 2049, 10007, 16385, 32769, 131073, 262143, 524289, 10000019]
SIZES = sorted(POWERS + ODD)
SECONDS_A_SIZE, SECONDS_A_RUN = 0.02, 300
WORK = {"lat": "latency", "bw": "stream"}

Curves = dict[str, dict[int, float]]  # ratios by size


def panel(title: str, curves: Curves) -> str:
    lines = ", ".join(f"'-' with linespoints lw 2 ps 0.6 title '{name}'" for name in curves)
    data = "".join("".join(f"{size} {value}\n" for size, value in curve.items()) + "e\n"
                   for curve in curves.values())
    return f"set title '{title}'; plot {lines}, 1 lc 'black' dt 2 notitle\n{data}"


def plot(medians: Curves, bests: Curves, path: Path) -> None:
    subprocess.run(["gnuplot"], text=True, check=True, input=f"""
        set terminal svg size 760,720 background 'white'; set output '{path}'
        set colorsequence podo; set grid; set logscale x 2; set logscale y 2; set yrange [0.25:16]
        set xrange [1:{SIZES[-1]}]; set xtics 1,16; set format x '%.0b %BB'; set format y '%gx'
        set xlabel 'message size'; set ylabel 'speed over the best MPI'; set multiplot layout 2,1
        {panel('medians', medians)}{panel('best rounds', bests)}unset multiplot""")


def best_peer(row: Row) -> str:
    return min((label for label, values in row.items() if values and label != "wireup"),
               key=lambda label: statistics.median(row[label]))


def describe(row: Row) -> str:
    best, ours = best_peer(row), row["wireup"]
    theirs = statistics.median(row[best])
    return (f"{ratio(row):6.2f}x {statistics.median(ours):9.4g} ({min(ours):.4g} to"
            f" {max(ours):.4g})  {best} {theirs:.4g} ({min(row[best]):.4g} to"
            f" {max(row[best]):.4g}){'  BEHIND' if min(ours) > theirs else ''}")


def main() -> int:
    parser = common_options(__doc__, needs_wireup=True)
    parser.add_argument("--cases", nargs="+", default=["shm", "tcp"],
                        choices=["shm", "tcp", "userns", "container"])
    parser.add_argument("--untouched", action="store_true", help="leave the payloads alone")
    args = parser.parse_args()
    work = args.work / "sweep"
    known = build(work, args.wireup, f"-DMIN_SECONDS={SECONDS_A_SIZE}")
    steps = "" if args.untouched else "touch "
    steps += " ".join(f"{step} {size}" for step in WORK for size in SIZES)
    medians: Curves = {}
    bests: Curves = {}
    for name in args.cases:
        case = replace(CASES[name], steps=steps, bare=[], seconds=SECONDS_A_RUN)
        for figure, row in measure(case, known, work, args.rounds).items():
            step, size = figure.split()[:2]
            if not (value := ratio(row)):
                print(f"wireup, or every peer, did not finish: {name}", file=sys.stderr)
                return 1
            curve = f"{name} {WORK[step]}"
            medians.setdefault(curve, {})[int(size)] = value
            bests.setdefault(curve, {})[int(size)] = min(row[best_peer(row)]) / min(row["wireup"])
            print(f"{name}, {figure:26}{describe(row)}", flush=True)
    plot(medians, bests, work / "sizes.svg")
    print(f"The plot is {work}/sizes.svg")
    return 0


if __name__ == "__main__":
    sys.exit(main())
