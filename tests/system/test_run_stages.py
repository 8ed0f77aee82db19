"""scripts/run_stages.py, which runs the stages of `make test`, with a stand-in for make."""
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import SOURCE, is_running, wait_until

pytestmark = [pytest.mark.quick, pytest.mark.unsanitized]


def start(here, script):
    """`script` is the shell code for every stage, whose name is $target."""
    make = here.directory / "make"
    make.write_text(f"#!/bin/sh\nfor target; do :; done\n{script}\n")
    make.chmod(0o755)
    return here.start(sys.executable, SOURCE / "scripts/run_stages.py", "logs",
                      env={"PATH": f"{here.directory}:/usr/bin:/bin"})


def results(run):
    return dict(re.findall(r"^(\S+) +(passed|FAILED|NOT RUN)\b", run.out, re.M))


def test_stages_overlap_and_their_output_does_not(here):
    run = start(here, """echo "$target begins"; touch $target
        until [ -e build-test ] && [ -e build-sanitize ]; do sleep 0.01; done
        echo "$target ends" >&2""").finish()
    assert set(results(run).values()) == {"passed"}
    for target in results(run):
        assert f" {target} passed\n{target} begins\n{target} ends\n" in run.out


@pytest.mark.parametrize("failing, not_run", [
    ("lint", []), ("test-lab", []), ("build-test", ["lint", "test-lab", "test-plain"])])
def test_a_failure_fails_the_run_and_stops_only_what_needs_that_stage(here, failing, not_run):
    run = start(here, f"[ $target != {failing} ]").finish(1)
    others = {target: result for target, result in results(run).items() if result != "passed"}
    assert others == {failing: "FAILED", **dict.fromkeys(not_run, "NOT RUN")}
    assert results(run)["test-sanitize"] == "passed"


def test_an_interrupt_ends_the_stages(here):
    run = start(here, "exec sleep 100")
    run.expect(r"(?s)( starts.*){4}")
    stages = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
    wait_until(lambda: all(Path(f"/proc/{pid}/comm").read_text() == "sleep\n" for pid in stages),
               "the stages to sleep")
    run.signal(signal.SIGINT)
    run.finish(130)
    assert len(stages) == 4 and not any(map(is_running, stages))
