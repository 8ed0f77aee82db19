"""What a process without the key cannot do to a job that the test has started, and where the key
never shows. docs/security.md makes these promises."""
import re
import sys
from pathlib import Path

import pytest
from harness import (WIREUP, finish_all, joined, places, refusal, scenario, unprivileged,
                     wait_until)

KEY = "open-sesame"
ROOT = "127.0.0.1:7000"
AT_ROOT = r", 7000\)"  # for the process without the key
KEYED = {"root": ROOT, "key": KEY, "log": "debug"}
JOIN = scenario("try_to_join")
NOBODY, ANOTHER = 65534, 65533
WRONG_KEY = "verdict=1 signed=False descriptors=0 beyond=0"
WELCOMED_IN_VAIN = "verdict=0 signed=True descriptors=0 beyond=0"

as_either_user = pytest.mark.parametrize("uid", [
    pytest.param(0, id="this-user"), pytest.param(ANOTHER, id="another", marks=pytest.mark.root)])


def keyless(uid, *arguments):
    """In a private network, this user is 0."""
    tool = Path(__file__).with_name("tools") / "keyless_process.py"
    return [sys.executable, "-B", tool, uid, *arguments]


def start_guards(network, command=scenario("guard_a_region"), **settings):
    ranks = network.start_ranks(2, *command, settings={**KEYED, **settings})
    for rank in ranks:
        rank.expect("ready")
    return ranks


def finish_unharmed(here, ranks):
    here.mark("go")
    finish_all(ranks)


@pytest.mark.root
@pytest.mark.unsanitized
def test_another_user_cannot_join_without_the_key(network, scratch):
    root = network.start_rank(0, 2, *JOIN, settings=KEYED)
    command = unprivileged(JOIN, scratch)
    for key in ("", "none", KEY[:-1]):
        refusal(network.start_rank(1, 2, *command, settings={**KEYED, "key": key}), "EACCES")
    ranks = finish_all([root, network.start_rank(1, 2, *command, settings=KEYED)])
    assert places("".join(rank.out for rank in ranks)) == joined(2)


@as_either_user
@pytest.mark.parametrize("launched", [False, True], ids=["by-hand", "wireup-run"])
def test_a_forged_handshake_does_not_join(here, network, launched, uid):
    late = ["sh", "-c", 'until [ -e go ] || [ $WIREUP_RANK = 0 ]; do sleep 0.01; done; exec "$@"',
            "-", *JOIN]
    ranks = ([network.launch(2, *late)] if launched
             else network.start_ranks(2, *late, settings=KEYED))
    server = r"wireup-\w+'" if launched else AT_ROOT
    answers = network.run(*keyless(uid, "forge", 1, server)).out.splitlines()
    assert set(answers) == {WRONG_KEY}
    finish_unharmed(here, ranks)
    assert places("".join(rank.out for rank in ranks)) == joined(2)


@as_either_user
def test_a_forged_handshake_does_not_pose_as_a_rank(here, network, uid):
    ranks = start_guards(network)
    answers = network.run(*keyless(uid, "forge", 4, "")).out.splitlines()
    assert set(answers) == {WRONG_KEY}
    finish_unharmed(here, ranks)


def test_a_false_root_is_told_nothing(network):
    impostor = network.start(*keyless(0, "welcome", 7000))
    impostor.expect("listening")
    rank = network.start_rank(1, 2, *JOIN, settings=KEYED)
    impostor.expect(r"(then came \d+ bytes\n){3}")
    assert set(re.findall(r"\d+", impostor.out)) == {"0"} and rank.out == ""


def record_handshakes(network, scratch, *command):
    """Starts rank 1. The function that it also returns gives the hello and proof of each dial."""
    rank = network.start_rank(1, 2, "strace", "-o", "trace", "-xx", "-s", 64, "-e", "trace=sendto",
                              *command, settings=KEYED, env={"ASAN_OPTIONS": "detect_leaks=0"})

    def dials():
        sent = re.findall(r'^sendto\((\d+), "(.*?)", .* = (?:57|16)$',
                          (scratch / "trace").read_text(), re.M)
        sent = [(fd, bytes.fromhex(text.replace("\\x", ""))) for fd, text in sent]
        return [hello + proof for (fd, hello), (same, proof) in zip(sent, sent[1:])
                if fd == same and hello.startswith(b"wireup") and len(proof) == 16]

    return rank, dials


def assert_replay_fails(network, scratch, recording, acceptor, listeners=""):
    (scratch / "recording").write_bytes(recording)
    answers = network.run(*keyless(0, "replay", "recording", listeners)).out.splitlines()
    assert WELCOMED_IN_VAIN in answers
    assert all(answer.endswith("descriptors=0 beyond=0") for answer in answers)
    assert "refused a connection in the handshake (status 9)" in acceptor.err


