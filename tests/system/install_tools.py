"""What the tests of installing and of users' builds share."""
import shlex
import shutil
import subprocess

from harness import BUILD, SOURCE

SLOW = 3600  # seconds for a download or a whole build


def install_and_move(directory):
    """Installs in one place and then moves the tree, as a tarball would be moved."""
    subprocess.run(["cmake", "--install", BUILD, "--prefix", directory / "first"], check=True)
    return (directory / "first").rename(directory / "moved")


def pkg_config(place, prefix, *words):
    path = next(prefix.rglob("wireup.pc")).parent
    return shlex.split(place.run("pkg-config", *words, env={"PKG_CONFIG_PATH": path}).out)


def copy_source(target):
    """As a release's tarball has it: no history and nothing built."""
    builds = {"build", *(BUILD.relative_to(SOURCE).parts[:1] if SOURCE in BUILD.parents else ())}

    def left_out(directory, names):
        return {"__pycache__", ".git", *(builds if directory == str(SOURCE) else ())}

    return shutil.copytree(SOURCE, target, ignore=left_out)
