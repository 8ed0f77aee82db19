"""The wireup command's help, bad usage, saved files, colour, and `info`."""
import csv
import os
import re
import resource
import subprocess
import sys

import pytest
from command_tools import Terminal, blame, parse, report_of
from harness import SOURCE, WIREUP, finish_all

quick = pytest.mark.quick
COMMANDS = ["run", "check", "perf lat", "perf bw", "info"]
UNDER_SECCOMP = r"""
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
                                   BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL, 0, 1),
                                   BPF_STMT(BPF_RET | BPF_K, ACTION),
                                   BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, filter}) ||
           execv(argv[1], argv + 1);
}
"""


@quick
def test_version_and_overview(here):
    assert re.fullmatch(r"wireup \d+\.\d+\.\d+\n", here.run(WIREUP, "--version").out)
    overview = here.run(WIREUP, "--help").out
    assert all(word in overview for word in [*COMMANDS, "Examples", "peer_timeout", "run_dir"])
    assert here.run(WIREUP, status=2).out == overview


@quick
@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_docs_have_its_options(here, command):
    text = here.run(WIREUP, *command.split(), "--help").out
    options = re.findall(r"^  (-\S+)", text, re.M)
    docs = (SOURCE / "docs/command.md").read_text()
    assert f"\n  wireup {command}" in text.partition("Examples:")[2]
    assert options and [option for option in options if f"`{option}" not in docs] == []


@quick
@pytest.mark.parametrize("line, named", [
    ("frob", "frob check"), ("perf", "lat bw"), ("perf frob", "frob lat bw"),
    ("check --frob", "--frob --listen"), ("check stray", "stray"), ("info -n 2", "-n"),
    ("check -n 0", "-n 1"), ("check -n 4x", "4x"), ("check -n 99999999999999999999", "-n"),
    ("perf lat -n 1", "-n 2"), ("perf lat -s 8X", "8X 64K"), ("perf lat -s -1", "-s"),
    ("perf lat -s 8,", "-s"), ("perf lat -s 1M:8", "1M:8"), ("perf lat -s 0.5", "0.5"),
    ("perf lat -s 99999999T", "-s"), ("perf lat -s 1:1T,1:1T", "-s"), ("perf lat -s 0x10", "-s"),
    ("perf bw --count 0", "--count"), ("perf bw --duration inf", "--duration 500ms"),
    ("perf bw --op frob", "frob send write read"), ("perf bw --verify=no", "--verify"),
    ("perf bw --min-bandwidth 1Gb", "1Gb Mbit"), ("perf bw --max-latency 1", "--min-bandwidth"),
    ("check --bind frob", "frob auto core none"), ("check --transport frob", "frob shm tcp"),
    ("check --set frob=1", "frob peer_timeout"), ("check --set log", "NAME=VALUE"),
    ("check --set log=frob", "log frob debug"), ("check --set min_size=3", "min_size"),
    ("check --join 127.0.0.1:0", "--join PORT"), ("check --listen /x/y --join /x/y", "both"),
    ("perf bw --verif", "--verif --verify"), ("check -hosts a", "-hosts --hosts"),
    ("check -frob", "-frob"), ("check -\u00e9", "--hosts"), ("check --help=no", "--help"),
    ("check --csv -", "--csv"), ("check --csv /no/such/dir/x", "/no/such/dir/x")])
def test_bad_usage_is_named_with_its_choices_also_in_json(here, line, named):
    job = here.run(WIREUP, *line.split(), "--json", "-", status=2)
    report = parse(job.out)
    assert blame(report) == [("usage", [])] and not report["ok"] and not report["complete"]
    assert job.err == f"wireup: {report['findings'][0]['text']}\n"
    assert all(word in job.err for word in named.split())


@quick
@pytest.mark.parametrize("words, settings, named", [
    ("--frob", {}, "--frob"), ("--set connect=frob", {}, "lazy"), ("--set rank=1", {}, "rank"),
    ("", {"transports": "frob"}, "WIREUP_TRANSPORTS"), ("--grace soon", {}, "soon")])
def test_run_starts_nothing_on_bad_usage(here, words, settings, named):
    job = here.run(WIREUP, "run", *words.split(), "echo", "started", settings=settings, status=2)
    assert not job.out and named in job.err


@quick
@pytest.mark.parametrize("line, named", [("run -n 2", "program"), ("check -n", "needs a value"),
                                         ("check --json --verify", "file name")])
def test_something_missing_is_named(here, line, named):
    assert named in here.run(WIREUP, *line.split(), status=2).err


@quick
def test_under_a_launcher_bad_usage_is_reported_once(here):
    job = here.launch(4, WIREUP, "check", "-n", 3, "--json", "-").finish(2)
    assert blame(parse(job.out)) == [("usage", [])] and job.err.count("-n is 3") == 1


@quick
@pytest.mark.parametrize("words", ["-n 3 --grace 1", "-n3 --grace=1", "-n=3", "-n 1 -n 3 --"])
def test_the_forms_of_an_option_and_where_options_end(here, words):
    job = here.run(WIREUP, "run", *words.split(), "echo", "--label", "--", "-n", 1)
    assert job.out == "--label -- -n 1\n" * 3


@quick
def test_a_file_may_come_before_options_or_after_their_end(here, scratch):
    here.run(WIREUP, "info", "--json", "./-saved")
    before = here.run(WIREUP, "report", "./-saved", "--json", "-", env={"POSIXLY_CORRECT": 1}).out
    assert parse(before) == parse(here.run(WIREUP, "report", "--json", "-", "--", "-saved").out)


