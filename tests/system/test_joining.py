"""Meeting by hand, and what a rank is told when it cannot join."""
import itertools
import re
import socket
import sys
import time
from pathlib import Path

import pytest
from harness import WIREUP, finish_all, refusal, scenario, wait_until

JOIN = scenario("try_to_join")
ROOT = "127.0.0.1:7000"


def numbers(text):
    return {int(word) for word in re.findall(r"\b\d+\b", text)}


def assert_joined(ranks):
    size = len(ranks)
    assert sorted(rank.out for rank in finish_all(ranks)) == sorted(
        f"joined {rank} of {size}\n" for rank in range(size))


@pytest.mark.quick
@pytest.mark.parametrize("order", itertools.permutations(range(3)), ids=str)
def test_ranks_start_in_any_order(here, scratch, order):
    ranks = []
    for rank in order:
        ranks.append(here.start_rank(rank, 3, *JOIN))
        time.sleep(0.03)
    assert_joined(ranks)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("root", [ROOT, "[::1]:7000", "localhost:7000"])
def test_rank_0_starts_last_on_a_port(network, root):
    ranks = [network.start_rank(rank, 3, *JOIN, settings={"root": root}) for rank in (2, 1)]
    time.sleep(0.1)
    assert_joined([*ranks, network.start_rank(0, 3, *JOIN, settings={"root": root})])


@pytest.mark.quick
def test_the_root_gives_out_ranks_and_the_size(here):
    others = [here.start_rank("auto", "", *JOIN) for _ in range(3)]
    assert_joined([*others, here.start_rank(0, 4, *JOIN)])


@pytest.mark.quick
@pytest.mark.parametrize("size", [1, 2, 3, 17])
def test_the_join_leaves_no_path_open(here, size):
    here.run_ranks(size, *scenario("the_join_opens_no_path"))


@pytest.mark.quick
def test_jobs_share_no_state(here):
    assert here.launch(2, *scenario("use_three_jobs_from_three_threads")).finish().err == ""


def test_two_jobs_at_once_do_not_mix(here, scratch):
    jobs = [here.start_ranks(3, *JOIN, settings={"root": scratch / name}) for name in "ab"]
    for ranks in jobs:
        assert_joined(ranks)


def test_everyone_lists_the_ranks_that_did_not_come(here):
    ranks = [here.start_rank(rank, 14, *JOIN, "join_timeout=2")
             for rank in range(14) if rank not in (7, 11)]
    for rank in ranks:
        assert {7, 11} <= numbers(refusal(rank, "ETIMEDOUT"))


@pytest.mark.quick
def test_a_root_that_never_comes_is_named(here, scratch):
    assert str(scratch / "root") in refusal(here.start_rank(1, 2, *JOIN, "join_timeout=0.2"),
                                            "ETIMEDOUT")


@pytest.mark.quick
def test_a_rank_that_exits_before_joining_is_not_waited_for(here):
    job = here.launch(3, "sh", "-c", '[ "$WIREUP_RANK" = 2 ] || exec "$@"', "-", *JOIN,
                      "join_timeout=600").finish()
    assert len(re.findall(r"^refused .*\b2\b", job.out, re.M)) == 2


def test_min_size_goes_on_without_the_absent(here):
    ranks = {rank: here.start_rank(rank, 5, *JOIN, "min_size=3", "join_timeout=1.5")
             for rank in (0, 2, 3)}
    for rank, process in ranks.items():
        assert process.finish().out == f"joined {rank} of 5\nabsent 1\nabsent 4\n"


def test_fewer_than_min_size_fail(here):
    for rank in [here.start_rank(rank, 5, *JOIN, "min_size=3", "join_timeout=1")
                 for rank in (0, 2)]:
        refusal(rank, "ETIMEDOUT")


@pytest.mark.quick
def test_a_wrong_key_is_refused_and_never_shown(here, scratch):
    (scratch / "key").write_text("right-secret\n")
    root = here.start_rank(0, 2, *JOIN, "key=right-secret", "log=debug")
    wrong = [here.start_rank(1, 2, *JOIN, key, "log=debug") for key in ("key=wrong-secret", "key=")]
    for rank in wrong:
        assert "key" in refusal(rank, "EACCES")
    assert_joined([root, here.start_rank(1, 2, *JOIN, "key_file=key")])
    assert not any("-secret" in rank.out + rank.err for rank in [root, *wrong])


