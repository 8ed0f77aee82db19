"""wireup run: starting ranks, their output, signals, failures, and leaving nothing behind."""
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from command_tools import Terminal
from harness import WIREUP, example, wait_until
from harness.process import is_running, stat_fields

quick = pytest.mark.quick


def shell(here, size, script, flags=(), **options):
    return here.launch(size, "sh", "-c", script, flags=flags, **options)


def wait_for_lines(job, count):
    wait_until(lambda: job.out.count("\n") >= count, f"{count} lines")
    return job.out.splitlines()


@quick
def test_ranks_get_their_variables_and_none_of_an_outer_job(here):
    job = shell(here, 3, 'echo "$WIREUP_RANK $WIREUP_SIZE $WIREUP_LOG [$WIREUP_ROOT$WIREUP_BOOT]"',
                flags=["--set", "log=error"],
                settings={"root": "/stale", "boot": "tcp", "rank": 7, "size": 9}).finish()
    assert sorted(job.out.splitlines()) == [f"{rank} 3 error []" for rank in range(3)]


@quick
def test_arguments_arrive_unchanged(here):
    words = ["--json", "-n", "a b", "$x", "'", "", "--help"]
    job = here.launch(1, "printf", "<%s>", *words, flags=["--"]).finish()
    assert job.out == "".join(f"<{word}>" for word in words)


@quick
def test_ranks_can_join(here):
    assert here.launch(5, example("ring")).finish().out


@quick
def test_lines_stay_whole_and_in_order(here):
    script = ("import os\n"
              "text = ''.join(os.environ['WIREUP_RANK'] * 3000 + f' {i}\\n' for i in range(200))\n"
              "for at in range(0, len(text), 4096): os.write(1, text[at:at + 4096].encode())")
    job = here.launch(4, sys.executable, "-c", script, flags=["--label"])
    lines = job.finish().out.splitlines()
    assert len(lines) == 800
    for rank in "0123":
        assert [line for line in lines if line.startswith(f"[{rank}]")] == \
            [f"[{rank}] {rank * 3000} {i}" for i in range(200)]


@quick
def test_output_and_error_stay_apart_and_unfinished_lines_do_not_merge(here):
    job = shell(here, 2, "printf out; echo err >&2").finish()
    assert (job.out, job.err) == ("out\nout", "err\nerr\n")


@quick
def test_a_prompt_shows_and_input_goes_to_rank_0_alone(here):
    job = shell(here, 3, 'if [ $WIREUP_RANK = 0 ]; then printf "name? "; fi; read x;'
                         ' echo "$WIREUP_RANK read <$x>"')
    job.expect(r"name\? ")
    job.tell("ada")
    job.finish()
    assert all(text in job.out for text in ("0 read <ada>", "1 read <>", "2 read <>"))


@quick
def test_a_slow_reader_loses_nothing(here):
    job = here.run("sh", "-c", f"{WIREUP} run -n 4 seq 100000 | (sleep 0.3; sort -n | uniq -c)")
    assert job.out.split() == [word for i in range(1, 100001) for word in ("4", str(i))]


@quick
def test_a_closed_pipe_ends_the_job_quietly(here):
    job = here.run("sh", "-c", f"{WIREUP} run -n 2 yes | head -1")
    assert (job.out, job.err) == ("y\n", "")


@quick
def test_a_full_disk_is_an_error(here):
    with open("/dev/full", "w") as full:
        assert "No space left" in here.launch(2, "echo", "x", stdout=full).finish(3).err


@quick
@pytest.mark.parametrize("end, status, words", [("exit 7", 7, "exited with status 7"),
                                                ("exit 128", 128, "exited with status 128"),
                                                ("kill -KILL $$", 137, "was killed by signal 9")])
def test_a_failed_rank_stops_the_rest_and_gives_the_status(here, end, status, words):
    job = shell(here, 4, f"if [ $WIREUP_RANK = 2 ]; then echo last words >&2; {end}; fi; sleep 999")
    job.finish(status)
    said = job.err.splitlines()
    assert said[0] == "last words" and f"rank 2 {words}" in said[1]
    assert job.err.count("wireup:") == 1
    assert not job.family()


