#!/usr/bin/python3
"""Measures striping and fail-over between two test hosts that share several shaped networks.

Each figure is the median of the rounds, then the least and the most. A rate is of a whole stream of
1 MiB messages, with the opening of its paths. A pause is the longest time between two messages.
"""
import re
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from compare import (HERE, OPTIMIZE, RSH, UCX, Library, common_options, from_conda_forge,
                     in_sandbox, installed_at, shell)


class Run(NamedTuple):
    megabits: list[int]  # of each network; 0 leaves it unshaped
    library: str = "wireup"
    options: str = ""
    cut: str = ""  # the bridge port that stops passing packets in mid-stream
    size: int = 1 << 20
    seconds: float = 1


RUNS = {"one": Run([200]), "two": Run([200] * 2), "four": Run([200] * 4),
        "unequal": Run([100, 400]),
        "UCX two": Run([200] * 2, "ompi5"), "UCX four": Run([200] * 4, "ompi5"),
        "cut further": Run([200] * 2, cut="rail1-2"), "cut first": Run([200] * 2, cut="port2"),
        "small": Run([200] * 2, size=8, seconds=0.1),
        "plain": Run([0], options="--set encrypt=off"),
        "plain, one path": Run([0], options="--set encrypt=off --set paths=1")}


def networks(megabits: list[int]) -> str:
    lines = []
    for index, rate in enumerate(megabits):
        if index:
            lines.append(f"ip link add br{index} up type bridge")
        for host in 1, 2:
            if index:
                lines += [f"ip link add rail{index}-{host} up master br{index} type veth"
                          f" peer name eth{index} netns h{host}",
                          f"ip -n h{host} addr add 10.{index}.0.{host}/24 dev eth{index}",
                          f"ip -n h{host} link set eth{index} up"]
            if rate:
                lines.append(f"tc -n h{host} qdisc add dev eth{index} root tbf rate {rate}mbit"
                             " burst 64k latency 20ms")
    # The kernel passes packets only once it has noticed the carriers.
    lines.append("while bridge link | grep -qv forwarding; do sleep 0.05; done")
    return "; ".join(lines)


def measure(run: Run, library: Library, work: Path) -> dict[str, float]:
    if run.library == "wireup":
        options = f"--bind none --rsh {RSH} --hosts h1,h2 {run.options}"
    else:
        devices = ",".join(f"eth{index}" for index in range(len(run.megabits)))
        options = (f"{UCX} --bind-to none --mca plm_rsh_agent {RSH} --host h1,h2"
                   f" -x UCX_TLS=tcp,self -x UCX_NET_DEVICES={devices}"
                   f" -x UCX_MAX_RNDV_RAILS={len(run.megabits)}")
    cut = f"; ip link set {run.cut} nomaster" if run.cut else ""
    out = in_sandbox(f"{networks(run.megabits)}; {library.launcher} {options} -n 2"
                     f" {work}/paths-on-{run.library} {run.seconds} {run.size}"
                     f" | {{ read -r _{cut}; cat; }}", 20, 2)
    return {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", out)}


def show(title: str, values: list[float], unit: str, target: str = "") -> None:
    figure = (f"{statistics.median(values):8.4g}{unit}  ({min(values):.4g} to {max(values):.4g})"
              if values else "  FAILED")
    print(f"paths, {title:50}{figure}" + (f"  target {target}" if target else ""))


def report(figures: dict[tuple[str, str], list[float]], with_ucx: bool) -> None:
    def ratios(name: str, base: str) -> list[float]:
        return [a / b for a, b in zip(figures[name, "megabits"], figures[base, "megabits"])]

    show("one network of 200 Mbit/s", figures["one", "megabits"], " Mbit/s")
    for name, target in ("two", "1.9x"), ("four", "3.6x"):
        show(f"{name} such networks, against one", ratios(name, "one"), "x", target)
        if with_ucx:
            show(f"{name} such networks, against UCX's rails",
                 ratios(name, f"UCX {name}"), "x", "1x")
    show("100 and 400 Mbit/s, of their sum", [rate / 5 for rate in figures["unequal", "megabits"]],
         "%", "90%")
    show("pause when a further path's network is cut", figures["cut further", "pause"], " s", "1 s")
    show("pause when the first path's network is cut", figures["cut first", "pause"], " s", "1 s")
    show("connections of a pair with small messages", figures["small", "connections"], "", "1")
    show("one unshaped network, against paths=1", ratios("plain", "plain, one path"), "x", "0.95x")


def main() -> int:
    args = common_options(__doc__.splitlines()[0], needs_wireup=True).parse_args()
    known = {"wireup": installed_at(args.wireup, "wireup run", "wireup", f"-I{HERE}/on_wireup"),
             "ompi5": from_conda_forge("ompi", "openmpi=5 ucx", "mpirun")}
    if not shutil.which(known["ompi5"].launcher):
        print(f"Leaving out UCX: there is no {known.pop('ompi5').launcher}.", file=sys.stderr)
    args.work.mkdir(parents=True, exist_ok=True)
    for name, library in known.items():
        shell(library.compiler.format(
            f"{OPTIMIZE} {HERE}/paths_rank.c -o {args.work}/paths-on-{name}"))
    figures: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, run in list(RUNS.items()) * args.rounds:
        found = measure(run, known[run.library], args.work) if run.library in known else {}
        if run.library == "wireup" and not found:
            print(f"wireup did not finish: paths, {name}", file=sys.stderr)
            return 1
        for figure, value in found.items():
            figures[name, figure].append(value)
    report(figures, "ompi5" in known)
    return 0


if __name__ == "__main__":
    sys.exit(main())
