#!/usr/bin/python3
"""Counts the instructions that wireup runs for each 8-byte message, with callgrind.

An emulated device hides our own cost, so verbs runs on the double of libibverbs, and whatever runs
inside the double is left out, as is the program's loop. Shared memory is counted in the same way.
"""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import HERE, installed_at, parser_of_places, shell

DOUBLE = HERE.parent / "tests/doubles/verbs"
TURNS = 300
BATCHES = {"ping-pong": 1, "batches of 8": 8}
PATHS = {"verbs, oob": "transports=verbs --set cm=oob",
         "verbs, xrc": "transports=verbs --set cm=xrc",
         "shm": "transports=shm"}


def build(work: Path, wireup: Path, rank: str = "instructions_rank") -> None:
    work.mkdir(parents=True, exist_ok=True)
    common = f"cc -O2 -D_GNU_SOURCE -I{DOUBLE} -I{HERE.parent}/src {DOUBLE}/*.c"
    shell(f"{common} {DOUBLE}/fabric/*.c -o {work}/verbs-fabric")
    shell(f"{common} {DOUBLE}/library/*.c -shared -fPIC -fvisibility=hidden -Wl,-z,now"
          f" -o {work}/verbs-double.so")
    shell(installed_at(wireup, "", "wireup").compiler.format(
        f"-O2 {HERE}/{rank}.c -o {work}/{rank}"))


def outside_the_double(profile: Path) -> int:
    """The total, less the program's own loop and all that runs in the double."""
    total = inside = 0
    caller = callee = ""
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key == "ob":
            caller = value
        elif key == "cob":
            callee = value
        elif key == "calls":
            cost = sum(map(int, next(lines).split()[1:]))
            if callee.endswith("verbs-double.so") and callee != caller:
                inside += cost
            callee = ""
        elif caller.endswith("instructions_rank") and re.fullmatch(r"\d+ \d+", line):
            inside += int(line.split()[1])
        elif line.startswith("summary:"):
            total = int(line.split()[1])
    return total - inside


def count(work: Path, wireup: Path, settings: str, batch: int) -> list[float]:
    """Rank 0 counts its sends, and rank 1 its receives."""
    rank = ('[ "$WIREUP_RANK" = 0 ] && call=send || call=receive; exec valgrind -q --tool=callgrind'
            " --toggle-collect=counted_$call --compress-strings=no --compress-pos=no"
            f" --callgrind-out-file=$call {work}/instructions_rank {TURNS} {batch}")
    with tempfile.TemporaryDirectory(dir=work) as name:
        for fifo in "01":
            os.mkfifo(Path(name, fifo))
        subprocess.run([HERE / "sandbox.sh", "120", work / "verbs-fabric", wireup / "bin/wireup",
                        "run", "-n", "2", "--set", *settings.split(), "sh", "-c", rank], cwd=name,
                       env={**os.environ, "VERBS_DOUBLE_RANKS_PER_HOST": "1"}, check=True,
                       stdin=subprocess.DEVNULL)
        return [outside_the_double(Path(name, call)) / (TURNS * batch)
                for call in ("send", "receive")]


def main() -> int:
    args = parser_of_places(__doc__).parse_args()
    build(args.work, args.wireup)
    print(f"{'instructions for 8 bytes':28}{'wu_send':>9}{'wu_recv':>9}")
    for path, settings in PATHS.items():
        for pattern, batch in BATCHES.items():
            send, receive = count(args.work, args.wireup, settings, batch)
            print(f"{path + ', ' + pattern:28}{send:9.0f}{receive:9.0f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