@quick
def test_size_forms(here):
    report = report_of(here, "check", "-s0:2,1k,2KB,3kib,1.5M")
    assert report["sizes"] == [8, 0, 1, 2, 1024, 2048, 3072, 1536 * 1024]


@quick
@pytest.mark.parametrize("path", ["no/such/dir.json", "."])
def test_an_unwritable_path_is_refused_before_the_test(here, path):
    job = here.run(WIREUP, "perf", "lat", "--duration", "1h", "--json", path, status=2)
    assert job.err.count("\n") == 1 and f"cannot write {path}" in job.err


@quick
def test_saving_replaces_a_file_through_its_link_and_keeps_its_mode(here, scratch):
    (scratch / "old").write_text("old")
    (scratch / "old").chmod(0o640)
    (scratch / "link").symlink_to("old")
    with open(scratch / "old") as reader:
        out = here.run(WIREUP, "perf", "bw", "-s", "8,9", "--count", 5, "--json", "link",
                       "--csv", "rows").out
        assert reader.read() == "old"
    results = parse((scratch / "old").read_text())["results"]
    rows = list(csv.DictReader((scratch / "rows").read_text().splitlines()))
    assert [float(row["bytes_per_s"]) for row in rows] == \
        pytest.approx([result["bytes_per_s"] for result in results])
    assert "MB/s" in out and (scratch / "old").stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir(scratch)) == ["link", "old", "rows"]


@quick
def test_a_failed_save_leaves_the_old_file(here, scratch):
    (scratch / "old").write_text("old")
    job = here.run("sh", "-c", f"(trap '' XFSZ; ulimit -f 0; {WIREUP} info --json old;"
                               " echo status $?) 2>&1 | cat")
    assert "cannot save old" in job.out and "status 3" in job.out
    assert os.listdir(scratch) == ["old"] and (scratch / "old").read_text() == "old"


@pytest.mark.parametrize("command", ["check", "perf lat -s 8 --count 5"])
def test_a_hostile_host_name_stays_text(here, scratch, namespaces, command):
    script = ("import os, socket, sys\n"
              r"""socket.sethostname(b'=a,"b"<i>\x1b[2J\n\xff\xc2\x9b%s')""" "\n"
              "os.execv(sys.argv[1], sys.argv[1:])")
    ranks = here.start_ranks(2, "unshare", "-Uru", sys.executable, "-c", script, WIREUP,
                             *command.split(), "--json", "out.json", "--csv", "out.csv")
    out = finish_all(ranks)[0].out
    assert '=a,"b"<i>' in out and not re.search("[\x1b\x9b\ufffd]", out)
    assert parse((scratch / "out.json").read_text())["ranks"][1]["host"].startswith('=a,"b"<i>')
    rows = list(csv.DictReader((scratch / "out.csv").read_text().splitlines()))
    assert rows and all(re.fullmatch(r"""'=a,"b"<i>[ -~]*%s""", row["to_host"]) for row in rows)


@quick
def test_colour_and_progress_are_for_terminals(here):
    def on_terminal(**env):
        with Terminal(here, WIREUP, "perf", "lat", "-s", 8, "--duration", 0.3, env=env) as tty:
            return tty.finish()

    coloured, plain = on_terminal(), on_terminal(NO_COLOR=1)
    assert "\x1b[32m" in coloured and "measuring" in coloured
    assert not re.search(r"\x1b\[[\d;]*m", plain) and "measuring" in plain
    piped = here.run(WIREUP, "perf", "lat", "-s", 8, "--duration", 0.3)
    assert "\x1b" not in piped.out and not piped.err


@quick
def test_info_gives_limits_and_namespaces(here):
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))

    report = report_of(here, "info", preexec_fn=lower)
    [host] = report["results"]
    assert (host["limits"]["descriptors"], host["limits"]["descriptors_hard"]) == (100, 200)
    assert ("limit", []) in blame(report) and host["shared_memory"]["memfd"]
    assert host["namespaces"] == {kind: os.stat(f"/proc/self/ns/{kind}").st_ino
                                  for kind in ("user", "pid", "net")}
    assert "ulimit -n" in here.run(WIREUP, "info", preexec_fn=lower).out


def test_info_gives_interfaces_and_advice(network):
    assert ("network", []) in blame(report_of(network, "info"))
    host = network.add_host(ipv6=True)
    host.configure("ip link set eth0 mtu 1400")
    report = parse(host.run("unshare", "-Ur", WIREUP, "info", "--json", "-").out)
    [eth0] = [each for each in report["results"][0]["interfaces"] if each["name"] == "eth0"]
    assert eth0["up"] and eth0["mtu"] == 1400
    assert eth0["addresses"] == [f"{host.address}/24", f"{host.address6}/64"]
    assert ("namespace", []) in blame(report) and ("network", []) not in blame(report)


@quick
@pytest.mark.parametrize("action", ["SECCOMP_RET_ERRNO|1", "SECCOMP_RET_KILL"])
@pytest.mark.parametrize("call, fact", [("process_vm_readv", "cma"), ("memfd_create", "memfd")])
def test_info_finds_what_seccomp_refuses(here, scratch, call, fact, action):
    subprocess.run(["cc", f"-DCALL=SYS_{call}", f"-DACTION={action}", "-xc", "-",
                    "-o", scratch / "confine"], input=UNDER_SECCOMP, text=True, check=True)
    report = parse(here.run(scratch / "confine", WIREUP, "info", "--json", "-").out)
    facts = report["results"][0]["shared_memory"]
    [finding] = [each for each in report["findings"] if each["kind"] == fact]
    assert facts["seccomp"] and not facts[fact] and call in finding["text"] and finding["advice"]
