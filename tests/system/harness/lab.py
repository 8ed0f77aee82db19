"""Hosts with software RDMA devices: virtual machines that boot once and serve many tests."""
import contextlib
import marshal
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from .build import BUILD, SOURCE
from .cluster import installed
from .network import Configurable
from .process import LIMIT, Processes, finish_all, wait_until
from .ranks import NOBODY

RDMA_LAB = SOURCE / "tests/lab/rdma-lab"
BOOT_LIMIT = 5 * LIMIT
HOST_LOST = 125  # the status of a process whose machine has stopped


def ordinary_user(memlock=8 << 20):
    """A wrapper for a command on a lab host. `memlock` is in bytes."""
    return ["prlimit", f"--memlock={memlock}", *NOBODY]


class Remote:
    """A process on a lab host, with as much of Popen as Process needs. It is its own `stdin`."""

    def __init__(self, agent, command, env, cwd, stdin, stdout, stderr):
        self.agent, self.stdin, self.files = agent, self, {"out": stdout, "err": stderr}
        self.number = len(agent.remotes)
        self.pid = self.returncode = None
        agent.remotes.append(self)
        agent.send("start", self.number, command, env, str(cwd))
        if stdin == subprocess.DEVNULL:
            self.close()
        wait_until(lambda: self.pid or self.poll() is not None, f"{command} to start")

    def poll(self):
        return HOST_LOST if self.returncode is None and self.agent.lost else self.returncode

    def wait(self):
        """The sweep has ended it."""

    def flush(self):
        """Nothing is buffered."""

    def send(self, verb, *arguments):
        if self.poll() is None:
            self.agent.send(verb, self.number, *arguments)

    def send_signal(self, number):
        self.send("signal", int(number))

    def write(self, data):
        self.send("write", data)

    def close(self):
        self.send("close_input")


class Agent:
    """Our end of the channel to tests/lab/agent.py on one machine."""

    def __init__(self, connection):
        self.connection = connection
        self.remotes = []
        self.env = self.sound = None
        self.lost = False
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def send(self, *message):
        body = marshal.dumps(message)
        with contextlib.suppress(OSError):  # the reader notices too
            self.connection.sendall(len(body).to_bytes(4, "little") + body)

    def read(self):
        with self.connection, self.connection.makefile("rb") as stream:
            with contextlib.suppress(OSError, EOFError):
                while length := stream.read(4):
                    self.note(*marshal.loads(stream.read(int.from_bytes(length, "little"))))
        self.lost = True

    def note(self, verb, number, value):
        if verb == "ready":
            self.env = value
        elif verb == "swept":
            self.remotes.clear()
            self.sound = value
        elif verb == "started":
            self.remotes[number].pid = value
        elif verb == "ended":
            self.remotes[number].returncode = value
        else:
            os.write(self.remotes[number].files[verb].fileno(), value)


