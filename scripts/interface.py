"""Saves a build's public interface as the baseline, or lists what a build has lost from it."""
import argparse
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from read_header import COMMENT
from read_help import read_overview

INCLUDE = Path(__file__).resolve().parents[1] / "include"
ABIDW = ["abidw", "--headers-dir", str(INCLUDE / "wireup"), "--drop-private-types",
         "--exported-interfaces-only", "--drop-undefined-syms", "--no-corpus-path",
         "--no-comp-dir-path", "--no-show-locs", "--no-elf-needed", "--no-parameter-names",
         "--short-locs", "--type-id-style", "hash"]


def output(*command: str | Path, given: str = "") -> str:
    return subprocess.run(command, check=True, input=given, stdout=subprocess.PIPE,
                          text=True).stdout


def abis(build: Path) -> Iterator[tuple[str, str]]:
    """The name of each library's baseline on this kind of machine, and its ABI."""
    for library in sorted(build.glob("lib/libwireup*.so")):
        abi = output(*ABIDW, library)
        if "<function-decl" not in abi:
            sys.exit(f"{library} has no debug information: build with -g")
        yield f"{library.stem}.{platform.machine()}.abi", abi


def constants(scratch: Path) -> list[str]:
    """Programs have these compiled in, and no function's type names them."""
    headers = sorted(INCLUDE.glob("wireup/*.h"))
    code = COMMENT.sub("", "".join(header.read_text() for header in headers))
    program = [*(f'#include "{header}"' for header in headers), "#include <stdio.h>",
               "int main(void) {",
               *(f'printf("{name} = %lld\\n", (long long){name});'
                 for name in sorted(set(re.findall(r"\bWU_\w+", code)))), "}"]
    output("cc", "-xc", "-", "-I", INCLUDE, "-o", scratch / "constants", given="\n".join(program))
    return output(scratch / "constants").splitlines()


def flags(build: Path) -> Iterator[str]:
    """What a script may say to the command. A value's name is free to change."""
    overview = read_overview(build / "bin/wireup")
    for command in overview.commands + overview.perftests:
        yield command.name
        for flag in command.flags:
            for spelling in flag.spellings:
                if not flag.value or flag.value.startswith("["):
                    yield f"{command.name} {spelling}"
                if flag.value:
                    yield f"{command.name} {spelling} VALUE"
    for setting in overview.settings:
        yield f"--set {setting.name}=VALUE"


def lists(build: Path, scratch: Path) -> dict[str, list[str]]:
    return {"constants.txt": constants(scratch), "flags.txt": sorted(flags(build))}


def save(build: Path, baseline: Path, scratch: Path) -> None:
    baseline.mkdir(exist_ok=True)
    for name, abi in abis(build):
        (baseline / name).write_text(abi)
    for name, lines in lists(build, scratch).items():
        (baseline / name).write_text("".join(f"{line}\n" for line in lines))


def lost_lines(build: Path, baseline: Path, scratch: Path) -> Iterator[str]:
    for name, lines in lists(build, scratch).items():
        for line in (baseline / name).read_text().splitlines():
            if line not in lines:
                yield f"{name}: this build lacks: {line}"


def broken_abis(build: Path, baseline: Path, scratch: Path) -> Iterator[str]:
    built = dict(abis(build))
    for old in sorted(baseline.glob(f"*.{platform.machine()}.abi")):
        if old.name not in built:
            yield f"{old.name}: this build lacks the library"
            continue
        (scratch / old.name).write_text(built[old.name])
        found = subprocess.run(["abidiff", "--no-added-syms", "--no-default-suppression",
                                "--suppressions", baseline / "exempt.abignore", old,
                                scratch / old.name], stdout=subprocess.PIPE, text=True)
        if found.returncode:
            yield f"{old.name}: {found.stdout}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "check-abi", "check-lists"])
    parser.add_argument("build", type=Path)
    parser.add_argument("baseline", type=Path)
    given = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        if given.action == "save":
            return save(given.build, given.baseline, Path(scratch))
        check = broken_abis if given.action == "check-abi" else lost_lines
        if losses := list(check(given.build, given.baseline, Path(scratch))):
            sys.exit("\n".join([*losses, "If that is meant, `make baseline` accepts it."]))


if __name__ == "__main__":
    main()
