"""Model-checks how a link goes on over a new connection."""
import shutil

import pytest
from harness import SOURCE

pytestmark = [pytest.mark.unsanitized]

RULES = {"prefers_higher", "awaits_count", "resends_from_count"}


def test_resuming_is_right_with_its_rules_and_wrong_without_each(here):
    if not shutil.which("spin"):
        pytest.skip("needs spin")
    here.run("spin", "-a", SOURCE / "tests/model/resume.pml")
    here.run("cc", "-w", "-O1", "-DSAFETY", "-DNOREDUCE", "-DSFH", "pan.c", "-o", "pan")

    def check(rules):
        return here.run("env", *(f"{name}=1" for name in rules), "./pan", "-n", "-w22").out

    whole = check(RULES)
    assert "errors: 0" in whole and "too small" not in whole and "not completed" not in whole, whole
    for name in RULES:
        assert "pan:1: assertion violated" in check(RULES - {name}), name
