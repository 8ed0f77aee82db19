#!/usr/bin/python3
"""Runs the fuzz targets under libFuzzer, and says what each did. See docs/dev/testing.md."""
import argparse
import hashlib
import os
import re
import string
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

CORPUS = Path(__file__).resolve().parent.parent / "tests/fuzz/corpus"
PLAIN = re.sub("[%#]", "", string.punctuation)
FOUND = "# Found by fuzzing. `scripts/fuzz.py --keep` replaces all that follows.\n"
KEPT_BYTES = 6000
# A rank may name any size, so a large allocation is no fault: it fails, as it would in earnest.
LIMITS = ["-max_len=8192", "-rss_limit_mb=1024", "-malloc_limit_mb=2000000000", "-timeout=300"]
ENVIRONMENT = {**os.environ, "UBSAN_OPTIONS": "print_stacktrace=1",
               "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=64"
                               ":quarantine_size_mb=32"}


def unpack(text: str, directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for line in text.splitlines():
        if not line.startswith("#"):
            data = unquote_to_bytes(line)
            (directory / hashlib.sha1(data).hexdigest()).write_bytes(data)
    return directory


def command(build: Path, target: str, *words: object) -> list[str]:
    return [str(word) for word in
            ("nice", "-n", 19, build / "tests/fuzz/fuzz", f"--{target}", *LIMITS,
             "-close_fd_mask=2", f"-artifact_prefix={build}/found/{target}-", *words)]


def fuzz(build: Path, target: str, seconds: int) -> bool:
    inputs = unpack((CORPUS / target).read_text(), build / "inputs" / target)
    log = build / f"{target}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command(build, target, f"-max_total_time={seconds}", "-print_final_stats=1", inputs),
            stderr=output, env=ENVIRONMENT)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    text = log.read_text(errors="replace")
    runs, edges = (["?", *re.findall(pattern, text)][-1]
                   for pattern in (r"number_of_executed_units: (\d+)", r"cov: (\d+)"))
    print(f"{target:12} {runs:>10} executions {usage.ru_utime + usage.ru_stime:7.1f} s of CPU"
          f" {edges:>5} edges  {f'FAILED: see {log}' if process.returncode else 'ok'}", flush=True)
    return process.returncode == 0


def keep(build: Path, target: str) -> None:
    """Adds to the inputs that we wrote the smallest of those that reach more code."""
    written = (CORPUS / target).read_text().partition(FOUND)[0]
    with tempfile.TemporaryDirectory() as name:
        merged = unpack(written, Path(name))
        before = set(merged.iterdir())
        subprocess.run(command(build, target, "-merge=1", "-use_counters=0", merged,
                               build / "inputs" / target),
                       check=True, capture_output=True, env=ENVIRONMENT)
        lines = [quote_from_bytes(path.read_bytes(), PLAIN) + "\n"
                 for path in set(merged.iterdir()) - before]
    found = ""
    for line in sorted(lines, key=lambda line: (len(line), line)):
        if len(found) + len(line) <= KEPT_BYTES:
            found += line
    (CORPUS / target).write_text(written + FOUND + found)


def main() -> int:
    known = sorted(path.name for path in CORPUS.iterdir())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build of `make fuzz`")
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(known)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    parser.add_argument("--keep", action="store_true",
                        help="in place of fuzzing, put some of what was found in the corpus")
    options = parser.parse_intermixed_args()
    if unknown := set(options.targets) - set(known):
        parser.error(f"there is no target {min(unknown)}: there are {', '.join(known)}")
    build, targets = options.build.resolve(), options.targets or known
    (build / "found").mkdir(exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        if options.keep:
            list(pool.map(lambda target: keep(build, target), targets))
            return 0
        return 0 if all(list(pool.map(lambda target: fuzz(build, target, options.seconds),
                                      targets))) else 1


if __name__ == "__main__":
    sys.exit(main())
