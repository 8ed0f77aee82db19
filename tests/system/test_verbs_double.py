"""Tests the double of libibverbs itself: its rules, and rdma-core's own examples on it."""
import signal
import subprocess

import pytest
from harness import finish_all, program, wait_until
from harness.double import COMPLAINT, FABRIC, needs_double

pytestmark = needs_double
SELFTEST = program("verbs-double-selftest")


def selftests():
    listing = subprocess.check_output([SELFTEST], text=True) if SELFTEST.exists() else ""
    return [pytest.param(*line.split(" ", 1), id=line.split()[0]) for line in listing.splitlines()]


@pytest.mark.parametrize("name, complaint", selftests())
def test_selftest(here, cma, name, complaint):
    run = here.run("prlimit", "--core=0", FABRIC, SELFTEST, name,
                   status=128 + signal.SIGABRT if complaint else 0)
    assert (COMPLAINT in run.err) == bool(complaint)
    assert complaint in run.err


@pytest.mark.unsanitized
@pytest.mark.parametrize("command, options", [
    ("ibv_rc_pingpong -c", {}),
    ("ibv_rc_pingpong -c -e -g 0", {"grh": 1}),
    ("valgrind -q --tool=none ibv_rc_pingpong -c -e", {}),
    ("ibv_srq_pingpong -c -q 4", {}),
    ("ibv_ud_pingpong -c", {}),
    # Its server sends without waiting for the client to connect, and counts on the retries.
    ("ibv_xsrq_pingpong -e", {"allow": "early"}),
])
def test_the_examples_of_rdma_core_run(network, double, command, options):
    words = [*command.split(), "-n", 50, "-p", 7000]
    server = double.host(1, leaks=1, **options).start(*words)
    wait_until(lambda: server.status is not None or ":7000" in network.run("ss", "-Hltn").out,
               "the server to listen")
    client = double.host(2, leaks=1, **options).start(*words, "127.0.0.1")
    for process in finish_all([server, client]):
        assert "invalid data" not in process.out
        assert "50 iters" in process.out or "success" in process.out
    assert double.contexts() == []
