"""Starts processes, reads their output under a time limit, and leaves none behind."""
import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from .build import WIREUP

LIMIT = float(os.environ.get("HANG_SECONDS", 60))  # only a hang comes near it
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|runtime error:")


def wait_until(condition, what, limit=LIMIT):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + limit
    pause = 0.001
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {limit} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)
    return value


def free_port():
    """A loopback port that is free now. It can be taken meanwhile: prefer a private network."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stat_fields(pid):
    """/proc/PID/stat from the state on, or None if the process is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None


def is_running(pid):
    stat = stat_fields(pid)
    return bool(stat) and stat[0] != "Z"


def is_asleep(pid):
    return stat_fields(pid)[0] == "S"


def is_stopped(pid):
    return stat_fields(pid)[0] == "T"


def members(sessions):
    """The pids of the live processes in these sessions."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) in sessions and is_running(pid):
                found.append(pid)
    return found


class Process:
    """A command in a session of its own. `out` and `err` are its output so far."""

    def __init__(self, spawn, command, env, cwd, **options):
        self.command = [str(word) for word in command]
        self._out, self._err = (tempfile.TemporaryFile("a+b") for _ in range(2))
        options = {"stdin": subprocess.PIPE, "stdout": self._out, "stderr": self._err, **options}
        self.popen = spawn(self.command, env=env, cwd=cwd, **options)
        self.pid = self.popen.pid

    @staticmethod
    def _read(file):
        return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode(errors="replace")

    @property
    def out(self):
        return self._read(self._out)

    @property
    def err(self):
        return self._read(self._err)

    @property
    def status(self):
        """The exit status, minus the signal if killed, or None while it runs."""
        return self.popen.poll()

    def __repr__(self):
        return (f"$ {shlex.join(self.command)}\n[status {self.status}]\n"
                f"{self.out[-4000:]}{self.err[-4000:]}")

    def signal(self, number):
        self.popen.send_signal(number)

    def tell(self, line=""):
        """Writes a line to its standard input."""
        self.popen.stdin.write(f"{line}\n".encode())
        self.popen.stdin.flush()

    def expect(self, pattern, limit=LIMIT):
        """Waits for a regular expression on its standard output, and returns the match."""
        def search():
            return re.search(pattern, self.out, re.M)

        wait_until(lambda: search() or self.status is not None, repr(pattern), limit)
        assert search(), f"ended without printing {pattern!r}:\n{self}"
        return search()

    def finish(self, status=0, limit=LIMIT):
        """Waits for it to end with `status`, or with any if that is None. Returns self."""
        finish_all([self], status, limit)
        return self

    def family(self):
        """The pids of the live processes in its session, itself included."""
        return members({self.pid})

    def close(self):
        self.popen.wait()
        if self.popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.popen.stdin.close()
        self._out.close()
        self._err.close()


def finish_all(processes, status=0, limit=LIMIT):
    """As Process.finish, but fails as soon as any one does. Returns the processes."""
    def wrong():
        return [p for p in processes if status is not None and p.status not in (None, status)]

    wait_until(lambda: wrong() or all(p.status is not None for p in processes),
               f"{processes[0].command} to end", limit)
    if wrong():
        raise AssertionError(f"expected status {status}:\n{wrong()[0]}")
    for process in processes:
        if SANITIZER_REPORT.search(process.err):
            raise AssertionError(f"a sanitizer reported:\n{process}")
    return processes


class Place:
    """Somewhere to run commands: this host, a private network, or a test host."""

    def __init__(self, processes, prefix=(), env=None):
        self.processes = processes
        self.prefix = list(prefix)
        self.env = env or {}

    def spawn(self, command, **options):
        return subprocess.Popen(command, start_new_session=True, **options)

    def start(self, *command, env=None, settings=None, **options):
        """`env` adds variables, `settings` adds WIREUP_* ones, and `options` go to Popen."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith("WIREUP_")}
        variables.update({f"WIREUP_{k.upper()}": str(v) for k, v in (settings or {}).items()})
        variables.update({k: str(v) for k, v in {**self.env, **(env or {})}.items()})
        process = Process(self.spawn, [*self.prefix, *command], variables,
                          options.pop("cwd", self.processes.directory), **options)
        self.processes.started.append(process)
        return process

    def run(self, *command, status=0, limit=LIMIT, **options):
        """Runs a command to its end, with nothing on its standard input."""
        options.setdefault("stdin", subprocess.DEVNULL)
        return self.start(*command, **options).finish(status, limit)

    def launch(self, size, *command, flags=(), **options):
        """Starts `size` ranks with `wireup run`."""
        return self.start(WIREUP, "run", "-n", size, *flags, *command, **options)

    def start_rank(self, rank, size, *command, settings=None, **options):
        """Starts one rank by hand. The default root is a socket in the test's directory."""
        by_hand = {"rank": rank, "size": size, "root": self.processes.directory / "root"}
        return self.start(*command, settings={**by_hand, **(settings or {})}, **options)

    def start_ranks(self, size, *command, **options):
        return [self.start_rank(rank, size, *command, **options) for rank in range(size)]

    def run_ranks(self, size, *command, **options):
        return finish_all(self.start_ranks(size, *command, **options))


class Processes(Place):
    """This host. Owns every process of one test, wherever it was started."""

    def __init__(self, directory):
        super().__init__(self)
        self.directory = directory
        self.started = []

    def mark(self, name):
        """Releases the ranks that wait for this mark."""
        (self.directory / name).touch()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        # pytest shows this only for a test that failed.
        for process in self.started:
            if process.status != 0 or process.out or process.err:
                print(process)
        self.end_all()
        for process in self.started:
            process.close()

    def end_all(self):
        while left := members({process.pid for process in self.started}):
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
