"""A command that measured nothing replaces no saved result, and no output replaces an input."""
import os
import shutil
import signal

import pytest
from command_tools import blame, parse
from harness import SOURCE, WIREUP, wait_until
from harness.ssh import rsh_to_here

pytestmark = pytest.mark.quick
RESULT = SOURCE / "tests/system/samples/matrix.json"
FLAGS = "--json", "--csv", "--html"
SAVE_ALL = "--json", "old.json", "--csv", "old.csv", "--html", "old.html"


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture
def saved(here, scratch):
    """Saves a result in each form, and returns a function that tells whether all are intact."""
    here.run(WIREUP, "report", RESULT, *SAVE_ALL, status=1)
    before = contents(scratch)
    return lambda: before.items() <= contents(scratch).items()


@pytest.mark.parametrize("line, status", [
    ("report", 2), ("report missing.json", 2), ("reprot", 2), ("info --frob", 2), ("perf", 2),
    ("perf matrix --min-bandwith 1Gbit", 2), ("perf lat -n 1", 2), ("check --set log=frob", 2),
    ("perf mcast --standalone send -n 2", 2), ("check --hostfile missing", 2),
    ("perf bw --hosts a,b --rsh false", 3), ("check --hosts a,b --rsh false", 3),
    ("check -n 1", 0), ("check --join {}/root --set join_timeout=0.1", 3),
    ("perf lat --listen {}/root --set join_timeout=0.1", 3),
    ("perf matrix --listen {}/root --set join_timeout=0.1", 1)])
def test_a_command_that_measured_nothing_replaces_no_result(here, scratch, saved, line, status):
    job = here.run(WIREUP, *line.format(scratch).split(), *SAVE_ALL, status=status)
    assert saved() and "old.json is left as it was" in job.err


def test_nor_does_an_interrupted_join(here, scratch, saved):
    job = here.start(WIREUP, "perf", "bw", "--listen", scratch / "root", *SAVE_ALL)
    wait_until((scratch / "root").exists, "the socket")
    job.signal(signal.SIGTERM)
    job.finish(3)
    assert saved()


def test_nor_does_the_report_of_a_failure(here, saved):
    here.run(WIREUP, "frob", "--json", "failure.json", status=2)
    here.run(WIREUP, "report", "failure.json", "--json", "old.json", "--html", "old.html", status=1)
    assert saved()


def test_a_fault_that_was_measured_replaces_a_result(network, scratch, saved):
    network.run(WIREUP, "perf", "lat", "-s", 8, "--count", 5, "--max-latency", "0.001us",
                *SAVE_ALL, status=1)
    assert parse((scratch / "old.json").read_text())["command"] == "perf lat"

    # What comes from another host is parsed again, here with one host absent.
    (scratch / "all_but_c").write_text(f'test $1 != c && exec {rsh_to_here(scratch)} "$@"')
    network.run(WIREUP, "check", "--hosts", "a:2,c", "--rsh", "sh all_but_c", *SAVE_ALL, status=1)
    assert blame(parse((scratch / "old.json").read_text())) == [("absent", [2])]


def test_a_failure_is_saved_where_nothing_is_lost(here, scratch):
    def cause(*words, status):
        here.run(WIREUP, *words, "--set", "join_timeout=0.1", "--json", "out", status=status)
        return blame(parse((scratch / "out").read_text()))

    (scratch / "out").touch()
    assert cause("check", "--frob", status=2) == [("usage", [])]
    assert cause("check", "--join", scratch / "root", status=3) == [("error", [])]
    assert cause("check", "--listen", scratch / "root", status=1) == [("absent", [1])]
    assert cause("check", "--frob", status=2) == [("absent", [1])]


def test_a_misplaced_file_of_any_kind_is_kept(here, scratch):
    (scratch / "hosts").write_text("a\nb\n")
    here.run(WIREUP, "check", "--hostfile", "--json", "hosts", status=2)
    here.run(WIREUP, "check", "--json", "hosts", "--hostfile", status=2)
    assert (scratch / "hosts").read_text() == "a\nb\n"


@pytest.mark.parametrize("line, env", [
    ("report input", {}), ("report -", {}), ("report /dev/stdin", {}),
    (f"report {RESULT} --baseline input", {}), (f"report {RESULT} --baseline -", {}),
    ("check --hostfile input --hostfile hosts --rsh false", {}),
    ("check --hosts a --rsh ./input", {}), ("perf lat --set key_file=input", {}),
    ("check", {"WIREUP_KEY_FILE": "input"}), ("check -x WIREUP_KEY_FILE=input", {})])
def test_no_output_replaces_an_input_by_any_name(here, scratch, line, env):
    if line.startswith("report"):
        shutil.copyfile(RESULT, scratch / "input")
    else:
        (scratch / "input").write_text("a\n")
    (scratch / "hosts").write_text("b\n")
    (scratch / "soft").symlink_to("input")
    (scratch / "directory").symlink_to(".")
    os.link(scratch / "input", scratch / "hard")
    before = contents(scratch)
    names = "input", scratch / "input", "soft", "hard", "directory/./input", "/dev/fd/0"
    for flag, name in zip(FLAGS * 2, names):
        with open(scratch / "input") as stdin:
            job = here.run(WIREUP, *line.split(), flag, name, env=env, stdin=stdin, status=2)
        assert f"{flag} would overwrite {name}" in job.err and contents(scratch) == before


@pytest.mark.parametrize("line", ["check --json", "info --html", "ib_send_bw --out_json_file"])
def test_no_output_replaces_the_default_key(here, scratch, line):
    if line.startswith("ib_") and not WIREUP.with_name("wireup-perftest").exists():
        pytest.skip("built without rdma-core")
    (scratch / "wireup").mkdir()
    (scratch / "wireup/key").write_text("secret")
    job = here.run(WIREUP, *line.split(), "wireup/key", env={"XDG_CONFIG_HOME": scratch}, status=2)
    assert "holds the key" in job.err and (scratch / "wireup/key").read_text() == "secret"
