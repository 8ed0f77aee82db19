"""The Debian packages, and the README's commands, on a system that has nothing else."""
import re
import shutil

import pytest
from fresh_root import FreshRoot
from harness import BUILD, SOURCE, installed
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


@pytest.fixture
def packages(here):
    """Built, and passed by lintian."""
    installed("lintian")
    here.run(SOURCE / "scripts/package", BUILD / "package", limit=SLOW)
    return [deb for deb in BUILD.glob("package/*.deb") if "dbgsym" not in deb.name]


def test_the_packages_install_work_and_purge(packages, system):
    for deb in packages:
        shutil.copy(deb, system.path / "tmp")
    debs = {deb.name.split("_")[0]: f"/tmp/{deb.name}" for deb in packages}

    system.install(debs["wireup"], debs["libwireup0"])
    assert not list(system.path.glob("usr/lib/*/libibverbs*"))
    assert "shm" in system.user.run("wireup", "check", "-n", 4).out
    version = system.user.run("wireup", "--version").out.split()[1]
    assert debs["wireup"].startswith(f"/tmp/wireup_{version}_")
    assert "wireup-perftest" in system.user.run("wireup", "ib_send_bw", status=3).err

    system.install(*debs.values(), "gcc", "libc6-dev", "pkg-config", "man-db")
    system.user.run("sh", "-ec", "cc /usr/share/doc/libwireup-dev/examples/ring.c -o ring "
                                 "$(pkg-config --cflags --libs wireup)")
    assert "RUNPATH" not in system.user.run("readelf", "--dynamic", "ring").out
    assert system.user.run("wireup", "run", "-n", 4, "./ring").out == PASSED
    system.user.run("wireup", "ib_send_bw", "--help")
    system.user.run("man", "wireup", "wu_irecv", "wu_cm_open", "wu_fabric_open", "wireup-settings")

    system.root.run("apt-get", "purge", "-y", *debs, limit=SLOW)
    assert system.root.run("find", "/usr", "/etc", "-name", "*wireup*", "-o", "-name",
                           "wu_*").out == ""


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

    # `make test` up to where the suite would run inside itself, and with no second build.
    assert run("make", "packages-test").out.startswith("Installing with apt-get: ")
    run("make", "build-release", "options_release=-DWIREUP_TESTS=ON")
    run("env", "BUILD_DIR=build/release", "/usr/bin/python3", "-m", "pytest", "--collect-only",
        "-qq", "tests/system")
