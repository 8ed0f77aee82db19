#!/usr/bin/python3
"""Measures wireup beside perftest between two lab hosts, and prints medians and ratios.

Each figure is microseconds for a message: the median of the rounds, then the least and the most.
A ratio above 1 means that wireup is faster. The devices and the CPUs are emulated, so only ratios
from one run mean anything.
"""
import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from compare import HERE, Row, parser_with_prefix, show

MIB = 1 << 20
SECONDS_FOR_A_ROUND = 120

LATENCY = "ib_send_lat -s 8 -n 1000"
BANDWIDTH = f"ib_write_bw -s {MIB} -n 100"
READS = f"ib_read_bw -s {MIB} -n 100"
CONNECTION = {"rxe": "-x 1", "siw": "-R"}

# h0 runs the side that measures. Each function takes the file for its result, and then its words.
FUNCTIONS = """
export WIREUP_KEY=bench
perftest() {
    result=$1; shift
    lab-barrier
    if [ "$LAB_RANK" = 1 ]; then timeout 60 "$@" >/dev/null; return; fi
    for try in 1 2 3 4 5 6 7 8 9; do sleep 0.5; timeout 60 "$@" h1 >"$result" && break; done
}
ours() {
    result=$1; shift
    lab-barrier
    WIREUP_RANK=$LAB_RANK WIREUP_SIZE=2 WIREUP_ROOT=h0:7000 \\
        timeout 60 "$@" --transport verbs --json "$result" >log.$LAB_RANK 2>&1 ||
        cat log.$LAB_RANK
}
"""


class Figure(NamedTuple):
    title: str
    perftest: str
    wireup: str


FIGURES = [
    # perftest never sleeps, and an emulated round trip outlasts wireup's usual spin.
    Figure("lat 8 us, polling (goal 0.80x)", LATENCY, "lat -s 8 --count 1000 --set spin=1"),
    Figure("lat 8 us, sleeping", LATENCY, "lat -s 8 --count 1000"),
    Figure(f"put bw {MIB} us (goal 0.90x)", BANDWIDTH, f"bw -s {MIB} --count 100 --op write"),
    Figure(f"send bw {MIB} us (goal 0.90x)", BANDWIDTH, f"bw -s {MIB} --count 100"),
    Figure(f"get bw {MIB} us (goal 0.90x)", READS, f"bw -s {MIB} --count 100 --op read"),
]


def script(wireup: Path, driver: str, rounds: int) -> str:
    """The two alternate, so that a slow spell of the machine falls on both."""
    lines = [FUNCTIONS]
    for turn in range(rounds):
        for number, figure in enumerate(FIGURES):
            lines += [f"perftest {number}.{turn}.txt {figure.perftest} -F {CONNECTION[driver]}",
                      f"ours {number}.{turn}.json '{wireup}' perf {figure.wireup}"]
    return "\n".join(lines)


def from_perftest(text: str) -> float | None:
    table = re.search(r"^ #bytes(.*)\n((?:\s+[\d.]+){5})", text, re.M)
    if not table:
        return None
    columns = [float(word) for word in table[2].split()]
    return columns[4] if "t_typical" in table[1] else columns[0] / (columns[3] * MIB) * 1e6


def from_wireup(text: str) -> float | None:
    report = json.loads(text or "{}")
    if not report.get("ok"):
        return None
    result = report["results"][0]
    return float(result.get("median_us") or result["size"] / result["bytes_per_s"] * 1e6)


def collect(directory: Path, number: int, figure: Figure, rounds: int) -> Row:
    row: Row = {}
    for label, suffix, parse in ((figure.perftest.split()[0], "txt", from_perftest),
                                 ("wireup", "json", from_wireup)):
        files = directory.glob(f"{number}.*.{suffix}")
        values = [value for file in files if (value := parse(file.read_text()))]
        if len(values) < rounds:
            print(f"{figure.title}: {label} finished {len(values)} of {rounds} rounds",
                  file=sys.stderr)
        # On siw perftest now and then gives no result, which says nothing of wireup.
        needed = rounds if label == "wireup" else rounds // 2 + 1
        row[label] = values if len(values) >= needed else []
    return row


def run_in_lab(driver: str, rounds: int, lines: str, directory: str) -> None:
    subprocess.run([HERE.parent / "tests/lab/rdma-lab", "-d", driver, "-b", "-t",
                    str((rounds + 1) * SECONDS_FOR_A_ROUND), "sh", "-c", lines],
                   cwd=directory, stdout=sys.stderr)


def measure(wireup: Path, driver: str, rounds: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as directory:
        run_in_lab(driver, rounds, script(wireup, driver, rounds), directory)
        return [collect(Path(directory), number, figure, rounds)
                for number, figure in enumerate(FIGURES)]


def options(description: str | None) -> argparse.Namespace:
    parser = parser_with_prefix(description)
    parser.add_argument("--driver", choices=CONNECTION, action="append", help="default: both")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds takes 1 or more")
    return args


def main() -> int:
    args = options(__doc__)
    complete = True
    for driver in args.driver or CONNECTION:
        for figure, row in zip(FIGURES, measure(args.wireup / "bin/wireup", driver, args.rounds)):
            show(f"{driver}, {figure.title}", row)
            complete &= all(row.values())
    return 0 if complete else 1


if __name__ == "__main__":
    sys.exit(main())
