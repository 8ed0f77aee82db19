#!/usr/bin/python3
"""Compares `wireup perf mcast` with iperf2, flat out from one test host to 3 and to 8 others.

A figure is the microseconds for each datagram of 1,400 bytes that the worst receiver got; lower is
better. UDP_GRO lets a batch cross a virtual network unsplit, which no real one does, so wireup also
runs without it.
"""
import json
import re
import shutil
import sys
from pathlib import Path

from compare import RSH, Row, in_sandbox, parser_with_prefix, show

SIZE, SECONDS, GROUP, LIMIT = 1400, 2, "239.1.2.3", 30


def iperf(receivers: int) -> float | None:
    """Datagrams a second. Its receivers ask for the buffer that wireup's do."""
    hosts = " ".join(f"h{i + 2}" for i in range(receivers))
    out = in_sandbox(f"""
        for h in {hosts}; do
            ip netns exec $h iperf -s -u -B {GROUP} -l {SIZE} -w 4M >/run/$h.out & pids="$pids $!"
        done
        for h in {hosts}; do until ip -n $h maddr | grep -q {GROUP}; do sleep 0.05; done; done
        ip netns exec h1 iperf -c {GROUP} -u -l {SIZE} -b 100G -t {SECONDS} >/dev/null
        sleep 0.5; kill $pids; sleep 0.5; cat /run/h*.out""", LIMIT, receivers + 1)
    rows = re.findall(r"0\.0+- *([\d.]+) sec.* (\d+)/ *(\d+) +\(", out)
    rates = [(int(total) - int(lost)) / SECONDS for _, lost, total in rows]
    return min(rates) if len(rates) == receivers else None


def wireup(prefix: Path, receivers: int, offload: str) -> float | None:
    out = in_sandbox(f"{prefix}/bin/wireup perf mcast --rsh {RSH} --hosts h[1-{receivers + 1}]"
                     f" --bind none --transport udp -s {SIZE} --duration {SECONDS} --json -"
                     f" --rate max --set multicast_offload={offload}", LIMIT, receivers + 1)
    report = json.loads(out or "{}")
    return min(row["messages_per_s"] for row in report["results"]) if report.get("ok") else None


def measure(prefix: Path, receivers: int, rounds: int) -> Row:
    """Contenders alternate, so that a slow spell of the machine falls on all of them."""
    rates: dict[str, list[float | None]] = {"iperf2": [], "both": [], "send": []}
    for _ in range(rounds):
        for name, each in rates.items():
            each.append(iperf(receivers) if name == "iperf2" else wireup(prefix, receivers, name))
    return {name: [1e6 / rate for rate in each if rate] if all(each) else []
            for name, each in rates.items()}


def main() -> int:
    parser = parser_with_prefix(__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not shutil.which("iperf"):
        parser.error("there is no iperf: install Debian's package iperf, which is iperf2")
    finished = True
    for receivers in 3, 8:
        row = measure(args.wireup, receivers, args.rounds)
        for offload, title in ("both", "with GRO"), ("send", "without GRO"):
            show(f"mcast, {receivers} receivers {title}, us",
                 {"iperf2": row["iperf2"], "wireup": row[offload]})
            finished &= bool(row[offload])
    if not finished:
        print("wireup did not finish: mcast", file=sys.stderr)
    return 0 if finished else 1


if __name__ == "__main__":
    sys.exit(main())
