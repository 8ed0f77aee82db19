"""The fixtures and markers that every system test shares."""
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import LONG, SANITIZED, Cluster, Network, Processes, namespaces_refused  # noqa: E402


def pytest_collection_modifyitems(config, items):
    """Leaves out what this run was not asked for. What it cannot do is a visible skip instead."""
    unwanted = {"long": not LONG, "unsanitized": SANITIZED}
    left_out = [item for item in items if any(unwanted.get(m.name) for m in item.iter_markers())]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("needs root")


@pytest.fixture
def scratch():
    """An empty directory. Unlike tmp_path, it is short enough to hold a socket."""
    path = Path(tempfile.mkdtemp(prefix="wu-", dir="/tmp"))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def here(scratch):
    """Starts processes on this host, and ends whatever is left of them after the test."""
    with Processes(scratch) as processes:
        yield processes


@pytest.fixture
def namespaces():
    """Skips the test where this user may not make namespaces."""
    if refusal := namespaces_refused():
        pytest.skip(f"cannot make namespaces: {refusal}")


@pytest.fixture
def network(here, namespaces):
    """A private network with only a loopback, to which add_host() adds test hosts."""
    return Network(here)


@pytest.fixture
def cluster(here, namespaces):
    """Two test hosts that know each other's names, for real launchers."""
    return Cluster(here)


@pytest.fixture
def cma():
    """Skips the test where the kernel lets no process read its sibling's memory."""
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    scope = int(yama.read_text()) if yama.exists() else 0
    if scope > (2 if os.geteuid() == 0 else 0):
        pytest.skip(f"kernel.yama.ptrace_scope is {scope}, which forbids process_vm_readv")
