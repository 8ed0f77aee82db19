"""A Debian system with nothing added, from the mirror that this machine's apt uses."""
import fcntl
import platform
import shutil
import subprocess

import pytest
from harness import BUILD, Place, installed
from install_tools import SLOW

# The mounts and every daemon that a package starts end with the command.
ISOLATED = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
ENTER = 'mount -t proc proc "$0/proc" && mount -rt sysfs sysfs "$0/sys" && exec chroot "$0" "$@"'


def mirror_of(release):
    found = subprocess.run([installed("apt-get"), "indextargets", "--format", "$(REPO_URI)",
                            "Origin: Debian", f"Codename: {release}"],
                           check=True, capture_output=True, text=True).stdout.split()
    return found[0] if found else pytest.skip(f"apt knows no Debian mirror for {release}")


def pristine_root():
    """Made once for each build directory, and never changed."""
    root, unfinished = BUILD / "fresh-root", BUILD / "fresh-root.unfinished"
    with open(BUILD / "fresh-root.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            release = platform.freedesktop_os_release().get("VERSION_CODENAME")
            shutil.rmtree(unfinished, ignore_errors=True)
            subprocess.run([*ISOLATED, "--mount-proc", installed("debootstrap"),
                            "--variant=minbase", release, unfinished, mirror_of(release)],
                           check=True, timeout=SLOW)
            unfinished.rename(root)
    return root


class FreshRoot:
    """`root` and `user` run commands in it, in the user's home, which is `home` from outside."""

    def __init__(self, here):
        self.path = here.directory / "root"
        self.home = self.path / "home/user"
        here.run("cp", "--archive", pristine_root(), self.path, limit=SLOW)
        for name in "hosts", "resolv.conf":
            shutil.copy(f"/etc/{name}", self.path / "etc")
        (self.path / "etc/dpkg/dpkg.cfg.d/throwaway").write_text("force-unsafe-io\n")
        self.write_script("usr/sbin/policy-rc.d", "exit 101")  # it shares this machine's network

        inside = [*ISOLATED, "sh", "-c", ENTER, self.path, "env", "--ignore-environment"]
        admin = [*inside, "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive"]
        here.run(*admin, "useradd", "--create-home", "user")
        at_home = ["env", "--chdir=/home/user"]
        self.root = Place(here, [*admin, *at_home])
        self.user = Place(here, [*inside, "setpriv", "--reuid=user", "--regid=user",
                                 "--init-groups", "--reset-env", *at_home])

    def write_script(self, name, text):
        (self.path / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.path / name).chmod(0o755)

    def install(self, *packages):
        self.root.run("apt-get", "update", limit=SLOW)
        self.root.run("apt-get", "install", "-y", "--no-install-recommends", *packages, limit=SLOW)
