#!/usr/bin/python3
"""Runs the stages of `make test`, several at a time, and fails if any did.

Each stage is a target of the Makefile. Its output goes to a log, which is printed when it ends.
usage: run_stages.py LOG_DIRECTORY
"""
import contextlib
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Stage:
    target: str
    needs: tuple[str, ...] = ()  # these must have passed
    after: tuple[str, ...] = ()  # these must have ended
    background: bool = False  # gets only the CPU time that the other stages leave


LAB_BUILDS = ("build-test", "build-sanitize") if os.getenv("LONG") == "yes" else ("build-test",)

# The lab's emulated hosts need the CPUs at once when they wake, but often leave one idle. So no
# other tests run beside them, and the stages that only compute fill the gaps.
STAGES = [
    Stage("build-test"),
    Stage("fetch-tools"),
    Stage("fetch-lab"),
    Stage("build-sanitize", background=True),
    Stage("lint", needs=("build-test",), after=("build-sanitize",), background=True),
    Stage("build-tsan", after=("build-sanitize",), background=True),
    Stage("test-lab", needs=("fetch-lab", *LAB_BUILDS)),
    Stage("test-plain", needs=("build-test", "fetch-tools"), after=("test-lab",)),
    Stage("test-sanitize", needs=("build-sanitize", "fetch-tools"), after=("test-lab",)),
    Stage("test-threads", needs=("build-tsan",), after=("test-lab",)),
]


def lower_priority() -> None:
    """Linux may share the CPUs among sessions first, and then only the session's value counts."""
    os.nice(19)
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("19")


def minutes(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


class Run:
    def __init__(self, logs: Path) -> None:
        self.logs = logs
        self.began = time.monotonic()
        self.waiting = list(STAGES)
        self.running: dict[int, tuple[Stage, subprocess.Popen[bytes], float]] = {}
        self.passed: dict[str, bool] = {}  # for each stage that has ended
        self.summary: list[str] = []

    def now(self) -> float:
        return time.monotonic() - self.began

    def log(self, stage: Stage) -> Path:
        return self.logs / f"{stage.target}.log"

    def start(self, stage: Stage) -> None:
        # Otherwise two stages would both bring their common prerequisites up to date.
        done = [f"--assume-old={target}" for target in ("packages-test", *stage.needs)]
        with self.log(stage).open("w") as log:
            process = subprocess.Popen(
                ["make", *done, stage.target], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                start_new_session=True, preexec_fn=lower_priority if stage.background else None)
        self.running[process.pid] = stage, process, self.now()
        print(f"=== {minutes(self.now())} {stage.target} starts: see {self.log(stage)}", flush=True)

    def start_what_is_ready(self) -> None:
        for stage in list(self.waiting):
            if not self.passed.keys() >= {*stage.needs, *stage.after}:
                continue
            self.waiting.remove(stage)
            if failed := [target for target in stage.needs if not self.passed[target]]:
                self.passed[stage.target] = False
                self.summary.append(f"{stage.target:15} NOT RUN, for lack of {failed[0]}")
            else:
                self.start(stage)

    def wait_for_one(self) -> None:
        pid, status, usage = os.wait4(-1, 0)
        stage, process, began = self.running.pop(pid)
        process.returncode = os.waitstatus_to_exitcode(status)
        self.passed[stage.target] = status == 0
        result = "FAILED" if status else "passed"
        print(f"=== {minutes(self.now())} {stage.target} {result}")
        print(self.log(stage).read_text(errors="replace"), end="", flush=True)
        self.summary.append(
            f"{stage.target:15} {result} {minutes(began):>6} {minutes(self.now() - began):>6}"
            f" {minutes(usage.ru_utime + usage.ru_stime):>6}")

    def interrupt(self) -> None:
        """The stages have their own sessions, which the terminal's Ctrl-C does not reach."""
        for pid in self.running:
            os.killpg(pid, signal.SIGINT)
        for _, process, _ in self.running.values():
            process.wait()


def main(logs: Path) -> int:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    logs.mkdir(parents=True, exist_ok=True)
    run = Run(logs)
    try:
        run.start_what_is_ready()
        while run.running:
            run.wait_for_one()
            run.start_what_is_ready()
    except KeyboardInterrupt:
        run.interrupt()
        return 130
    passed = all(run.passed[stage.target] for stage in STAGES)
    print(f"{'Stage':15} Result  Began   Took    CPU", *run.summary, sep="\n")
    print(f"make test {'passed' if passed else 'FAILED'} in {minutes(run.now())}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
