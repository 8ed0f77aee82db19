#!/usr/bin/python3
"""Runs mpi_yardstick.c on wireup and on each MPI in turn, and prints medians and ratios.

Each figure is the median of the rounds, then the least and the most; lower is better. A ratio
above 1 means that wireup beats the best peer, and has its 95% interval. Where the machine has two
levels of speed, each has its own row (levels.py). "bare" is limits.c doing the same work with no
library. Only ratios from one run mean anything.
"""
import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from signal import SIGKILL
from typing import NamedTuple

from levels import Row as Row, Run, Sample, by_level, interval, ratio, verdict

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS_DIR", Path.home() / ".cache/wireup-peers"))
ENV = dict(os.environ, OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
RSH = HERE.parent / "tests/system/tools/rsh.sh"
OPTIMIZE = "-O2 -march=native"
PROBE_FILE = "/dev/shm/probe"  # see sampling.h
LINES_OF_A_FAILURE = 6


class Library(NamedTuple):
    launcher: str
    compiler: str  # {} stands for the sources and options


class Contender(NamedTuple):
    library: str
    options: str  # for its launcher: those that suit the case best


@dataclass
class Case:
    contenders: dict[str, Contender]
    steps: str  # for the yardstick
    bare: list[str]  # runs of limits.c
    wrap: str = ""
    ranks: int = 2
    seconds: int = 15
    hosts: int = 0  # test hosts, for ranks that a launcher starts through RSH
    before: str = ""  # shell commands that prepare them
    shares_cpu: bool = False  # ranks 0 and 1 do, so they cannot probe the level
    bare_program: str = "limits"


OB1 = "--mca pml ob1 --mca btl self,"
UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
YIELD = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1"

LOCAL = {"Open MPI 5": Contender("ompi5", OB1 + "sm"),
         "Open MPI 5 UCX": Contender("ompi5", UCX),
         "Open MPI 4": Contender("ompi4", OB1 + "vader"),
         "MPICH 5": Contender("mpich5", "-bind-to core"),
         "MPICH 4": Contender("mpich4", "-bind-to core"),
         "wireup": Contender("wireup", "--bind core")}
CROWDED = {"Open MPI 5": Contender("ompi5", f"{YIELD} {OB1}sm"),
           "Open MPI 4": Contender("ompi4", f"{YIELD} {OB1}vader"),
           "MPICH 5": Contender("mpich5", ""),
           "MPICH 4": Contender("mpich4", ""),
           "wireup": Contender("wireup", "--bind none")}
TCP = {"Open MPI 5": Contender("ompi5", OB1 + "tcp --mca btl_tcp_if_include lo"),
       "Open MPI 5 UCX": Contender("ompi5", UCX + " -x UCX_TLS=tcp,self"),
       "Open MPI 4": Contender("ompi4", OB1 + "tcp --mca btl_tcp_if_include lo"),
       "wireup": Contender("wireup", "--bind core --set transports=tcp")}
HOSTS = ",".join(f"h{i}" for i in range(1, 9))
FAR = f"{YIELD} {OB1}tcp --mca btl_tcp_if_include eth0 --mca plm_rsh_agent {RSH} --host {HOSTS}"
CHAIN = ("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_bcast_algorithm 3"
         " --mca coll_tuned_bcast_algorithm_segmentsize 32768")
OURS_FAR = f"--bind none --rsh {RSH} --hosts {HOSTS}"
SHAPED = {"Open MPI 4": Contender("ompi4", FAR),
          "Open MPI 4 chain": Contender("ompi4", f"{FAR} {CHAIN}"),
          "wireup": Contender("wireup", OURS_FAR),
          "wireup multicast": Contender("wireup", f"{OURS_FAR} --set broadcast=multicast")}
PAIR = f"--bind-to none --host h1,h2 --mca plm_rsh_agent {RSH}"
PAIR_5 = f"--bind-to none --host h1,h2 --prtemca plm_ssh_agent {RSH}"
ON_ETH0 = OB1 + "tcp --mca btl_tcp_if_include eth0"
OUR_PAIR = f"--bind none --rsh {RSH} --hosts h1,h2"
TWO_HOSTS = {"Open MPI 5": Contender("ompi5", f"{PAIR_5} {ON_ETH0}"),
             "Open MPI 5 UCX": Contender("ompi5", f"{PAIR_5} {UCX} -x UCX_TLS=tcp,self"),
             "Open MPI 4": Contender("ompi4", f"{PAIR} {ON_ETH0}"),
             "wireup": Contender("wireup", OUR_PAIR),
             "wireup plain": Contender("wireup", f"{OUR_PAIR} --set encrypt=off")}


def shape(rate: str, burst: str) -> str:
    """Shell commands that limit what each of HOSTS sends."""
    return (f"for h in {HOSTS.replace(',', ' ')}; do tc -n $h qdisc add dev eth0 root tbf"
            f" rate {rate} burst {burst} latency 50ms; done; ")


LARGE = "touch lat 65536 bw 1048576"
COPYING = ["lat slot 8", "-t lat ring 65536", "-t bw ring 1048576"]
CASES = {
    "shm": Case(LOCAL, "lat 8 bw 8 bw 1048576 touch lat 72 lat 4096 lat 65536 lat 5000000"
                " bw 200000 bw 1048576",
                ["lat slot 8", "bw slot 8", "bw cma2 1048576", "-t lat ring 72", "-t lat ring 4096",
                 "-t lat ring 65536", "-t lat cma2 5000000", "-t bw ring 200000",
                 "-t bw cma2 1048576"]),
    "tcp": Case(TCP, "lat 8 bw 8 touch lat 72 lat 65536 lat 5000000 bw 1048576",
                ["lat tcp 8", "bw tcp 8", "-t lat tcp 72", "-t lat tcp 65536", "-t lat tcp 5000000",
                 "-t bw tcp 1048576"]),
    "encrypted": Case(TWO_HOSTS, "lat 8 bw 8 bw 1048576 touch bw 1048576",
                      ["-H lat tls 8", "-H bw tls 1048576", "-H -t bw tls 1048576"], hosts=2,
                      wrap=f"{HERE}/own_cpu.sh", bare_program="limits-tls"),
    "userns": Case(LOCAL, f"lat 8 {LARGE}", COPYING, wrap="unshare -Ur"),
    "container": Case(LOCAL, f"lat 8 {LARGE}", COPYING, wrap="unshare -Urpfim --mount-proc"),
    "onecpu": Case(CROWDED, "lat 8 idle 1", ["-1 lat futex 8"], wrap="taskset -c 0",
                   shares_cpu=True),
    **{f"start{n}": Case(CROWDED, "start", [f"spawn {n}"], ranks=n, seconds=30 + n // 2)
       for n in (2, 16, 64, 256)},
    "bcast": Case(SHAPED, "touch bcast 65536 bcast 4194304", [], ranks=8, seconds=30, hosts=8,
                  before=shape("100mbit", "16k")),
}


def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


def installed_at(prefix: Path, launcher: str, name: str, flags: str = "") -> Library:
    return Library(f"{prefix}/bin/{launcher}", f"cc {flags} -I{prefix}/include -L{prefix}/lib"
                   f" -Wl,-rpath,{prefix}/lib {{}} -l{name}")


def from_conda_forge(directory: str, packages: str, launcher: str) -> Library:
    prefix = PEERS / directory
    if not prefix.exists() and shutil.which("micromamba") and os.getenv("INSTALL_DEPS") != "no":
        print(f"Installing from conda-forge into {prefix}: {packages}", file=sys.stderr)
        shell(f"micromamba create -y -q -p {prefix} -c conda-forge {packages} >&2")
    return installed_at(prefix, launcher, "mpi")


def build(work: Path, wireup: Path | None, earlier: Path | None = None,
          program: str = "mpi_yardstick.c") -> dict[str, Library]:
    """Compiles the yardstick against each library that is there, and returns those."""
    known = {"ompi5": from_conda_forge("ompi", "openmpi=5 ucx", "mpirun"),
             "mpich5": from_conda_forge("mpich", "mpich=5", "mpiexec"),
             "ompi4": Library("mpirun.openmpi", "mpicc.openmpi {}"),
             "mpich4": Library("mpiexec.mpich", "mpicc.mpich {}")}
    for name in [name for name, library in known.items() if not shutil.which(library.launcher)]:
        print(f"Leaving out {name}: there is no {known.pop(name).launcher}. Versions 5 are"
              " installed with micromamba, and 4 with apt-get.", file=sys.stderr)
    for name, prefix in ("wireup", wireup), ("earlier", earlier):
        if prefix:
            known[name] = installed_at(prefix, "wireup run", "wireup", f"-I{HERE}/on_wireup")
    work.mkdir(parents=True, exist_ok=True)
    for name, library in known.items():
        shell(library.compiler.format(
            f"-w {OPTIMIZE} {HERE}/{program} -o {work}/on-{name}"))
    shell(f"cc {OPTIMIZE} {HERE}/limits.c -o {work}/limits")
    shell(f"cc {OPTIMIZE} -DWITH_TLS {HERE}/limits.c -o {work}/limits-tls -lssl -lcrypto")
    return known


def parse(line: str, wall_ms: float) -> dict[str, Sample]:
    row = dict(pair.split("=") for pair in line.split())
    if row["test"] == "start":
        return {"wall ms": Sample(wall_ms), "PSS KiB": Sample(float(row["pss_kib"]))}
    if row["test"] == "spawn":
        return {"wall ms": Sample(float(row["ms"]))}
    if row["test"] == "idle":
        return {"idle CPU %": Sample(max(float(row["cpu_percent"]), 0.1))}
    touched = " touched" if row["touch"] == "1" else ""
    probes = tuple(filter(None, (float(row.get(when, 0)) for when in ("before", "after"))))
    return {f"{row['test']} {row['size']}{touched} us": Sample(float(row["us"]), probes)}


def run_in_sandbox(script: str, seconds: int, hosts: int) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([f"{HERE}/sandbox.sh", str(seconds), "sh", "-c", script],
                          env=dict(ENV, HOSTS=str(hosts or "")), stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, errors="replace")


def why_failed(process: "subprocess.CompletedProcess[str]", seconds: int) -> str:
    ending = (f"it took over {seconds} s" if process.returncode in (-SIGKILL, 128 + SIGKILL)
              else f"its status is {process.returncode}")
    words = [line for line in process.stderr.splitlines() if re.search(r"\w", line)]
    return "\n    ".join([ending, *words[:LINES_OF_A_FAILURE]])


def in_sandbox(script: str, seconds: int, hosts: int) -> str:
    """Returns the script's output. If it fails, this says why."""
    process = run_in_sandbox(script, seconds, hosts)
    if process.returncode:
        print(f"A run has failed: {why_failed(process, seconds)}", file=sys.stderr)
    return process.stdout


def run(label: str, job: str, case: Case) -> Run:
    probe = f"truncate -s 4096 {PROBE_FILE}; " if case.ranks == 2 and not case.shares_cpu else ""
    process = run_in_sandbox(
        f"{probe}{case.before}a=$(date +%s%N); {job} && echo wall=$(($(date +%s%N) - a))",
        case.seconds, case.hosts)
    wall = re.search(r"^wall=(\d+)", process.stdout, re.M)
    corrupt = re.search(r".*CORRUPT", process.stdout)
    if not wall or corrupt:
        print(f"{label} has failed: {corrupt[0] if corrupt else why_failed(process, case.seconds)}",
              file=sys.stderr)
        return {}
    figures: Run = {}
    for line in re.findall(r"test=.*", process.stdout):
        for name, sample in parse(line, int(wall[1]) / 1e6).items():
            figures.setdefault(name, []).append(sample)
    return figures


def measure(case: Case, known: dict[str, Library], work: Path, rounds: int) -> dict[str, Row]:
    """Contenders alternate, so that a slow spell of the machine falls on all of them."""
    contenders = {**case.contenders,
                  "wireup earlier": Contender("earlier", case.contenders["wireup"].options)}
    jobs = {label: f"{known[library].launcher} {options} -n {case.ranks} {case.wrap}"
                   f" {work}/on-{library} {case.steps}"
            for label, (library, options) in contenders.items() if library in known}
    if case.bare:
        jobs["bare"] = " && ".join(f"{work}/{case.bare_program} {each}" for each in case.bare)
    runs: dict[str, list[Run]] = {label: [] for label in jobs}
    for _ in range(rounds):
        for label, job in jobs.items():
            if all(runs[label]):
                runs[label].append(run(label, job, case))
    return by_level(runs)


def show(title: str, row: Row) -> None:
    print(title + (f"  => {verdict(row)}" if ratio(row) else ""))
    for label, values in row.items():
        text = (f"{statistics.median(values):10.6g}  ({min(values):.6g} to {max(values):.6g},"
                f" in {len(values)})" if values else f"{'FAILED':>10}")
        print(f"    {label:18}{text}", flush=True)


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parser_with_prefix(description: str | None, required: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--wireup", type=absolute, metavar="PREFIX", required=required,
                        help="where wireup is installed")
    return parser


def parser_of_places(description: str, needs_wireup: bool = True) -> argparse.ArgumentParser:
    parser = parser_with_prefix(description, needs_wireup)
    parser.add_argument("--work", type=absolute, metavar="DIRECTORY",
                        default=HERE.parent / "build/bench", help="where to build")
    return parser


def common_options(description: str, needs_wireup: bool) -> argparse.ArgumentParser:
    parser = parser_of_places(description, needs_wireup)
    parser.add_argument("--rounds", type=int, default=5)
    return parser


def options() -> argparse.Namespace:
    parser = common_options(__doc__, needs_wireup=False)
    parser.add_argument("cases", nargs="+", metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--steps", help="yardstick steps to run instead of the case's own")
    parser.add_argument("--earlier", type=absolute, metavar="PREFIX",
                        help="another installed build of wireup, to run in the same rounds")
    parser.add_argument("--json", action="store_true", help="print every value, a line a figure")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {' '.join(unknown)}; there are {' '.join(CASES)}")
    if args.rounds < 1:
        parser.error("--rounds takes 1 or more")
    return args


def main() -> int:
    args = options()
    known = build(args.work, args.wireup, earlier=args.earlier)
    failed = []
    for name in args.cases:
        case = replace(CASES[name], steps=args.steps, bare=[]) if args.steps else CASES[name]
        rows = measure(case, known, args.work, args.rounds)
        for figure, row in rows.items():
            if args.json:
                print(json.dumps({"case": name, "figure": figure, "ratio": ratio(row),
                                  "interval": interval(row), "values": row}), flush=True)
            else:
                show(f"{name}, {figure}", row)
        if not rows or any(row.get("wireup") == [] for row in rows.values()):
            failed.append(name)
    if failed:
        print(f"wireup did not finish: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
