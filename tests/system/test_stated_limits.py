"""Past each limit of docs/limits.md comes a quick refusal. Below it, cost follows the work."""
import collections
import itertools
import json
import os
import re
import socket

import pytest
from harness import SANITIZED, WIREUP, finish_all, refusal, scenario, wait_until, with_descriptors

JOIN = scenario("try_to_join")


def capped(megabytes=32):
    """A wrapper that limits CPU time, and memory unless a sanitizer needs terabytes of it."""
    return ["prlimit", "--cpu=10", *([] if SANITIZED else [f"--data={megabytes << 20}"])]


@pytest.mark.quick
@pytest.mark.parametrize("setting, limit", [
    ("size=1048577", "1048576"), ("size=" + "9" * 30, "1048576"), ("key=" + "k" * 4097, "4096"),
    ("key_file=long", "4096"), ("key_file=/dev/zero", "4096")], ids=lambda text: text[:18])
def test_a_setting_past_its_limit_is_refused(here, scratch, setting, limit):
    (scratch / "long").write_text("k" * 4097)
    assert limit in refusal(here.start(*capped(), *JOIN, setting), "EINVAL")


@pytest.mark.quick
def test_the_longest_key_works_and_its_last_byte_counts(here, scratch):
    (scratch / "key").write_text("k" * 4096)
    root = here.start_rank(0, 2, *JOIN, "key=" + "k" * 4096)
    refusal(here.start_rank(1, 2, *JOIN, "key=" + "k" * 4095 + "x"), "EACCES")
    assert "joined" in finish_all([here.start_rank(1, 2, *JOIN, "key_file=key"), root])[0].out


@pytest.mark.quick
def test_too_many_ranks_are_refused_before_any_starts(here, scratch):
    for flags in (["-n", 1048577], ["--hosts", "a:1048576,b:1", "--rsh", "touch started"]):
        assert "1048576" in here.run(*capped(), WIREUP, "run", *flags, "touch", "started",
                                     status=2).err
    assert not (scratch / "started").exists()
    assert "1048576" in refusal(
        here.start(*capped(), *scenario("try_to_join_with", 0, 1048577, "none")), "EINVAL")


def test_the_root_of_the_largest_job_names_the_missing_ranks(here):
    root = here.start_rank(0, 1048576, *capped(256), *JOIN, "join_timeout=0.1")
    assert "1-1048575" in refusal(root, "ETIMEDOUT")


def test_the_limits_of_a_published_key_and_value(here):
    here.run(*capped(4 * 64 + 32), *scenario("publish_at_and_past_the_limits"))


@pytest.mark.quick
@pytest.mark.parametrize("words, megabytes", [(["report"], 1024), (["check", "--hostfile"], 64)])
def test_a_file_past_its_limit_is_refused_unread(here, scratch, words, megabytes):
    with open(scratch / "huge", "wb") as sparse:
        sparse.truncate((megabytes << 20) + 1)
    error = here.run(*capped(), WIREUP, *words, "huge", status=2).err
    assert f"huge is too large: the limit is {megabytes} MiB" in error


@pytest.mark.unsanitized
@pytest.mark.parametrize("entry", ["{}", '{"from": 0, "reason": "text", "min_us": 0.5}'])
def test_a_result_too_large_for_memory_is_refused(here, scratch, entry):
    (scratch / "bloated").write_text('{"results": [' + f"{entry}," * (1 << 20) + "{}]}")
    error = here.run(*capped(160), WIREUP, "report", "bloated", status=2).err
    assert "not enough memory to read bloated" in error


def call_silently(scratch, count):
    """Returns the last callers. Each of the others has been seen to be dropped."""
    wait_until((scratch / "root").exists, "rank 0 to listen")
    callers = collections.deque()
    for _ in range(count):
        callers.append(socket.socket(socket.AF_UNIX))
        wait_until(lambda: callers[-1].connect_ex(str(scratch / "root")) == 0, "a connection")
        if len(callers) > 256:
            with callers.popleft() as oldest:
                oldest.settimeout(60)
                assert oldest.recv(1) == b""
    return callers


def test_the_oldest_silent_caller_makes_room(here, scratch):
    root = here.start_rank(0, 2, *capped(), *with_descriptors(1024), *JOIN)
    callers = call_silently(scratch, 1000)
    assert len(os.listdir(f"/proc/{root.pid}/fd")) <= 256 + 16
    assert "joined" in finish_all([root, here.start_rank(1, 2, *JOIN)])[0].out
    for caller in callers:
        caller.close()


# ---- Growth. Instructions are counted, since that gives the same on a busy machine. ----

