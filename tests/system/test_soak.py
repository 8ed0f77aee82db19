"""Memory and descriptors stay flat while the same processes join and leave again and again."""
import re

import pytest
from harness import SANITIZED, finish_all, scenario, start_across
from harness.heap import EXACT_HEAP

# What the second half of a run may add to the most of its first half, in bytes. For the heap,
# that is 3 bytes for each round of the long run.
SLACK = {"heap": 16 << 10, "resident": 1 << 20, "mapped": 1 << 20}


def samples_of(rank):
    return [{name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}
            for line in rank.out.splitlines()]


@pytest.mark.parametrize("rounds, seconds", [
    (100, 0), pytest.param(10000, 1800, marks=[pytest.mark.long, pytest.mark.unsanitized])])
def test_soak(network, rounds, seconds):
    ranks = start_across(network.add_hosts(2) * 2, *scenario("soak", rounds, seconds),
                         env=EXACT_HEAP)
    for rank in finish_all(ranks, limit=seconds + 300):
        samples = samples_of(rank)
        assert samples[-1]["rounds"] == rounds and rank.err == ""
        assert len({(sample["descriptors"], sample["segments"]) for sample in samples}) == 1
        # ASan holds freed memory back, and looks for leaks itself.
        for name, slack in {} if SANITIZED else SLACK.items():
            values = [sample[name] for sample in samples]
            assert max(values[10:]) <= max(values[:10]) + slack, name
