#!/usr/bin/python3
"""Measures the Python package: a ping-pong against mpi4py, and torch's all_reduce against Gloo.

Each figure is the median of the rounds, then the least and the most, in microseconds. A ratio above
1 means that wireup is faster. Both sides of a ratio use the same Python.
"""
import re
import sys
from collections import defaultdict
from pathlib import Path

from compare import HERE, PEERS, Row, common_options, in_sandbox, shell, show

SECONDS = 120


def conda_python(name: str, packages: str) -> Path | None:
    shell(f"{HERE.parent}/scripts/install-conda {name} {packages} >&2")
    return python if (python := PEERS / name / "bin/python").exists() else None


def compare(title: str, jobs: dict[str, str], rounds: int) -> bool:
    """The contenders alternate. Returns whether all finished."""
    rows: dict[str, Row] = defaultdict(lambda: defaultdict(list))
    for label, job in list(jobs.items()) * rounds:
        out = in_sandbox(f"{job} 2>&1 && echo finished", SECONDS, 0)
        if "finished" not in out:
            print(f"{label} did not finish: {title}\n{out}", file=sys.stderr)
            return False
        for size, microseconds in re.findall(r"size=(\d+) us=(\S+)", out):
            rows[size][label].append(float(microseconds))
    for size, row in rows.items():
        show(f"{title}, {size} B", row)
    return True


def ping_pongs(launcher: str, rounds: int) -> bool:
    peers = {"Debian's Python and Open MPI": (Path(sys.executable), "mpirun.openmpi")}
    if python := conda_python("mpi4py", "mpi4py mpich=5"):
        peers["conda-forge's Python and MPICH"] = python, f"{python.parent}/mpiexec -bind-to core"
    return all([compare(f"ping-pong, {name}", {
        "wireup": f"{launcher} {python} {HERE}/binding_rank.py wireup",
        "mpi4py": f"{mpirun} -n 2 {python} {HERE}/binding_rank.py mpi4py"}, rounds)
        for name, (python, mpirun) in peers.items()])


def all_reduces(launcher: str, rounds: int) -> bool:
    """Ranks are not bound to cores, as under torchrun, and Gloo's threads need the freedom."""
    python = conda_python("torch", "pytorch-cpu=2.14")
    return not python or compare("torch all_reduce", {
        backend: f"OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo {launcher} --bind none "
                 f"{python} {HERE}/torch_rank.py {backend}" for backend in ("wireup", "gloo")},
        rounds)


def main() -> int:
    cases = {"python": ping_pongs, "torch": all_reduces}
    parser = common_options(__doc__, needs_wireup=True)
    parser.add_argument("cases", nargs="+", choices=cases)
    args = parser.parse_args()  # --wireup is where `pip install --target` has put the package
    launcher = f"PYTHONPATH={args.wireup} {args.wireup}/wireup/prefix/bin/wireup run -n 2"
    return 0 if all([cases[case](launcher, args.rounds) for case in args.cases]) else 1


if __name__ == "__main__":
    sys.exit(main())
