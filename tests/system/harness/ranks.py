"""Commands for the ranks of a test, and what they print."""
import collections
import os
import re
import shutil
import subprocess
from pathlib import Path

from .build import program

Route = collections.namedtuple("Route", "transport method reason")
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def scenario(name, *arguments, transport=None):
    """A case of tests/scenarios/. It fails unless its paths use `transport`, if that is given."""
    return [program("scenarios"), *(["--transport", transport] if transport else []), name,
            *arguments]


def routes(processes, size):
    """What the `talk` scenarios reported, for every ordered pair of ranks."""
    lines = re.findall(r"^path (\d+) (\d+) (\S+) (\S+) (.*)", "".join(p.out for p in processes),
                       re.M)
    found = {(int(a), int(b)): Route(*rest) for a, b, *rest in lines}
    assert set(found) == {(a, b) for a in range(size) for b in range(size) if a != b}
    return found


def places(output):
    """Each (rank, size) that the `try_to_join` scenario reported, in order."""
    return sorted((int(rank), int(size))
                  for rank, size in re.findall(r"^joined (\d+) of (\d+)$", output, re.M))


def joined(size):
    """What `places` gives for a whole job."""
    return [(rank, size) for rank in range(size)]


def refusal(process, error):
    """The text of the error with which its join failed."""
    assert process.finish().out.startswith(f"refused {error}: ")
    return process.out


def copy_with_libraries(command, directory, seen_as=None):
    """Copies a command's program to where another user or a container can run it, and returns the
    new command. `seen_as` is the directory's name for them."""
    listing = subprocess.run(["ldd", command[0]], check=True, capture_output=True, text=True).stdout
    files = [Path(name) for name in re.findall(r"(/\S+) \(0x", listing)]
    loader = next(file.name for file in files if file.name.startswith("ld"))
    directory.mkdir(parents=True)
    for file in [command[0], *files]:
        shutil.copy(file, directory)
    place = Path(seen_as or directory)
    return [place / loader, "--library-path", place, place / command[0].name, *command[1:]]


def unprivileged(command, directory):
    """The command, for a user who is not root and who may write in `directory`."""
    if os.geteuid() != 0:
        return command
    directory.chmod(0o777)
    return [*NOBODY, "env", f"XDG_CONFIG_HOME={directory}/config",
            *copy_with_libraries(command, directory / "program")]


def with_descriptors(limit):
    """A wrapper that sets both the soft and the hard limit."""
    return ["prlimit", f"--nofile={limit}"]