def test_a_replayed_handshake_does_not_join_a_later_job_with_the_same_key(network, scratch):
    rank, dials = record_handshakes(network, scratch, *JOIN)
    finish_all([network.start_rank(0, 2, *JOIN, settings=KEYED), rank])
    root = network.start_rank(0, 2, *JOIN, settings=KEYED)
    assert_replay_fails(network, scratch, dials()[0], root, AT_ROOT)
    finish_all([root, network.start_rank(1, 2, *JOIN, settings=KEYED)])


def test_a_replayed_handshake_does_not_pose_as_a_rank(here, network, scratch):
    first = network.start_rank(0, 2, *scenario("guard_a_region"), settings=KEYED)
    second, dials = record_handshakes(network, scratch, *scenario("guard_a_region", "connected"))
    second.expect("ready")
    assert_replay_fails(network, scratch, dials()[1], first)
    finish_unharmed(here, [first, second])


def test_the_key_of_a_region_is_of_no_use_in_another_job(here, network):
    ranks = start_guards(network)
    network.run_ranks(2, *scenario("open_a_foreign_region", "region-0"))
    finish_unharmed(here, ranks)


@pytest.mark.root
@pytest.mark.unsanitized
@pytest.mark.parametrize("uid, flags, shut_out", [
    (ANOTHER, [], True), (NOBODY, ["undumpable"], True), (NOBODY, [], False)],
    ids=["another-user", "same-user-undumpable", "same-user"])
def test_who_can_open_the_memory_of_a_rank(here, network, scratch, uid, flags, shut_out):
    ranks = start_guards(network, unprivileged(scenario("guard_a_region", "connected", *flags),
                                               scratch))
    opened = network.run(*keyless(uid, "peek", *(rank.pid for rank in ranks))).out
    assert opened == "" if shut_out else "environ" in opened and "wireup-region" in opened
    finish_unharmed(here, ranks)


WAYS_TO_GIVE_IT = {"set": (["--set", f"key={KEY}"], {}), "set=": ([f"--set=key={KEY}"], {}),
                   "x": (["-x", f"WIREUP_KEY={KEY}"], {}), "file": (["--set", "key_file=key"], {}),
                   "variable": ([], {"key": KEY})}


def command_lines(process):
    return [Path(f"/proc/{pid}/cmdline").read_bytes().decode() for pid in process.family()]


@pytest.mark.quick
@pytest.mark.parametrize("way", ["set", "set=", "x"])
def test_run_hands_the_key_on_and_hides_it(here, way):
    job = here.launch(2, "sh", "-c", 'echo "$WIREUP_KEY ${WIREUP_LAUNCHER##*,}"; exec sleep 60',
                      flags=[*WAYS_TO_GIVE_IT[way][0], "--set", "log=debug"])
    key, token = job.expect(r"(\S+) (\w+)\n.*\n").groups()
    lines = "".join(command_lines(job))
    assert key == KEY and "log=debug" in lines
    assert KEY not in lines and token not in lines + job.err


def test_the_ranks_of_a_test_have_the_key_but_not_on_their_command_lines(here):
    job = here.start(WIREUP, "perf", "lat", "-n", 2, "--set", f"key={KEY}", "--duration", 30)

    def ranks():
        found = [Path(f"/proc/{pid}/environ").read_bytes().split(b"\0") for pid in job.family()]
        return [variables for variables in found if b"WIREUP_SIZE=2" in variables]

    wait_until(lambda: len(ranks()) == 2, "both ranks to start")
    assert all(f"WIREUP_KEY={KEY}".encode() in variables for variables in ranks())
    assert KEY not in "".join(command_lines(job))


@pytest.mark.parametrize("way", ["set", "file", "variable"])
def test_no_log_or_report_has_the_key(here, scratch, way):
    flags, settings = WAYS_TO_GIVE_IT[way]
    (scratch / "key").write_text(KEY)
    files = ["--json=out.json", "--csv=out.csv", "--html=out.html"]
    runs = [here.run(WIREUP, *words, settings={**settings, "log": "debug"}, status=status)
            for words, status in [(["check", "-n", 2, *flags, *files], 0),
                                  (["check", *flags, "--set", "ports=x", "--json=-"], 2),
                                  (["check", *flags, "--wrong", "--json=-"], 2),
                                  (["info"], 0), (["info", "--json=-"], 0)]]
    assert "joined as rank" in runs[0].err
    texts = [run.out + run.err for run in runs] + [
        (scratch / file.partition("=")[2]).read_text() for file in files]
    assert all(texts) and not any(KEY in text for text in texts)