@quick
def test_a_rank_that_ignores_sigterm_is_killed(here):
    job = shell(here, 2, "trap '' TERM; echo up; if [ $WIREUP_RANK = 0 ]; then read x; exit 5; fi;"
                         " sleep 999", flags=["--grace", "100ms"])
    wait_for_lines(job, 2)
    job.tell()
    assert not job.finish(5).family()


@quick
def test_keep_going_lets_the_others_finish(here):
    job = shell(here, 2, "if [ $WIREUP_RANK = 1 ]; then exit 4; fi; read x; echo finished",
                flags=["--keep-going"])
    wait_until(lambda: "rank 1 exited with status 4" in job.err, "the failure")
    job.tell()
    assert job.finish(4).out == "finished\n"


@quick
def test_a_rank_that_ends_without_joining_fails_the_join_at_once(here):
    job = shell(here, 3, f"[ $WIREUP_RANK = 1 ] || exec {example('ring')}",
                settings={"join_timeout": 999}).finish(None)
    assert job.status != 0 and "rank 1" in job.err


@quick
@pytest.mark.parametrize("name, words", [
    ("absent", "No such file"), ("./data", "Permission denied"), ("./my-program", "interpreter"),
    ("my-program", "write ./")])
def test_a_program_that_cannot_run_is_reported_once(here, scratch, name, words):
    (scratch / "data").touch()
    (scratch / "my-program").write_text("#!/no/such/shell\n")
    (scratch / "my-program").chmod(0o755)
    [line] = here.launch(8, name, env={"PATH": "/usr/bin:/bin"}).finish(3).err.splitlines()
    assert name in line and words in line


@quick
@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "USR1"])
def test_signals_reach_the_program_behind_a_wrapper(here, scratch, name):
    (scratch / "program.py").write_text(
        "import signal\n"
        f"signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}])\n"
        "print('up', flush=True)\n"
        f"print(signal.sigwait([signal.SIG{name}]).name)\n")
    job = shell(here, 2, f"trap : {name}; {sys.executable} program.py; exit 0",
                flags=["--grace", "50"], preexec_fn=lambda: signal.signal(1, signal.SIG_DFL))
    wait_for_lines(job, 2)
    job.signal(signal.Signals[f"SIG{name}"])
    assert job.finish().out.count(f"SIG{name}") == 2


@quick
@pytest.mark.parametrize("victim", ["outer", "inner"])
def test_sigkill_to_the_launcher_leaves_no_process(here, victim):
    job = shell(here, 3, "setsid sh -c 'sleep 100 & echo $PPID $$ $!; wait' & wait")
    pids = [int(word) for line in wait_for_lines(job, 3) for word in line.split()]
    inner = int(stat_fields(pids[0])[1])
    assert all(map(is_running, pids)) and inner != job.pid
    os.kill(job.pid if victim == "outer" else inner, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, [*pids, inner, job.pid])), "all to end")


