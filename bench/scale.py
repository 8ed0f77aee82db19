#!/usr/bin/python3
"""Measures what large jobs cost, and fails if a cost grows faster than docs/performance.md says.

Real ranks join, pass a token round a ring, run a barrier and leave, under a soft limit of 1,024
descriptors: under `wireup run` (run), by hand over TCP (tcp), and spread over 200 test hosts
(hosts). The case `rounds` is `tcp` with a second barrier, an allgather and a fence.

In the case `lone` they only join, each as though it had one of those hosts to itself, and they
queue at the root as in a huge job. The case `bare` is the least that this could cost: its root only
accepts, replies and closes.
"""
import argparse
import math
import os
import resource
import signal
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

HERE = Path(__file__).resolve().parent
SIZES = {"run": [64, 512, 4096], "tcp": [64, 512, 4096], "rounds": [64, 512, 4096],
         "hosts": [200, 1600, 4096], "lone": [200, 2000], "bare": [200, 2000]}
STEPS = {"rounds": ["collectives"], "lone": ["join"]}
QUEUED = {"lone", "bare"}
ON_HOSTS = {"hosts", *QUEUED}
UNQUEUED = 9  # the root, and the callers that it keeps as relays
HOSTS_MAX = 200
SOFT_LIMIT = 1024
IDLE_PEER_BYTES = 256
OWN_DESCRIPTORS = 8  # a job's, whatever its size
SECONDS = 1800

Costs = dict[str, float]
Command = tuple[list[str], dict[str, str]]  # its words and its variables


@dataclass
class Job:
    ranks: list[Costs]
    began: float
    ended: float
    root_sent: float
    root_received: float

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def rounds(self) -> int:
        return math.ceil(math.log2(self.size))

    def growth(self, name: str, step: str, since: str = "start") -> list[float]:
        return [rank[f"{step}.{name}"] - rank[f"{since}.{name}"] for rank in self.ranks]

    def last(self, step: str) -> float:
        return max(rank[f"{step}.at"] for rank in self.ranks)


def ip(lines: list[str], *options: str) -> None:
    subprocess.run(["ip", *options, "-batch", "-"], input="\n".join(lines), text=True, check=True)


def make_hosts(count: int) -> None:
    """All namespaces share one small table of learnt neighbours, so these are fixed instead."""
    def address(n: int) -> str:
        return f"10.77.{n // 250}.{n % 250 + 1}"

    def mac(n: int) -> str:
        return f"02:00:00:00:{n >> 8:02x}:{n & 255:02x}"

    ip([f"link add br{count} up type bridge mcast_snooping 0"])
    for n in range(count):
        host = f"h{count}-{n}"
        ip([f"netns add {host}", f"link add {host} up master br{count} type veth"
            f" peer name eth0 address {mac(n)} netns {host}"])
        ip(["link set lo up", "link set eth0 addrgenmode none",
            f"addr add {address(n)}/16 dev eth0", "link set eth0 up",
            *(f"neigh add {address(k)} lladdr {mac(k)} dev eth0" for k in range(count))],
           "-n", host)
    time.sleep(1.5)  # the kernel notices carriers once a second


def commands(case: str, size: int, work: Path, wireup: Path) -> list[Command]:
    rank = ([f"{work}/scale_bare"] if case == "bare"
            else [f"{work}/scale_rank", *STEPS.get(case, [])])
    if case == "run":
        return [([f"{wireup}/bin/wireup", "run", "-n", str(size), *rank],
                 {"LD_PRELOAD": f"{work}/libtraffic.so", "TRAFFIC_FILE": "/run/traffic"})]
    by_hand = {"WIREUP_KEY": "scale", "WIREUP_TRANSPORTS": "tcp",
               "WIREUP_ROOT": "10.77.0.1:7000" if case in ON_HOSTS else "127.0.0.1:7000"}
    hosts = min(size, HOSTS_MAX)

    def identity(n: int) -> dict[str, str]:
        if case != "lone":
            return {"WIREUP_RANK": str(n), "WIREUP_SIZE": str(size)}
        # torchrun's variables can tell a rank that its host has no other. If all loaded OpenSSL
        # at once on one machine, they would starve their relays. A referral takes no TLS anyway.
        return {"RANK": str(n), "WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": "1",
                "WIREUP_ENCRYPT": "off"}

    return [(["nsenter", f"--net=/run/netns/h{hosts}-{n * hosts // size}"] * (case in ON_HOSTS)
             + rank, {**by_hand, **identity(n)}) for n in range(size)]


