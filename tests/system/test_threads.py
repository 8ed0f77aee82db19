"""Threads, wu_wake and progress=thread. `make test-threads` runs this file under ThreadSanitizer.

The conformance suite runs again in two modes: with two more threads on each job, and with the
progress thread. Without LONG=yes, the paths and modes take turns at the cases.
"""
import itertools
import re
import subprocess
import zlib

import pytest
from harness import BUILD, LONG, SANITIZED, SOURCE, finish_all, program, scenario, start_across
from libfabric_tools import MSG, RXM, SHM, client, needs_libfabric, on
from test_conformance import PATHS

UNDER_TSAN = "WIREUP_SANITIZE:STRING=thread" in (BUILD / "CMakeCache.txt").read_text()
MODES = {"threads": (["--companions"], {}), "progress": ([], {"progress": "thread"})}
LARGEST = 4 << 20

# These cases show what happens while no thread of a rank is inside a call.
NEED_ONE_THREAD = {
    "a_path_opens_on_demand", "a_send_that_times_out_before_it_began_has_no_effect",
    "the_first_send_waits_until_the_rank_is_inside_a_call",
    "a_wildcard_request_outlives_the_sender_that_it_matched",
    "a_receive_is_aborted_while_its_sender_makes_no_call",
    "no_thread_handler_limit_or_inheritable_descriptor"}
# These count the wake-ups of wu_fd, which another thread's calls also cause.
NEED_NO_COMPANIONS = {
    "arming_reports_what_the_last_poll_took_in", "the_descriptor_is_quiet_until_there_is_work"}
HAVE_OWN_THREADS = set(
    re.findall(r"^CASE\((\w+)", (SOURCE / "tests/conformance/threads.c").read_text(), re.M))


def combinations(places, turn):
    """Each of `places` is an id, a value and marks. It runs one case in `turn`, in each mode.
    A case's turns follow from its name, so that a new case does not move the others."""
    listing = subprocess.check_output([program("conformance"), "--list"], text=True)
    cases = [line.split()[:2] for line in listing.splitlines()]
    assert NEED_ONE_THREAD | NEED_NO_COMPANIONS <= {case for case, _ in cases}
    for (number, (name, place, marks)), mode in itertools.product(enumerate(places), MODES):
        for case, size in cases:
            if case in NEED_ONE_THREAD or (case in NEED_NO_COMPANIONS and mode == "threads"):
                continue
            has_turn = (zlib.crc32(f"{mode} {case}".encode()) + number) % turn == 0 or (
                case in HAVE_OWN_THREADS and mode == "progress")
            is_usual = has_turn and (UNDER_TSAN or not SANITIZED)
            yield pytest.param(place, mode, case, int(size), id=f"{name}-{mode}-{case}",
                               marks=[*marks, *[pytest.mark.long] * (not is_usual)])


def paths(*names):
    return [(name, PATHS[name], [pytest.mark.lab] * PATHS[name].emulated) for name in names]


def command(transport, method, largest, mode, case):
    return [program("conformance"), "--transport", transport, "--method", method, "--max-size",
            min(largest, LARGEST), *["--brief"] * (not LONG), *MODES[mode][0], case]


@pytest.mark.parametrize("path, mode, case, size", [
    *combinations(paths("shm-cma", "shm-copy", "tcp-loopback", "double-oob"), 4),
    *combinations(paths(*[name for name, path in PATHS.items() if path.emulated][:1]), 60)])
def test_conformance(request, path, mode, case, size):
    if path.method == "cma":
        request.getfixturevalue("cma")
    finish_all(path.start(request, size,
                          command(path.transport, path.method, path.max_size, mode, case),
                          {**path.settings, **MODES[mode][1]}))


@needs_libfabric
@pytest.mark.parametrize("fabric, mode, case, size", combinations(
    [(each.id, each, []) for each in (RXM, MSG, SHM)], 36), indirect=["fabric"])
def test_conformance_on_libfabric(fabric, mode, case, size):
    fabric.run(size, *command("fabric", fabric.provider.name, LARGEST, mode, case),
               settings=MODES[mode][1])


@pytest.mark.quick
@pytest.mark.parametrize("progress", ["calls", "thread"])
@pytest.mark.parametrize("name, size", [
    ("threads_send_to_each_other", 1), ("a_wake_ends_the_waits_that_have_a_time_limit", 2),
    ("a_fork_while_a_thread_waits", 2), ("threads_with_sub_jobs_of_their_own", 3)])
def test_scenario(here, name, size, progress):
    """Only rank 0 has the progress thread, since the other must at times stay outside calls."""
    finish_all([here.start_rank(rank, size, *scenario(name),
                                settings={"progress": "calls" if rank else progress})
                for rank in range(size)])


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("name", [
    "only_the_thread_whose_request_ends_is_woken", "a_thread_that_spins_holds_up_no_other",
    "an_exit_while_a_thread_waits", "the_progress_thread_sleeps_and_takes_no_signal"])
def test_scenario_on_each_transport(here, name, transport):
    here.run_ranks(2, *scenario(name, transport=transport), settings={"transports": transport})


@pytest.mark.parametrize("refused_from", [-1, 20])
def test_threads_come_to_a_job_in_use(here, refused_from):
    """Where membarrier is refused, one job already has a biased lock, and the later ones do not."""
    here.run(*scenario("threads_come_to_a_job_in_use", refused_from))


def test_threads_with_jobs_of_their_own(here):
    here.run(*scenario("threads_with_jobs_of_their_own"))


@pytest.mark.parametrize("progress", ["calls", "thread"])
def test_threads_attach_accept_and_forget(network, progress):
    network.run(*scenario("threads_attach_accept_and_forget"), settings={"progress": progress})


@pytest.mark.parametrize("progress", ["calls", "thread"])
def test_threads_share_a_group(network, progress):
    finish_all(start_across(network.add_hosts(2), *scenario("threads_share_a_group"),
                            settings={"progress": progress}))


@needs_libfabric
@on(RXM, MSG)
def test_callbacks_run_on_the_progress_thread(fabric):
    fabric.run(2, *client("callbacks_run_on_the_progress_thread"), transport="shm")
