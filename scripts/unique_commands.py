#!/usr/bin/python3
"""Copies a compile_commands.json into a directory, with one command for each file."""
import json
import sys
from pathlib import Path


def main(source: Path, directory: Path) -> None:
    commands = {command["file"]: command for command in json.loads(source.read_text())}
    directory.mkdir(exist_ok=True)
    (directory / source.name).write_text(json.dumps(list(commands.values())))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
