#!/usr/bin/python3
"""Times `perf matrix` on 64 test hosts, and the verdict and reports for a synthetic 1,000."""
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from compare import RSH, in_sandbox, parser_with_prefix

MATRIX_SECONDS = 120


def write_synthetic(path: Path, hosts: int) -> list[list[int]]:
    """Saves a noisy matrix that has no verdict yet. Returns the ranks of each fault in it: a host
    that sends at a fifth of the rate, a rack with a slow uplink, and a link that fails one way."""
    slow, rack = hosts // 3, range(hosts * 6 // 10, hosts * 6 // 10 + hosts // 25)
    link = [hosts // 10, hosts * 9 // 10]
    noise = random.Random(1)

    def entry(sender: int, receiver: int) -> dict[str, Any]:
        if [sender, receiver] == link:
            return {"from": sender, "to": receiver, "ok": False, "fault": "unreachable",
                    "reason": "a message of 8 B did not arrive in 10 s"}
        share = 0.2 if sender == slow else 0.3 if (sender in rack) != (receiver in rack) else 1
        return {"from": sender, "to": receiver, "ok": True, "transport": "verbs", "method": "oob",
                "reason": "no shm because the ranks are on different hosts;"
                          f" from mlx5_0:1 (LID {sender + 1}) to mlx5_0:1 (LID {receiver + 1})",
                "from_device": "mlx5_0:1", "to_device": "mlx5_0:1",
                "median_us": round(1.5 * noise.lognormvariate(0, 0.05), 3),
                "bytes_per_s": round(2.4e10 * share * noise.lognormvariate(0, 0.05))}

    head = {"format": 1, "command": "perf matrix", "ok": True, "complete": True, "findings": [],
            "ranks": [{"rank": rank, "host": f"n{rank:03}", "state": "ok"}
                      for rank in range(hosts)]}
    with path.open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "results": [')
        for sender in range(hosts):
            row = [entry(sender, receiver) for receiver in range(hosts) if receiver != sender]
            file.write(("," if sender else "") + json.dumps(row)[1:-1])
        file.write("]}\n")
    return sorted([[slow], list(rack), link])


def time_report(wireup: Path, hosts: int, directory: Path) -> bool:
    source, verdict = directory / "synthetic.json", directory / "verdict.json"
    faults = write_synthetic(source, hosts)
    start = time.monotonic()
    process = subprocess.Popen([wireup, "report", source, "--rejudge", "--json", verdict,
                                "--html", directory / "verdict.html"], stdout=subprocess.DEVNULL)
    mib = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    seconds = time.monotonic() - start
    right = sorted(each["ranks"] for each in json.loads(verdict.read_text())["findings"]) == faults
    print(f"read, judge and report {hosts:,} synthetic hosts: {seconds:.1f} s and {mib:.0f} MiB;"
          f" the verdict is {'right' if right else 'WRONG'}")
    return right


def time_matrix(wireup: Path, hosts: int) -> bool:
    out = in_sandbox(f"a=$(date +%s%N); {wireup} perf matrix --rsh {RSH} --hosts h[1-{hosts}]"
                     " --json -; echo $(($(date +%s%N) - a))", 5 * MATRIX_SECONDS, hosts)
    text, _, nanoseconds = out.rstrip().rpartition("\n")
    if not text:
        print("wireup did not finish: matrix", file=sys.stderr)
        return False
    report = json.loads(text)
    print(f"perf matrix of {hosts} test hosts: {int(nanoseconds) / 1e9:.1f} s"
          f" (target {MATRIX_SECONDS} s); {len(report['findings'])} findings")
    for finding in report["findings"]:
        print(f"  {finding['kind']}: {finding['text']}")
    return bool(report["ok"])


def main() -> int:
    parser = parser_with_prefix(__doc__)
    parser.add_argument("--hosts", type=int, default=64, help="test hosts, or 0 for no such run")
    parser.add_argument("--synthetic", type=int, default=1000, help="synthetic hosts, 50 or more")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the synthetic files here")
    args = parser.parse_args()
    wireup = args.wireup / "bin/wireup"
    with tempfile.TemporaryDirectory() as directory:
        right = time_report(wireup, args.synthetic, args.keep or Path(directory))
    return 0 if (not args.hosts or time_matrix(wireup, args.hosts)) and right else 1


if __name__ == "__main__":
    sys.exit(main())