class Machines:
    """One run of rdma-lab. Of `directory`, the machines share `work`."""

    def __init__(self, driver, count):
        self.driver, self.count = driver, count
        self.popen = self.directory = None
        self.agents = []
        self.unbootable = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.halt()

    def boot(self):
        if self.popen and not self.has_lost_a_host():
            return
        self.halt()
        installed("qemu-system-x86_64")
        if self.unbootable:
            pytest.fail(f"the {self.driver} lab did not boot for an earlier test")
        self.unbootable = True
        subprocess.run([RDMA_LAB, "-p", "-d", self.driver], check=True, timeout=15 * LIMIT)
        try:
            self.start()
        except BaseException:
            self.halt()
            raise
        self.unbootable = False

    def start(self):
        self.directory = Path(tempfile.mkdtemp(prefix="wu-lab-", dir="/tmp"))
        (self.directory / "work").mkdir()
        with contextlib.ExitStack() as stack:
            listeners = [stack.enter_context(socket.create_server(
                str(self.directory / f"h{n}"), family=socket.AF_UNIX)) for n in range(self.count)]
            # An ordinary user must reach the programs. The change stays in the machine.
            script = f'chmod a+x "$@"; exec {sys.executable} -IS "$0"'
            self.popen = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM",  # in case the tests are killed
                 RDMA_LAB, "-d", self.driver, "-n", str(self.count), "-t", "14400", "-s",
                 self.directory, "sh", "-c", script, RDMA_LAB.with_name("agent.py"),
                 BUILD, *BUILD.parents, self.directory],
                cwd=self.directory / "work", env={**os.environ, "TMPDIR": str(self.directory)},
                stdin=subprocess.DEVNULL, stdout=stack.enter_context(self.log.open("w")),
                stderr=subprocess.STDOUT, start_new_session=True)
            for listener in listeners:
                listener.settimeout(LIMIT)
                self.agents.append(Agent(listener.accept()[0]))
        wait_until(lambda: all(agent.env for agent in self.agents) or self.has_lost_a_host(),
                   "the lab to boot", BOOT_LIMIT)
        assert not self.has_lost_a_host(), "the lab did not boot"

    def has_lost_a_host(self):
        return any(agent.lost for agent in self.agents)

    @property
    def log(self):
        return self.directory / "log"

    def sweep(self):
        """Ends the processes of a test, and returns whether the machines can serve another."""
        for agent in self.agents:
            agent.sound = None
            agent.send("sweep", None)
        with contextlib.suppress(AssertionError):
            wait_until(lambda: all(a.sound is not None or a.lost for a in self.agents), "a sweep")
        return all(agent.sound for agent in self.agents)

    def halt(self):
        if self.directory:
            for file in [self.log, *sorted(self.directory.glob("*/console.*"))]:
                print(file.read_text(errors="replace")[:8000], end="")
        if self.popen:
            self.popen.send_signal(signal.SIGTERM)
            self.popen.wait()
        for agent in self.agents:
            agent.reader.join()
        if self.directory:
            shutil.rmtree(self.directory)
        self.popen, self.directory, self.agents = None, None, []


class LabHost(Configurable):
    """Lab host hN, whose eth0 has `address` and carries the RDMA `device`. `root` is the setting
    for a job whose rank 0 runs there."""

    def __init__(self, lab, agent):
        super().__init__(lab, env={**agent.env, "WIREUP_KEY": "lab"})  # they share no home
        self.agent = agent
        self.name = f"h{agent.env['LAB_RANK']}"
        self.address = agent.env["LAB_ADDR"]
        self.device = agent.env["LAB_DEV"]
        self.root = f"{self.address}:7000"
        self.changed = False

    def spawn(self, command, **options):
        return Remote(self.agent, command, **options)

    def configure(self, *lines):
        """Interfaces, addresses, routes, qdiscs, nft rules and devices are reset after the test."""
        self.changed = True
        return super().configure(*lines)


class Lab(Processes):
    """One test's use of the machines. Its `directory` is the same on all `hosts` and here."""

    def __init__(self, request, machines):
        assert request.node.get_closest_marker("lab"), "mark this test with pytest.mark.lab"
        machines.boot()
        super().__init__(Path(tempfile.mkdtemp(dir=machines.directory / "work")))
        self.directory.chmod(0o777)
        self.machines = machines
        self.driver = machines.driver
        self.hosts = [LabHost(self, agent) for agent in machines.agents]

    def spawn(self, command, **options):
        raise TypeError("run commands on one of `hosts`, or with the `here` fixture")

    def end_all(self):
        """If the machines cannot be put in order, the next test gets new ones."""
        if self.machines.sweep() and self.reset():
            shutil.rmtree(self.directory)
        else:
            self.machines.halt()

    def reset(self):
        try:
            if resets := [host.start("lab-reset") for host in self.hosts if host.changed]:
                finish_all(resets)
        except AssertionError as failure:
            print(failure)
            return False
        return True
