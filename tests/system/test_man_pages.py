"""The installed man pages cover every exported call, every flag and every setting."""
import re

import pytest
from harness import installed

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def man(here, prefix):
    """Finds a page as a user's man does, through PATH alone, and returns its text."""
    def read(*page):
        return here.run("env", "-i", f"PATH={prefix}/bin:/usr/bin", "MANWIDTH=200",
                        installed("man"), *page).out
    return read


def test_groff_has_no_complaint(here, prefix):
    pages = [page for page in prefix.glob("share/man/*/*") if not page.is_symlink()]
    assert len(pages) > 50
    assert here.run(installed("groff"), "-mandoc", "-Tutf8", "-ww", "-z", *pages).err == ""


def test_every_exported_call_has_a_page_with_its_prototype_and_contract(here, prefix):
    symbols = here.run("nm", "--dynamic", "--defined-only", *prefix.rglob("libwireup*.so")).out
    calls = re.findall(r" T (wu_\w+)", symbols)
    assert {"wu_join", "wu_cm_open"} <= set(calls)
    for call in calls:
        page = (prefix / f"share/man/man3/{call}.3").read_text()
        sections = dict(re.findall(r'^\.SH "(.*?)"\n(.*?)(?=^\.SH)', page, re.M | re.S))
        assert call in sections["NAME"] and f"{call}(" in sections["SYNOPSIS"]
        assert re.search(r"^[^.\n]", sections["DESCRIPTION"], re.M), f"{call} has no contract"


def test_a_call_that_shares_a_page_is_found_with_its_types_and_errors(man):
    page = man("3", "wu_irecv")
    assert "int wu_irecv(wu_job *job," in page and "#include <wireup/wireup.h>" in page
    assert "-ECONNRESET" in page
    assert "} wu_status;" in man("wu_recv")


def test_every_command_has_a_page_with_all_its_flags(here, prefix, man):
    listed = here.run(prefix / "bin/wireup", "--help").out.partition("Examples:")[0]
    names = re.findall(r"^  (perf [a-z]+|[a-z]+) ", listed, re.M)
    pages = {name: "-".join(["wireup", *name.split()]) for name in names}
    pages.update(dict.fromkeys(re.findall(r"ib_\w+", listed), "wireup-perftest"))
    assert {"run", "perf lat"} <= set(pages)
    overview, texts = man("wireup"), {page: man(page) for page in set(pages.values())}
    for name, page in pages.items():
        text = here.run(prefix / "bin/wireup", *name.split(), "--help").out
        flags = re.findall(r"^  ((?:-\w, )?-[\w-]+)", text, re.M)
        assert flags and f"{page}(1)" in overview
        assert set(flags) <= set(re.findall(r"^ {7}((?:-\w, )?-[\w-]+)", texts[page], re.M))


def test_every_setting_is_there_with_its_default(here, prefix, man):
    listed = here.run(prefix / "bin/wireup", "--help").out.partition("\nSettings")[2]
    settings = re.findall(r"^  (\w+) .*\n.*default: (.*)", listed, re.M)
    page = man("wireup-settings")
    assert ("log", "warn") in settings
    for name, default in settings:
        entry = " ".join(page.partition(f" {name}, WIREUP_{name.upper()}\n")[2]
                         .partition("\n\n")[0].split())
        assert entry.endswith(f"Default: {default}.")