@quick
@pytest.mark.parametrize("number, status", [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_stalled_reader_does_not_keep_the_job_alive(here, number, status):
    job = here.launch(2, "yes", flags=["--grace", "100ms"], stdout=subprocess.PIPE)
    with job.popen.stdout as pipe:
        assert pipe.read(2) == b"y\n"
        job.signal(number)
        job.finish(status)
        wait_until(lambda: not job.family(), "all to end")


@quick
def test_what_ranks_leave_running_is_ended(here):
    job = shell(here, 2, "setsid sleep 100 & echo $!").finish()
    assert [is_running(pid) for pid in job.out.split()] == [False, False]


def test_ranks_that_are_pid_1_are_stopped(here, namespaces):
    job = here.launch(3, "unshare", "-Urpf", "sh", "-c",
                      "echo $$; if [ $WIREUP_RANK = 0 ]; then read x; exit 6; fi; sleep 999",
                      flags=["--grace", "100ms"])
    assert wait_for_lines(job, 3) == ["1"] * 3
    job.tell()
    assert not job.finish(6).family()


@pytest.mark.unsanitized
@pytest.mark.parametrize("wrapper", ["unshare -Urpf", "valgrind -q --error-exitcode=9",
                                     "gdb -q -nx -batch -return-child-result -ex run --args"])
def test_ranks_join_through_wrappers(here, namespaces, wrapper):
    if not shutil.which(wrapper.split()[0]):
        pytest.skip(f"needs {wrapper.split()[0]}")
    plain = here.launch(2, example("ring")).finish().out.splitlines()
    wrapped = here.launch(2, *wrapper.split(), example("ring")).finish().out.splitlines()
    assert plain and set(plain) <= set(wrapped)


def test_gdb_can_be_used_on_a_terminal(here):
    if not shutil.which("gdb"):
        pytest.skip("needs gdb")
    script = "[ $WIREUP_RANK = 1 ] || exec gdb -q -nx --args sh -c 'echo go$((1+1)); read x'"
    with Terminal(here, WIREUP, "run", "-n", 2, "sh", "-c", script, env={"TERM": "dumb"}) as tty:
        tty.expect("(gdb) ")
        tty.type("run\n")
        tty.expect("go2")
        tty.type("\x03")
        tty.expect("received signal SIGINT")
        tty.expect("(gdb) ", 2)
        tty.type("print 6*7\n")
        tty.expect("= 42")
        tty.type("set confirm off\nquit\n")
        tty.finish()


@quick
def test_on_a_terminal_lines_show_unflushed_and_ctrl_c_twice_kills(here):
    script = ("import signal\n"
              "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
              "print('ready')\n"
              "while signal.sigwait([signal.SIGINT]): print('caught')")
    with Terminal(here, WIREUP, "run", "-n", 2, sys.executable, "-c", script,
                  env={"PYTHONUNBUFFERED": ""}) as tty:
        tty.expect("ready", 2)
        tty.type("\x03")
        tty.expect("caught", 2)
        assert tty.process.status is None
        wait_until(lambda: tty.type("\x03") or tty.process.status is not None, "the end")
        tty.finish(130)


@quick
def test_binding(here):
    def cpus(size, how, within=None):
        job = here.launch(size, sys.executable, "-c", "import os; print(*os.sched_getaffinity(0))",
                          flags=["--bind", how],
                          preexec_fn=lambda: os.sched_setaffinity(0, within or two))
        return [set(map(int, line.split())) for line in job.finish().out.splitlines()]

    two = set(sorted(os.sched_getaffinity(0))[:2])
    if len(two) < 2:
        pytest.skip("needs two CPUs")
    assert sorted(map(list, cpus(2, "auto"))) == [[cpu] for cpu in sorted(two)]
    assert cpus(1, "auto") == [two]
    assert cpus(2, "none") == [two] * 2
    assert cpus(3, "auto") == [two] * 3
    assert [len(each) for each in cpus(3, "core")] == [1] * 3
    assert cpus(2, "core", {max(two)}) == [{max(two)}] * 2


@pytest.mark.unsanitized
def test_4096_ranks_start_under_the_usual_soft_limit_and_keep_it(here):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < 13000 or int(Path("/proc/sys/kernel/threads-max").read_text()) < 10000:
        pytest.skip("needs a hard limit of 13,000 descriptors, and room for 4,096 processes")
    job = shell(here, 4096, "echo $WIREUP_RANK $(ulimit -Sn); exec sleep 999",
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard)))
    for count in range(512, 4096, 512):  # a busy machine may take minutes for them all
        wait_for_lines(job, count)
    assert set(wait_for_lines(job, 4096)) == {f"{rank} 1024" for rank in range(4096)}
    job.signal(signal.SIGTERM)
    assert not job.finish(143).family()


@quick
def test_a_low_hard_limit_is_named_before_any_rank_starts(here):
    job = here.launch(100, "echo", "started",
                      preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    job.finish(3)
    assert not job.out and all(word in job.err for word in ("100 ranks", "128", "364", "ulimit"))
