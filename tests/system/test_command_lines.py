"""wireup run: when an unfinished line shows, on this host and over --hosts."""
import sys

import pytest
from harness import WIREUP, wait_until
from harness.ssh import rsh_to_here

pytestmark = pytest.mark.plain
# The text of each rank: whole lines, and the size of the unfinished one after them.
TEXTS = [(0, 1023), (0, 1024), (0, 2048), (0, 4096), (0, 8192), (0, 1 << 16), (0, 1 << 18),
         (1, 1022), (1, 4094), (2048, 4096), (65000, 1072)]


@pytest.fixture(params=["here", "hosts"])
def launch(request, network, scratch):
    where = [] if request.param == "here" else ["--hosts", "a", "--rsh", rsh_to_here(scratch)]
    return lambda size, *words: network.start(WIREUP, "run", *where, "-n", size, *words)


def test_an_unfinished_line_of_any_size_shows(launch, scratch):
    for rank, (lines, size) in enumerate(TEXTS):
        (scratch / str(rank)).write_text("-\n" * lines + chr(ord("a") + rank) * size)
    job = launch(len(TEXTS), "sh", "-c", "cat $WIREUP_RANK; exec sleep 999")
    wanted = [size for _, size in TEXTS]
    wait_until(lambda: list(map(job.out.count, "abcdefghijk")) == wanted, "every unfinished line")


def test_a_pause_between_full_stdio_buffers_splits_no_line(launch):
    script = ("import os, time\n"
              "text = (os.environ['WIREUP_RANK'] * 99 + '\\n').encode() * 100\n"
              "for at in range(0, len(text), 4096):\n"
              "    os.write(1, text[at:at + 4096])\n"
              "    for _ in range(14 if at < 8192 else 0): time.sleep(0.05)")
    lines = launch(2, sys.executable, "-c", script).finish().out.splitlines()
    assert sorted(lines) == ["0" * 99] * 100 + ["1" * 99] * 100
