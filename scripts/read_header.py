"""Reads a public header: paragraphs of declarations, each under the comment of its contract."""
import re
from dataclasses import dataclass
from pathlib import Path

COMMENT = re.compile(r"/\*(.*?)\*/", re.S)
# Up to a semicolon outside braces, with the comment that ends that line.
DECLARATION = re.compile(r"(?:[^;{]|\{.*?\})+;(?: */\*.*?\*/)?", re.S)


@dataclass
class Calls:
    """The calls that share a contract."""
    section: str
    contract: str
    prototypes: dict[str, str]
    source: str  # the whole paragraph, which may define their constants too


@dataclass
class Definition:
    """A type or some constants, as written."""
    names: list[str]
    text: str


@dataclass
class Header:
    name: str
    introduction: str
    calls: list[Calls]
    definitions: list[Definition]

    @property
    def library(self) -> str:
        return "wireup" if self.name == "wireup" else f"wireup-{self.name}"


def prose(comment: str) -> str:
    return re.sub(r"^ \* ?", "", comment, flags=re.M).strip()


def defined_by(declaration: str) -> list[str]:
    code = COMMENT.sub("", declaration)
    return re.findall(r"\bWU_\w+|(?<=enum )wu_\w+" if code.startswith("enum") else r"(\w+);\s*$",
                      code)


def add_paragraph(header: Header, section: str, paragraph: str) -> None:
    comment = COMMENT.match(paragraph)
    calls = Calls(section, prose(comment[1]) if comment else "", {}, paragraph)
    definitions = []
    for found in DECLARATION.findall(paragraph[comment.end() if comment else 0:]):
        text = found.strip()
        if text.startswith(("typedef", "enum")):
            definitions.append(Definition(defined_by(text), text))
        elif name := re.search(r"\b(wu_\w+)\(", text):
            calls.prototypes[name[1]] = text
    if calls.prototypes:
        header.calls.append(calls)
    elif comment and definitions:
        definitions[0].text = f"{comment[0]}\n{definitions[0].text}"
    header.definitions += definitions


def read_header(path: Path) -> Header:
    opening, _, body = path.read_text().partition("*/")
    header = Header(path.stem, prose(opening.removeprefix("/*")), [], [])
    body = re.sub(r'^(#.*|extern "C" \{|\})$', "", body, flags=re.M)
    section = ""
    for paragraph in re.split(r"\n\n+(?! )", body):
        if heading := re.fullmatch(r"/\* -+ (.*) -+ \*/", paragraph):
            section = heading[1]
        else:
            add_paragraph(header, section, paragraph)
    return header