@pytest.mark.quick
def test_another_size_is_refused_with_both_values(here):
    root = here.start_rank(0, 2, *JOIN)
    assert {2, 9} <= numbers(refusal(here.start_rank(1, 9, *JOIN), "EINVAL"))
    assert_joined([root, here.start_rank(1, 2, *JOIN)])


@pytest.mark.quick
def test_a_rank_that_is_taken_is_refused(here):
    ranks = [here.start_rank(rank, 3, *JOIN) for rank in (0, 1, 1)]
    loser = wait_until(lambda: next((rank for rank in ranks if rank.out), None), "a refusal")
    assert "rank 1" in refusal(loser, "EADDRINUSE")
    ranks.remove(loser)
    assert_joined([*ranks, here.start_rank(2, 3, *JOIN)])


@pytest.mark.quick
def test_a_second_rank_0_does_not_take_the_root(here, scratch):
    root = here.start_rank(0, 2, *JOIN)
    refusal(here.start_rank(1, 9, *JOIN), "EINVAL")  # so the first one is listening
    assert str(scratch / "root") in refusal(here.start_rank(0, 2, *JOIN), "EADDRINUSE")
    assert_joined([root, here.start_rank(1, 2, *JOIN)])


@pytest.mark.quick
def test_another_release_is_refused_with_both_named(here, scratch):
    ours = here.run(WIREUP, "--version").out.split()[1]
    number = int("".join(part.zfill(2) for part in ours.split(".")))
    root = here.start_rank(0, 2, *JOIN)
    wait_until((scratch / "root").exists, "rank 0 to listen")
    relay = here.start(sys.executable, Path(__file__).with_name("tools") / "version_relay.py",
                       "relay", "root", 50113)
    relay.expect("listening")
    stranger = here.start_rank(1, 2, *JOIN, f"root={scratch}/relay")
    text = refusal(stranger, "EPROTONOSUPPORT")
    assert f"runs wireup 5.1.13, and this process runs {ours}" in text
    assert relay.expect(r"answer (.*)\n")[1] == repr(b"wireup" + number.to_bytes(2, "little"))
    assert_joined([root, here.start_rank(1, 2, *JOIN)])


@pytest.mark.quick
def test_a_root_that_waits_in_vain_names_the_release_that_it_refused(here, scratch):
    ours = here.run(WIREUP, "--version").out.split()[1]
    root = here.start_rank(0, 2, *JOIN, "join_timeout=2")
    with socket.socket(socket.AF_UNIX) as caller:
        wait_until(lambda: caller.connect_ex(str(scratch / "root")) == 0, "rank 0 to listen")
        caller.sendall(b"wireup" + (50113).to_bytes(2, "little"))
        assert f"5.1.13 was refused, since this one runs {ours}" in refusal(root, "ETIMEDOUT")


def test_a_root_that_goes_on_without_a_rank_says_whom_it_refused(here, scratch):
    root = here.start_rank(0, 2, *JOIN, "join_timeout=2", "min_size=1", "key=ours")
    with socket.socket(socket.AF_UNIX) as caller:
        wait_until(lambda: caller.connect_ex(str(scratch / "root")) == 0, "rank 0 to listen")
        caller.sendall(b"wireup" + (50113).to_bytes(2, "little"))
        stranger = here.start_rank(1, 2, *JOIN, "join_timeout=1", "key=theirs")
        said = root.finish(None).err
    stranger.finish(None)
    assert "5.1.13 was refused" in said and "another key was refused" in said


@pytest.mark.parametrize("root", [ROOT, "./root"])
def test_a_local_job_listens_on_loopback_only(network, root):
    host = network.add_host(ipv6=True)
    for rank in host.start_ranks(2, *scenario("talk_when_told"),
                                 settings={"root": root, "ports": "7100-7103"}):
        rank.expect("joined")
    listeners = [line.split()[3] for line in host.run("ss", "-Hltn").out.splitlines()]
    assert listeners
    for listener in listeners:
        assert re.fullmatch(r"(127\.0\.0\.1|\[::1\]):710[0-3]", listener)
