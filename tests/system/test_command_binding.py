"""Which CPUs ranks get on a host larger than the test's. hwloc describes it, and a preloaded
library records each affinity in place of setting it."""
import subprocess

import pytest
from harness import WIREUP, preloading

pytestmark = pytest.mark.quick
RECORDER = r"""
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

int sched_getaffinity(int pid, size_t size, void *set)
{
    memset(set, 0xff, size);
    return 0;
}

int sched_getcpu(void)
{
    return 5;
}

int sched_setaffinity(int pid, size_t size, const void *set)
{
    int fd = open("masks", O_WRONLY | O_APPEND);
    return write(fd, set, 8) == 8 ? close(fd) : -1;
}
"""


@pytest.fixture
def masks(here, scratch):
    """The mask of each rank that is bound, in order."""
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", scratch / "recorder.so"],
                   input=RECORDER, text=True, check=True)

    def masks(topology, line):
        (scratch / "masks").write_bytes(b"")
        here.run(WIREUP, *line.split(),
                 env={**preloading(scratch / "recorder.so"), "HWLOC_SYNTHETIC": topology})
        return list(memoryview((scratch / "masks").read_bytes()).cast("Q"))

    return masks


def test_by_default_ranks_divide_all_the_cores(masks):
    assert masks("core:8 pu:1", "run -n 1 true") == []
    assert masks("core:8 pu:1", "run -n 2 true") == [0b01010101, 0b10101010]
    assert masks("core:8 pu:1", "check -n 3") == [0b11001001, 0b11010010, 0b11100100]
    assert masks("core:4 pu:1", "run -n 3 true") == [0b1001, 0b1010, 0b1100]
    assert masks("core:4 pu:2", "run -n 2 true") == [0b00110011, 0b11001100]
    assert masks("core:2 pu:2", "run -n 4 true") == [0b0001, 0b0010, 0b0100, 0b1000]
    assert masks("core:2 pu:2", "run -n 5 true") == []


def test_ranks_that_take_turns_share_the_cores_that_rank_0_lacks(masks):
    line = "perf lat -s 8 --count 5 -n 4"
    assert masks("core:4 pu:1", line) == [0b0101] + [0b1010] * 3
    assert masks("core:3 pu:1", line) == [0b101] + [0b010] * 3
    assert masks("core:1 pu:1", line) == []


def test_a_measured_pair_stays_within_the_launchers_cache_or_package(masks):
    line = "perf lat -s 8 --count 5"
    assert masks("pack:2 core:4 pu:1", line) == [0x50, 0xa0]
    assert masks("pack:1 l3:3 core:4 pu:1", line) == [0x50, 0xa0]
    assert masks("pack:2 l3:4 core:2 pu:1", line) == [0x55, 0xaa]


def test_bind_core_gives_one_core_each(masks):
    assert masks("core:4 pu:2", "run --bind core -n 1 true") == [0b11]
    assert masks("core:4 pu:2", "run --bind core -n 2 true") == [0b0011, 0b1100]
    assert masks("core:2 pu:1", "run --bind core -n 3 true") == [0b01, 0b10, 0b01]
