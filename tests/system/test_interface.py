"""The ABI, constants, flags and settings of tests/interface/ are all still there."""
import platform
import re
import shutil
import sys

import pytest
from harness import BUILD, SOURCE, installed

pytestmark = pytest.mark.unsanitized

BASELINE = SOURCE / "tests/interface"
CORE = f"libwireup.{platform.machine()}.abi"


def check(here, what, baseline, status=0):
    return here.run(sys.executable, "-B", SOURCE / "scripts/interface.py", f"check-{what}", BUILD,
                    baseline, status=status).err


@pytest.fixture
def abigail():
    installed("abidiff")
    if not (BASELINE / CORE).exists():
        pytest.skip(f"there is no baseline for {platform.machine()}")


@pytest.fixture
def past(scratch):
    """A copy of the baseline, which a test edits into that of an imaginary older release."""
    return shutil.copytree(BASELINE, scratch / "past")


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), flags=re.S)
    assert count
    file.write_text(text)


def test_the_abi_has_only_grown(here, abigail):
    assert check(here, "abi", BASELINE) == ""


def test_no_constant_flag_or_setting_has_gone(here):
    assert check(here, "lists", BASELINE) == ""


def test_a_lost_call_a_changed_structure_and_a_lost_library_are_found(here, abigail, past):
    shutil.copy(past / CORE, past / CORE.replace("libwireup", "libwireup-old"))
    edit(past / CORE, "wu_barrier", "wu_obsolete")
    edit(past / CORE, r"(name='wu_status' size-in-bits=)'\d+'", r"\1'64'")
    report = check(here, "abi", past, status=1)
    assert re.search(r"\[D\].*wu_obsolete", report) and "size changed from 64" in report
    assert re.search("libwireup-old.*lacks the library", report)


def test_a_new_call_passes(here, abigail, past):
    edit(past / CORE, r"<elf-symbol name='wu_barrier'.*?/>"
                      r"|<function-decl name='wu_barrier'.*?</function-decl>", "")
    assert check(here, "abi", past) == ""


def test_a_lost_flag_and_a_changed_constant_are_found_but_not_a_new_flag(here, past):
    edit(past / "flags.txt", "\ncheck --json VALUE\n", "\ncheck --json\n")
    edit(past / "flags.txt", "\nrun --label\n", "\n")
    edit(past / "constants.txt", "WU_FOREVER = -1", "WU_FOREVER = 0")
    assert re.findall("lacks: (.*)", check(here, "lists", past, status=1)) == [
        "WU_FOREVER = 0", "check --json"]