def start(some: list[Command], output: TextIO) -> list[subprocess.Popen[bytes]]:
    return [subprocess.Popen(words, env={"PATH": os.environ["PATH"], **variables},
                             stdin=subprocess.DEVNULL, stdout=output) for words, variables in some]


def start_queued(ranks: list[Command], output: TextIO) -> list[subprocess.Popen[bytes]]:
    """Stops the root until the later ranks wait in its backlog, as far as that goes."""
    def all_wait() -> bool:
        _, waiting, room, *_ = subprocess.check_output(
            [*ranks[0][0][:2], "ss", "-Hltn", "sport = 7000"], text=True).split()
        return int(waiting) >= min(len(ranks) - UNQUEUED, int(room))

    started = start(ranks[:UNQUEUED], output)
    if len(ranks) > UNQUEUED:
        time.sleep(0.5)
        started[0].send_signal(signal.SIGSTOP)
        started += start(ranks[UNQUEUED:], output)
        while not all_wait():
            time.sleep(0.05)
        started[0].send_signal(signal.SIGCONT)
    return started


def run(case: str, size: int, work: Path, wireup: Path) -> Job:
    if case in ON_HOSTS and not Path(f"/run/netns/h{min(size, HOSTS_MAX)}-0").exists():
        make_hosts(min(size, HOSTS_MAX))
    counts, output = Path("/run/traffic"), Path("/run/output")
    counts.write_bytes(bytes(24))
    output.write_text("")
    with output.open("a") as file:
        began = time.monotonic()
        started = (start_queued if case in QUEUED else start)(commands(case, size, work, wireup),
                                                              file)
        failed = sum(process.wait() != 0 for process in started)
        ended = time.monotonic()
    ranks = sorted(({name: float(value) for name, value in (w.split("=") for w in line.split())}
                    for line in output.read_text().splitlines()), key=lambda costs: costs["rank"])
    if failed or len(ranks) != size or ranks[0].get("ring.token", size) != size:
        sys.exit(f"{case}: only {len(ranks)} of {size} ranks finished")
    root = (struct.unpack("QQQ", counts.read_bytes())[:2] if case == "run"
            else (ranks[0]["join.sent"], ranks[0]["join.received"]))
    return Job(ranks, began, ended, *root)