COUNTING = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null",
            "--vgdb=no"]


def instructions(process):
    return int(re.search(r"I\s+refs:\s+([\d,]+)", process.err)[1].replace(",", ""))


def in_one_rank(case):
    return lambda here, size: here.run(*COUNTING, *scenario(case, size))


def lose_matched_sends(here, count):
    command = scenario("lose_many_matched_sends", count)
    settings = {"transports": "tcp"}  # on which no payload moves without its sender
    return finish_all([here.start_rank(0, 2, *COUNTING, *command, settings=settings),
                       here.start_rank(1, 2, *command, settings=settings)])[0]


def abort_sends(here, count):
    command = scenario("abort_many_sends", count)
    settings = {"transports": "tcp"}
    return finish_all([here.start_rank(0, 2, *command, settings=settings),
                       here.start_rank(1, 2, *COUNTING, *command, settings=settings)])[1]


def gather_ranks(here, size):
    root = here.start_rank(0, size, *COUNTING, *scenario("only_join"))
    others = here.start_rank("auto", size, "sh", "-c",
                             f'for _ in $(seq {size - 1}); do "$@" & done; wait', "-",
                             *scenario("only_join"))
    return finish_all([root, others])[0]


def drop_callers(here, count):
    root = here.start_rank(0, 2, *with_descriptors(1024), *COUNTING, *scenario("only_join"))
    for caller in call_silently(here.directory, count):
        caller.close()
    return finish_all([root, here.start_rank(1, 2, *scenario("only_join"))])[0]


def read_hosts(here, count):
    """It reads and places them all before it finds that there are too few."""
    lines = "".join(f"n{number} slots=1 max_slots=1\n" for number in range(count))
    (here.directory / "hosts").write_text(lines)
    run = here.run(*COUNTING, WIREUP, "run", "--hostfile", "hosts", "--rsh", "false",
                   "-n", count + 1, "true", status=2)
    assert "slots" in run.err
    return run


def read_other_host_formats(here, count):
    """It reads them all before it finds that the last list is bad."""
    files = {"table": ("Notes,Host\n", '"a\nb",n{0}\n'), "etc": ("", "fd00::{0} n{0} m{0}\n"),
             "ini": ("", "[g{0}]\nn{0}\nboth\n[top:children]\ng{0}\n")}
    for name, (header, row) in files.items():
        (here.directory / name).write_text(header + "".join(map(row.format, range(count))))
    run = here.run(*COUNTING, WIREUP, "run", *(f"--hostfile={name}" for name in files),
                   "--hosts=-", "true", status=2)
    assert "--hosts: " in run.err
    return run


def read_result(here, pairs):
    result = json.loads(here.run(WIREUP, "check", "-n", 2, "--json", "-").out)
    size = round(pairs ** 0.5)
    result["ranks"] = [{**result["ranks"][0], "rank": rank} for rank in range(size)]
    result["results"] = [{**result["results"][0], "from": a, "to": b}
                         for a, b in itertools.permutations(range(size), 2)]
    (here.directory / "result").write_text(json.dumps(result))
    return here.run(*COUNTING, WIREUP, "report", "result")


WORK = {"ranks": (gather_ranks, 32), "keys": (in_one_rank("publish_many_keys"), 1000),
        "value": (in_one_rank("publish_a_large_value"), 1 << 20),
        "messages": (in_one_rank("queue_many_messages"), 10000),
        "receives": (in_one_rank("post_many_receives"), 10000),
        "cancels": (in_one_rank("cancel_many_receives"), 10000),
        "matches": (lose_matched_sends, 2000), "aborts": (abort_sends, 1000),
        "regions": (in_one_rank("open_many_regions"), 1000), "handshakes": (drop_callers, 300),
        "hosts": (read_hosts, 1000), "host formats": (read_other_host_formats, 300),
        "pairs": (read_result, 256)}


@pytest.mark.unsanitized
@pytest.mark.parametrize("kind", WORK)
def test_ten_times_the_work_costs_about_ten_times_as_much(here, kind):
    work, usual = WORK[kind]
    small, large = (instructions(work(here, size)) for size in (usual, 10 * usual))
    print(f"growth of {kind}: {small} to {large} instructions, {large / small:.1f} times")
    assert small < large <= 13 * small


@pytest.mark.parametrize("settings", [{"transports": "tcp"}, {"single_copy": "off"}],
                         ids=["tcp", "shm"])
def test_closing_a_region_copies_nothing_for_each_queued_get(here, settings):
    here.run_ranks(2, *scenario("close_a_region_with_many_gets_queued"), settings=settings)
