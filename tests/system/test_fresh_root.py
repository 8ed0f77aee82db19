"""The README's commands, on a system that has nothing else."""
import re

import pytest
from fresh_root import FreshRoot
from install_tools import SLOW, copy_source

pytestmark = [pytest.mark.long, pytest.mark.root, pytest.mark.unsanitized]

PASSED = "the token passed 4 of 4 ranks\n"


@pytest.fixture
def system(here, namespaces):
    return FreshRoot(here)


@pytest.fixture
def checkout(system):
    """The options that run a command in the user's copy of the source."""
    copy_source(system.home / "wireup")
    system.root.run("chown", "--recursive", "user:", "wireup")
    return ["env", "--chdir=wireup"]


def advice(refused):
    return re.search(r"As root, run:\n +(.*)", refused.err)[1]


def test_a_user_without_sudo_is_told_exactly_what_to_install(system, checkout):
    refused = system.user.run(*checkout, "scripts/install-packages", "build", status=1)
    assert "there is no sudo" in refused.err
    system.root.run("sh", "-c", f"{advice(refused)} -y", limit=SLOW)
    assert system.user.run(*checkout, "make", "packages-build").err == ""
    configured = system.user.run(*checkout, "cmake", "-B", "build", limit=SLOW)
    assert "Warning" not in configured.err  # of a part that is left out

    refused = system.user.run(*checkout, "make", "test", status=2)
    assert "python3-pytest" in advice(refused) and "libsodium-dev" not in advice(refused)
    system.root.run("sh", "-c", f"{advice(refused)} --simulate", limit=SLOW)


def test_a_user_with_sudo_needs_only_the_commands_of_the_readme(system, checkout):
    def run(*command):
        return system.user.run(*checkout, *command, limit=SLOW)

    system.install("sudo", "make")
    (system.path / "etc/sudoers.d/user").write_text("user ALL=NOPASSWD: ALL\n")
    demo = run("make", "demo")
    assert demo.out.startswith("Installing with apt-get: gcc ") and "No fault found" in demo.out

    run("make", "install", "PREFIX=/home/user/.local")
    assert run("../.local/bin/wireup", "run", "-n", 4, "build/release/examples/ring").out == PASSED
    assert b"/home/user/.local/lib\0" in (system.home / ".local/lib/libwireup.a").read_bytes()
