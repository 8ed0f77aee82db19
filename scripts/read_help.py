"""Reads the tables of commands, flags and settings back from a built command's --help."""
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Flag:
    usage: str  # "--json FILE", or "-d, --ib-dev=NAME"
    meaning: str
    choices: str

    @property
    def spellings(self) -> list[str]:
        return re.findall(r"(?:^|, )(-[\w-]+)", self.usage)

    @property
    def value(self) -> str:
        """Its name: empty for a switch, and in brackets if it is optional."""
        return re.sub(r"^(-\w, )?-[\w-]+[ =]?", "", self.usage)


@dataclass
class Command:
    name: str
    summary: str
    usages: list[str]
    flags: list[Flag]
    details: str
    examples: str


@dataclass
class Setting:
    name: str
    meaning: str
    choices: str
    default: str


@dataclass
class Overview:
    summary: str
    examples: str
    exit_status: str
    commands: list[Command]
    perftests: list[Command]  # none in a build without rdma-core
    settings: list[Setting]


def output(program: Path, *words: str) -> str:
    return subprocess.run([program, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def under(heading: str, text: str) -> str:
    """The indented lines below the line that starts with `heading`."""
    found = re.search(rf"^{heading}.*:\n((?:  .*\n)+)", text, re.M)
    return found[1] if found else ""


def rows(table: str, first: str) -> list[tuple[str, str, str]]:
    """Each row's two columns, and the deeper line that may follow it."""
    return re.findall(rf"^  ({first}) +(.*)\n(?: {{4,}}(.*)\n)?", table, re.M)


def read_command(program: Path, name: str, summary: str) -> Command:
    text = output(program, *name.split(), "--help")
    table = under("Options", text)
    flags = [Flag(*row) for row in rows(table, r"(?:-\w, )?-\S+(?: \[?[A-Z][^\sa-z]*(?= ))?")]
    usages = re.findall(r"^(?:Usage:| {6}) (wireup .*)", text, re.M)
    details = text.partition(table)[2].partition("Examples:\n")[0].strip()
    return Command(name, summary, usages, flags, details, under("Examples", text))


def read_overview(program: Path) -> Overview:
    text = output(program, "--help")
    listed = under("Commands", text)
    commands = [read_command(program, name, summary)
                for name, summary, _ in rows(listed, r"perf [a-z]+|[a-z]+")]
    perftests = []
    if program.with_name("wireup-perftest").exists():
        perftests = [read_command(program, name, "") for name in re.findall(r"\bib_\w+", listed)]
    settings = [Setting(name, meaning, *more.split("; default: "))
                for name, meaning, more in rows(under("Settings", text), r"\w+")]
    return Overview(text.partition("\n")[0], under("Examples", text),
                    text.partition("Exit status: ")[2], commands, perftests, settings)
