"""Writes the man macros."""
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path


def escape(text: str) -> str:
    for plain, escaped in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("^", r"\(ha"):
        text = text.replace(plain, escaped)
    return re.sub(r"^\.", r"\\&.", text, flags=re.M)


def styled(text: str) -> str:
    """One line, with `arguments` in italics, and the names of calls and constants in bold."""
    line = escape(" ".join(text.split()))
    line = re.sub(r"`([^`]+)`", r"\\fI\1\\fR", line)
    return re.sub(r"\b(?:wu|WU)_\w+", r"\\fB\g<0>\\fR", line)


class Page:
    def __init__(self, names: list[str], section: int, summary: str) -> None:
        self.names = names
        self.section = section
        self.lines: list[str] = []
        self.heading("NAME")
        self.lines.append(rf"{escape(', '.join(names))} \- {escape(summary)}")

    def heading(self, title: str) -> None:
        self.lines.append(f'.SH "{title}"')

    def subheading(self, title: str) -> None:
        self.lines.append(f'.SS "{escape(title)}"')

    def paragraph(self, text: str) -> None:
        self.lines += [".PP", styled(text)]

    def item(self, term: str, *lines: str) -> None:
        self.lines += [".TP", rf"\fB{escape(term)}\fR",
                       "\n.br\n".join(styled(line) for line in lines if line)]

    def code(self, text: str) -> None:
        self.lines += [".PP", ".EX", escape(textwrap.dedent(text).rstrip()), ".EE"]

    def see_also(self, pages: Iterable[str]) -> None:
        self.heading("SEE ALSO")
        self.lines.append(re.sub(r"([^\s(]+)\(", r"\\fB\1\\fR(", escape(", ".join(pages))))

    def save(self, directory: Path, version: str, date: str) -> None:
        """Saves it under its first name, with a link from each of the others."""
        first, *others = (directory / f"man{self.section}/{name}.{self.section}"
                          for name in self.names)
        title = f'.TH {escape(self.names[0].upper())} {self.section} "{date}" "wireup {version}"'
        first.parent.mkdir(parents=True, exist_ok=True)
        # Names must not be hyphenated, and .EE goes back to the mode in the register.
        first.write_text("\n".join([title, ".nr HY 0", ".nh", ".ad l", *self.lines, ""]))
        for other in others:
            other.symlink_to(first.name)
