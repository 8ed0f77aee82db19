"""Makes the man pages from the public headers and from a built command's --help."""
import argparse
import shutil
from pathlib import Path

from man_calls import library_pages
from man_command import command_pages
from read_header import read_header
from read_help import read_overview


def read_summaries(path: Path) -> dict[str, str]:
    lines = [line for line in path.read_text().splitlines() if line and line[0] != "#"]
    return {name: summary for name, summary in (line.split(None, 1) for line in lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="gets man1, man3 and man7")
    parser.add_argument("--summaries", type=Path, required=True)
    parser.add_argument("--command", type=Path, required=True)
    parser.add_argument("--version", required=True)
    parser.add_argument("--date", required=True)
    parser.add_argument("headers", type=Path, nargs="+")
    given = parser.parse_args()

    summaries = read_summaries(given.summaries)
    pages = [*library_pages([read_header(path) for path in given.headers], summaries),
             *command_pages(read_overview(given.command), summaries)]
    for section in {page.section for page in pages}:
        shutil.rmtree(given.output / f"man{section}", ignore_errors=True)
    for page in pages:
        page.save(given.output, given.version, given.date)


if __name__ == "__main__":
    main()
