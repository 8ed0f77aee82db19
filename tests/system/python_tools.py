"""Builds the wheel, once for all workers, and installs it outside the checkout."""
import fcntl
import os
import subprocess
import sys
from pathlib import Path

from harness import LONG, SOURCE
from install_tools import SLOW, copy_source

SCRIPTS = SOURCE / "tests/python"
PIP = ["-m", "pip", "--disable-pip-version-check", "--no-cache-dir"]
# Optimising would take four times as long.
QUICKLY = "" if LONG else "-DCMAKE_BUILD_TYPE=None -DWIREUP_LTO=OFF"


class Installed:
    """A virtual environment of the system's Python, with its numpy."""

    def __init__(self, directory):
        self.directory = directory
        self.python, self.wireup = directory / "bin/python", directory / "bin/wireup"
        with open(f"{directory}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not self.wireup.exists():
                self.install()
        [self.packages] = directory.glob("lib/*/site-packages")

    def install(self):
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--system-site-packages",
                        "--without-pip", self.directory], check=True)
        source = copy_source(self.directory / "source")
        options = f"{QUICKLY} -DWIREUP_WERROR=ON {os.environ.get('CMAKE_ARGS', '')}"
        subprocess.run([self.python, *PIP, "install", "--no-index", "."], cwd=source, check=True,
                       env={**os.environ, "CMAKE_ARGS": options}, timeout=SLOW)
        source.rename(self.directory / "moved")  # so that nothing can depend on it


def shared_directory(tmp_path_factory) -> Path:
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
