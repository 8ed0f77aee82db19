#!/usr/bin/python3
"""What `wireup monitor` costs each of 20 and of 200 test hosts, and how soon it names one with 1%
loss. Every host runs a real monitor with the default options."""
import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from compare import in_sandbox, parser_with_prefix

CPU_PERCENT, MIB, NAMING_SECONDS, GROWTH = 1, 20, 60, 1.15
SETTLING_SECONDS = 4
LOSSY = "h7"


class Figures(NamedTuple):
    cpu_percent: float  # of the median host
    most_cpu_percent: float
    mib: float  # resident, shared libraries included, at the largest
    named_seconds: float  # infinite if it was not
    wrong_findings: list[str]


def run_ip(lines: list[str], *flags: str) -> None:
    subprocess.run(["ip", *flags, "-batch", "-"], input="\n".join(lines), text=True, check=True)


def wire(hosts: int, net: int) -> None:
    """Gives each host ethN, unless it has that. Their neighbours are fixed, because all namespaces
    share one table of 1,024 learnt ones, which real hosts do not."""
    macs = {host: f"02:00:00:00:{net:02x}:{host:02x}" for host in range(1, hosts + 1)}
    neighbours = [f"neigh add 10.77.{net}.{host} lladdr {mac} dev eth{net} nud permanent"
                  for host, mac in macs.items()]
    if net:
        run_ip([f"link add br{net} up type bridge",
                *(f"link add h{host}eth{net} up master br{net} type veth peer name eth{net}"
                  f" netns h{host}" for host in macs)])
    for host, mac in macs.items():
        run_ip([f"link set eth{net} address {mac} up",
                f"addr replace 10.77.{net}.{host}/24 dev eth{net}", *neighbours], "-n", f"h{host}")


def log_of(host: int) -> list[dict[str, str]]:
    return [json.loads(line) for line in Path(f"/run/h{host}.log").read_text().split("\n")[:-1]]


def start_all(wireup: Path, hosts: int) -> list[int]:
    """They wait for each other first: a host that starts much later is rightly called silent."""
    script = 'echo; read -r _; exec "$0" monitor --hosts "h[1-$1]" --name "h$2" >>"/run/h$2.log"'
    monitors = []
    for host in range(1, hosts + 1):
        Path(f"/run/h{host}.log").touch()
        monitors.append(subprocess.Popen(
            ["ip", "netns", "exec", f"h{host}", "sh", "-c", script, wireup, str(hosts), str(host)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    for monitor in monitors:
        assert monitor.stdout and monitor.stdout.readline()
    for monitor in monitors:
        assert monitor.stdin
        monitor.stdin.close()
    return [monitor.pid for monitor in monitors]


def cpu_seconds(pid: int) -> float:
    """It includes what the kernel does to carry the host's probes across the bridge."""
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def measure(wireup: Path, hosts: int, networks: int, seconds: int) -> Figures:
    """Runs inside the sandbox, whose end takes the monitors with it."""
    def begun(host: int) -> dict[tuple[str, str], str]:
        return {(line["symptom"], line["host"]): line["text"] for line in log_of(host)
                if line["event"] == "begin"}

    for net in range(networks):
        wire(hosts, net)
    pids = start_all(wireup, hosts)
    time.sleep(SETTLING_SECONDS)
    subprocess.run(["ip", "netns", "exec", LOSSY, "nft", "add table inet t; add chain inet t c"
                    " { type filter hook input priority 0; };"
                    " add rule inet t c iif eth0 numgen random mod 100 == 0 drop"], check=True)
    began, before, named = time.monotonic(), list(map(cpu_seconds, pids)), float("inf")
    while (passed := time.monotonic() - began) < max(seconds, min(named, 2 * NAMING_SECONDS)):
        time.sleep(0.5)
        if ("loss", LOSSY) in begun(int(LOSSY[1:])):
            named = min(named, time.monotonic() - began)
    shares = [100 * (cpu_seconds(pid) - old) / passed for pid, old in zip(pids, before)]
    found = {key: text for host in range(1, hosts + 1) for key, text in begun(host).items()}
    return Figures(statistics.median(shares), max(shares), max(map(resident_mib, pids)), named,
                   [text for key, text in found.items() if key != ("loss", LOSSY)])


def run(args: argparse.Namespace, hosts: int) -> Figures:
    out = in_sandbox(f"{sys.executable} {Path(__file__).resolve()} --wireup {args.wireup}"
                     f" --inside {hosts} --networks {args.networks} --seconds {args.seconds} 2>&1",
                     600, hosts)
    if not out.startswith("["):
        sys.exit(f"the run with {hosts} hosts failed:\n{out}")
    return Figures(*json.loads(out))


def report(hosts: int, rounds: list[Figures]) -> bool:
    worst = Figures._make(max(column) for column in zip(*rounds))
    wrong = [text for each in rounds for text in each.wrong_findings]
    print(f"{hosts} hosts: {statistics.median(each.cpu_percent for each in rounds):.2f}% of a CPU"
          f" on the median host, and at most {worst.most_cpu_percent:.2f}% (target {CPU_PERCENT}%);"
          f" {worst.mib:.1f} MiB (target {MIB}); {len(wrong)} wrong findings")
    for text in wrong[:5]:
        print(f"  {text}")
    return worst.most_cpu_percent < CPU_PERCENT and worst.mib < MIB and not wrong


def main() -> int:
    parser = parser_with_prefix(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=10, help="over which CPU time is counted")
    parser.add_argument("--networks", type=int, default=1, help="that all hosts share")
    parser.add_argument("--hosts", type=int, nargs=2, default=[20, 200], metavar=("FEW", "MANY"))
    parser.add_argument("--inside", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        os.environ["WIREUP_KEY"] = "bench"
        print(json.dumps(measure(args.wireup / "bin/wireup", args.inside, args.networks,
                                 args.seconds)))
        return 0
    with ThreadPoolExecutor() as pool:  # side by side, so that both meet the same machine
        rounds = [list(pool.map(partial(run, args), args.hosts)) for _ in range(args.rounds)]
    few, many = [each[0] for each in rounds], [each[1] for each in rounds]
    met = [report(args.hosts[0], few), report(args.hosts[1], many)]
    growth = (statistics.median(each.cpu_percent for each in many)
              / statistics.median(each.cpu_percent for each in few))
    named = sorted(each.named_seconds for each in few + many)
    print(f"CPU time of a host among {args.hosts[1]}, over that among {args.hosts[0]}:"
          f" {growth:.2f}")
    print(f"1% loss on the way into a host is named in {statistics.median(named):.0f} s"
          f" ({named[0]:.0f} to {named[-1]:.0f}; target {NAMING_SECONDS})")
    return 0 if all(met) and growth < GROWTH and named[-1] < NAMING_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
