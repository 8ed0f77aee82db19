"""Runs on each lab host, and starts commands there for tests/system/harness/lab.py.

A message is a length and a marshalled tuple: a verb, the number of a process, and arguments.
Imports are slow under emulation, so this uses only what is built into the interpreter.
"""
import marshal
import os
import select
import time

SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25
KERNEL_HAS_OOPSED = 1 << 7

channel = os.open("/run/channel", os.O_RDWR)
watched = {}  # descriptor: what to call when it is readable
children = {}  # number: Child


def send(*message):
    body = marshal.dumps(message)
    data = len(body).to_bytes(4, "little") + body
    while data:
        data = data[os.write(channel, data):]


def receive(size):
    data = b""
    while len(data) < size:
        if not (part := os.read(channel, size - len(data))):
            raise SystemExit  # the tests are over, and the host powers off
        data += part
    return data


class Child:
    def __init__(self, number, command, env, cwd):
        self.number = number
        (stdin, self.stdin), (out, stdout), (err, stderr) = (os.pipe() for _ in range(3))
        self.pipes = {out: "out", err: "err"}
        self.pid = None
        for pipe in self.pipes:
            os.set_blocking(pipe, False)
            watched[pipe] = self.forward
        try:
            os.chdir(cwd)
            self.pid = os.posix_spawnp(
                command[0], command, env, setsid=True, setsigdef=(SIGPIPE, SIGXFSZ),
                file_actions=[(os.POSIX_SPAWN_DUP2, fd, n)
                              for n, fd in enumerate((stdin, stdout, stderr))])
            send("started", number, self.pid)
            watched[os.pidfd_open(self.pid)] = self.reap
        except OSError as error:
            send("err", number, f"{error}\n".encode())
            send("ended", number, 127)
        for fd in stdin, stdout, stderr:
            os.close(fd)

    def forward(self, pipe):
        try:
            data = os.read(pipe, 1 << 16)  # all that a pipe holds
        except BlockingIOError:
            return
        if data:
            send(self.pipes[pipe], self.number, data)
        else:
            del self.pipes[pipe], watched[pipe]
            os.close(pipe)

    def reap(self, pidfd):
        for pipe in list(self.pipes):
            self.forward(pipe)
        del watched[pidfd]
        os.close(pidfd)
        send("ended", self.number, os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))
        self.pid = None

    def signal(self, number):
        if self.pid:
            os.kill(self.pid, number)

    def write(self, data):
        try:
            os.write(self.stdin, data)
        except BrokenPipeError:
            pass

    def close_input(self):
        if self.stdin:
            self.stdin = os.close(self.stdin)


def user_processes():
    """The live processes of this virtual machine, less the kernel's threads."""
    return {int(name) for name in os.listdir("/proc") if name.isdigit() and has_program(name)}


def has_program(pid):
    try:
        return bool(os.readlink(f"/proc/{pid}/exe"))
    except OSError:
        return False


def sweep():
    """Ends all that the test started, and says whether the kernel is still sound."""
    while children and (left := user_processes() - at_boot):
        for pid in left:
            try:
                os.kill(pid, SIGKILL)
            except ProcessLookupError:
                pass
        time.sleep(0.01)
    while others := [fd for fd in watched if fd != channel]:
        handle(others)
    while children:
        children.popitem()[1].close_input()
    os.chdir("/")
    with open("/proc/sys/kernel/tainted") as tainted:
        send("swept", None, not int(tainted.read()) & KERNEL_HAS_OOPSED)


def obey(_):
    verb, number, *arguments = marshal.loads(receive(int.from_bytes(receive(4), "little")))
    if verb == "start":
        children[number] = Child(number, *arguments)
    elif verb == "sweep":
        sweep()
    else:
        getattr(children[number], verb)(*arguments)


def handle(descriptors):
    """Only the first that is ready, since its handler may close others."""
    ready = select.select(descriptors, [], [])[0][0]
    watched[ready] = handler = watched.pop(ready)  # to the back of the queue
    handler(ready)


at_boot = user_processes()
watched[channel] = obey
send("ready", None, {k: v for k, v in os.environ.items() if k.startswith("LAB_")})
while True:
    handle(list(watched))
