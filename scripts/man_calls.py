"""Section 3 of the manual: a page for each header, and one for each contract in it."""
import re
from collections.abc import Iterator

from read_header import Calls, Definition, Header
from roff import Page


def add_comment(page: Page, comment: str) -> None:
    """A line that opens with a one-word sentence starts a paragraph; indented lines are a table."""
    for part in re.split(r"\n(?=[A-Z]\w+\. |\n)|((?:\n  .*)+)", comment):
        if part and part.startswith("\n  "):
            page.code(part.lstrip("\n"))
        elif part and part.strip():
            page.paragraph(part)


def add_synopsis(page: Page, header: Header, code: str) -> None:
    page.heading("SYNOPSIS")
    page.code(f"#include <wireup/{header.name}.h>\n\n{code}")
    page.paragraph(f"Build with `pkg-config --cflags --libs {header.library}`.")


def folded(prototype: str) -> str:
    """Breaks it between parameters, to fit a terminal of 80 columns."""
    lines = [""]
    for part in re.split(r"(?<=,)\s+", prototype):
        if lines[-1] and len(lines[-1] + part) > 70:
            lines.append(" " * prototype.index("("))
        lines[-1] += f" {part}" if lines[-1] else part
    return "\n".join(lines)


def mentioned(text: str, definitions: list[Definition]) -> list[Definition]:
    """The structures and constants that the text names, and those that they name in turn."""
    words = set(re.findall(r"\w+", text))
    found = [each for each in definitions if "{" in each.text and words & set(each.names)]
    rest = [each for each in definitions if each not in found]
    return found and found + mentioned(" ".join(each.text for each in found), rest)


def summary_of(calls: Calls, summaries: dict[str, str]) -> str:
    """A call that has none goes by the first clause of its contract."""
    clause = re.split(r"[.,;:]\s| \(", " ".join(calls.contract.split()))[0].rstrip(".")
    return next((summaries[name] for name in calls.prototypes if name in summaries), clause)


def call_page(calls: Calls, header: Header, headers: list[Header], summary: str) -> Page:
    page = Page(list(calls.prototypes), 3, summary)
    prototypes = "\n".join(map(folded, calls.prototypes.values()))
    add_synopsis(page, header, prototypes)
    page.heading("DESCRIPTION")
    add_comment(page, calls.contract)
    if rule := calls.section.partition(". ")[2]:
        page.paragraph(rule)
    definitions = [each for other in headers for each in other.definitions]
    if used := mentioned(calls.source, definitions):
        page.heading("TYPES")
        page.code("\n\n".join(each.text for each in used))
    if re.search(r"^(int|int64_t|ssize_t) \w+\((?!const wu_job \*job\))", prototypes, re.M):
        page.heading("RETURN VALUE")
        core = next(other for other in headers if other.name == "wireup")
        add_comment(page, core.introduction.partition("\nErrors. ")[2].partition("\n\n")[0])
    known = {name for other in headers for each in other.calls for name in each.prototypes}
    related = set(re.findall(r"wu_\w+", calls.contract)) & known - set(calls.prototypes)
    page.see_also(f"{name}(3)" for name in [header.library, *sorted(related)])
    return page


def header_page(header: Header, headers: list[Header], summaries: dict[str, str]) -> Page:
    page = Page([header.library], 3, summaries[header.library])
    add_synopsis(page, header, "")
    page.heading("DESCRIPTION")
    add_comment(page, header.introduction)
    page.heading("CALLS")
    section = ""
    for calls in header.calls:
        if calls.section != section:
            section = calls.section
            page.subheading(section.partition(". ")[0].rstrip("."))
        names = ", ".join(f"{name}(3)" for name in calls.prototypes)
        page.item(names, summary_of(calls, summaries))
    page.heading("TYPES")
    page.code("\n\n".join(each.text for each in header.definitions))
    page.see_also(["wireup(1)", *(f"{other.library}(3)" for other in headers if other != header),
                   "wireup-settings(7)"])
    return page


def library_pages(headers: list[Header], summaries: dict[str, str]) -> Iterator[Page]:
    for header in headers:
        yield header_page(header, headers, summaries)
        for calls in header.calls:
            yield call_page(calls, header, headers, summary_of(calls, summaries))
