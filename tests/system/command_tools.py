"""What the tests of the wireup command share: reading reports, terminals and injected faults."""
import fcntl
import json
import os
import pty
import subprocess
import termios

from harness import WIREUP, preloading, wait_until

FAULT_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Injects the fault at the test data of one rank: the command's own orders have tags below 16. */
static void inject_fault(const void *data, size_t size)
{
    if (strcmp(getenv("WIREUP_RANK"), getenv("FAULT_RANK")) || size < atol(getenv("FAULT_SIZE")))
        return;
    if (atoi(getenv("FAULT_SIGNAL")))
        raise(atoi(getenv("FAULT_SIGNAL")));
    else
        ((char *)data)[size - 1] ^= 1;
}

int wu_isend(void *job, int rank, int64_t tag, const void *data, size_t size, void *request)
{
    __typeof__(&wu_isend) real = dlsym(RTLD_NEXT, "wu_isend");
    if (tag >= 16)
        inject_fault(data, size);
    return real(job, rank, tag, data, size, request);
}

int wu_put(void *remote, size_t offset, const void *data, size_t size, void *request)
{
    __typeof__(&wu_put) real = dlsym(RTLD_NEXT, "wu_put");
    inject_fault(data, size);
    return real(remote, offset, data, size, request);
}

/* Reads from the wrong place. */
int wu_get(void *remote, size_t offset, void *buffer, size_t size, void *request)
{
    __typeof__(&wu_get) real = dlsym(RTLD_NEXT, "wu_get");
    return real(remote, offset + !strcmp(getenv("WIREUP_RANK"), getenv("FAULT_RANK")), buffer, size,
                request);
}
"""


def fault(scratch, rank, size, signal=0):
    """Variables under which `rank` corrupts messages of `size` or more, or raises `signal`."""
    library = scratch / "fault.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library, "-ldl"],
                   input=FAULT_SOURCE, text=True, check=True)
    return {**preloading(library), "FAULT_RANK": rank, "FAULT_SIZE": size,
            "FAULT_SIGNAL": int(signal)}


def parse(text):
    """A report, which must have the fields that all have."""
    report = json.loads(text)
    assert report["format"] == 1
    assert {"command", "ok", "complete", "ranks", "findings", "results"} <= set(report)
    assert all({"kind", "ranks", "text", "advice"} <= set(each) for each in report["findings"])
    return report


def report_of(place, *words, status=0, **options):
    report = parse(place.run(WIREUP, *words, "--json", "-", status=status, **options).out)
    assert report["ok"] == (status == 0)
    return report


def blame(report):
    return [(finding["kind"], finding["ranks"]) for finding in report["findings"]]


def states(report):
    return [rank["state"] for rank in report["ranks"]]


class Terminal:
    """Runs a command with a pseudo-terminal as its controlling terminal, input and output."""

    def __init__(self, place, *command, env=None):
        self.fd, far = pty.openpty()
        os.set_blocking(self.fd, False)
        self._seen = b""
        self.process = place.start(*command, stdin=far, stdout=far, stderr=far,
                                   env={"TERM": "xterm", "NO_COLOR": "", **(env or {})},
                                   preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        print(self.text)
        os.close(self.fd)

    @property
    def text(self):
        try:
            while more := os.read(self.fd, 65536):
                self._seen += more
        except OSError:  # nothing more for now, or for good
            pass
        return self._seen.decode(errors="replace")

    def expect(self, text, times=1):
        wait_until(lambda: self.text.count(text) >= times, repr(text))

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def finish(self, status=0):
        wait_until(lambda: (self.text, self.process.status)[1] is not None, "the command to end")
        assert self.process.status == status
        return self.text