def median_job(case: str, size: int, args: argparse.Namespace) -> Job:
    jobs = [run(case, size, args.work, args.wireup) for _ in range(args.rounds)]
    return sorted(jobs, key=lambda job: job.growth("cpu", "join")[0])[len(jobs) // 2]


def spread(values: list[float], unit: float = 1) -> str:
    """The median and the most of the other ranks, then rank 0's."""
    figures = statistics.median(values[1:]), max(values[1:]), values[0]
    return " / ".join(f"{figure / unit:,.{0 if unit == 1 else 1}f}" for figure in figures)


def figures(case: str, job: Job) -> dict[str, str]:
    if case in QUEUED:
        return {"the root's CPU in the join, ms": f"{job.growth('cpu', 'join')[0] * 1e3:.1f}",
                "the root received, KiB": f"{job.root_received / 1024:,.0f}"}
    if case == "rounds":
        return {"log2 N": str(job.rounds),
                "writes in a barrier": spread(job.growth("writes", "again", "connected")),
                "writes in an allgather": spread(job.growth("writes", "allgather", "again")),
                "writes in a fence": spread(job.growth("writes", "fence", "allgather")),
                "descriptors after all three": spread(job.growth("descriptors", "fence"))}
    return {"starting the processes, s": f"{job.last('start') - job.began:.3f}",
            "then the join, s": f"{job.last('join') - job.last('start'):.3f}",
            "then the ring, s": f"{job.last('ring') - job.last('join'):.3f}",
            "then the barrier, s": f"{job.last('barrier') - job.last('ring'):.3f}",
            "in all, with leaving, s": f"{job.ended - job.began:.3f}",
            "CPU in the join, ms": spread(job.growth("cpu", "join"), 1e-3),
            "memory after the join, KiB": spread(job.growth("memory", "join"), 1024),
            "memory after the barrier, KiB": spread(job.growth("memory", "barrier"), 1024),
            "descriptors after the join": spread(job.growth("descriptors", "join")),
            "descriptors after the barrier": spread(job.growth("descriptors", "barrier")),
            "received in the join, KiB": spread(job.growth("received", "join"), 1024),
            "received in all, KiB": spread(job.growth("received", "barrier"), 1024),
            "the root sent, KiB": f"{job.root_sent / 1024:,.0f}",
            "the root received, KiB": f"{job.root_received / 1024:,.0f}"}


def bounds(case: str, jobs: list[Job]) -> Iterator[tuple[str, float, float]]:
    """What was measured, and the most that it may be."""
    if case in QUEUED:
        return
    small, large = jobs[0], jobs[-1]
    last = "fence" if case == "rounds" else "barrier"
    # Each round has one partner to send to, and one to receive from.
    yield ("descriptors", max(large.growth("descriptors", last)),
           OWN_DESCRIPTORS + 2 * large.rounds)
    if case == "rounds":
        # A round is two messages at most, and a large one takes an offer, an answer and the data.
        for name, step, since, each in (("barrier", "again", "connected", 2),
                                        ("allgather", "allgather", "again", 6),
                                        ("fence", "fence", "allgather", 12)):
            yield (f"writes in one {name}", max(large.growth("writes", step, since)),
                   each * large.rounds)
        return
    if large.size > small.size and case != "hosts":
        more = max(large.growth("memory", "join")) - min(small.growth("memory", "join"))
        yield "bytes for each idle peer", more / (large.size - small.size), IDLE_PEER_BYTES
    # On one host the root sends a table to each leader, so the tree is full only in the last job.
    if large.size > small.size and case != "tcp":
        before = jobs[-2]
        yield ("growth of the root's traffic",
               (large.root_sent + large.root_received) / (before.root_sent + before.root_received),
               large.size * math.log(large.size) / (before.size * math.log(before.size)))


def report(case: str, jobs: list[Job]) -> bool:
    columns = [figures(case, job) for job in jobs]
    print(f"\n{case + ' (median / most / rank 0)':36}" + "".join(f"{j.size:>28}" for j in jobs))
    for name in columns[0]:
        print(f"  {name:34}" + "".join(f"{column[name]:>28}" for column in columns))
    checks = list(bounds(case, jobs))
    for name, value, limit in checks:
        print(f"  {'ok' if value <= limit else 'EXCEEDED'}: {name} at {jobs[-1].size} ranks:"
              f" {value:.3g}, of at most {limit:.0f}", flush=True)
    return all(value <= limit for _, value, limit in checks)


def build(work: Path, wireup: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", f"-I{HERE.parent}/src", HERE / "traffic.c",
                    "-o", work / "libtraffic.so"], check=True)
    subprocess.run(["cc", "-O2", HERE / "scale_bare.c", "-o", work / "scale_bare"], check=True)
    subprocess.run(["cc", "-O2", HERE / "scale_rank.c", "-o", work / "scale_rank",
                    f"-I{wireup}/include", f"-L{work}", "-ltraffic", f"-L{wireup}/lib", "-lwireup",
                    f"-Wl,-rpath,{work}:{wireup}/lib"], check=True)


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=" ".join(SIZES))
    parser.add_argument("--wireup", type=lambda text: Path(text).resolve(), metavar="PREFIX",
                        required=True, help="where wireup is installed")
    parser.add_argument("--work", type=lambda text: Path(text).resolve(), metavar="DIRECTORY",
                        default=HERE.parent / "build/bench", help="where to build the ranks")
    parser.add_argument("--sizes", type=lambda text: sorted(set(map(int, text.split(",")))),
                        metavar="N,N...", help="instead of each case's own")
    parser.add_argument("--rounds", type=int, default=1, metavar="N",
                        help="run each job N times, and show the median by rank 0's CPU time")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(SIZES):
        parser.error(f"no such case: {' '.join(unknown)}; there are {' '.join(SIZES)}")
    if args.sizes and args.sizes[0] < 2:
        parser.error("--sizes takes 2 or more")
    if args.rounds < 1:
        parser.error("--rounds takes 1 or more")
    return args


def main() -> int:
    args = options()
    if not args.inside:
        build(args.work, args.wireup)
        sandbox = f"{HERE}/sandbox.sh"
        os.execv(sandbox, [sandbox, str(SECONDS), sys.executable, __file__, "--inside",
                           *sys.argv[1:]])
    resource.setrlimit(resource.RLIMIT_NOFILE,
                       (SOFT_LIMIT, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    verdicts = [report(case, [median_job(case, size, args) for size in args.sizes or SIZES[case]])
                for case in args.cases or SIZES]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
