"""Model-checks the shared-memory ring, with the barriers that its source has."""
import re
import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.unsanitized]

ROOT = Path(__file__).resolve().parents[2]
RACE, LOST_WAKE = r"assertion violated \(", "invalid end state"
FENCE = r"atomic_thread_fence\(memory_order_seq_cst\)"

# Each function's barrier, and what goes wrong without it.
BARRIERS = {
    "ring_publish": (r"atomic_store_explicit\(&slot->stamp,[^;]*memory_order_release", RACE),
    "ring_peek": (r"atomic_load_explicit\(&\(\*slot\)->stamp, memory_order_acquire", RACE),
    "ring_consume": (r"atomic_store_explicit\(reader->taken,[^;]*memory_order_release", RACE),
    "ring_refresh": (r"atomic_load_explicit\(writer->taken, memory_order_acquire", RACE),
    "batch_add": (r"atomic_store_explicit\(&shm->mine->open_batch,[^;]*_release", RACE),
    "batch_peek": (r"atomic_load_explicit\(&shm->theirs->open_batch, memory_order_acquire", RACE),
    "wake_with_fence": (FENCE + r";\s*wake_if", LOST_WAKE),
    "offer_room": (FENCE + r";\s*wake_if", LOST_WAKE),
    "shm_arm": (r"mine->wake.*" + FENCE + r".*ring_peek.*ring_refresh", LOST_WAKE),
}


def barriers_in_source():
    source = "".join(path.read_text() for path in ROOT.glob("src/transport/shm/*.[ch]"))
    bodies = dict(re.findall(r"(\w+)\([^()]*\)\n\{\n(.*?)\n\}", source, re.S))
    return {name for name, (pattern, _) in BARRIERS.items()
            if re.search(pattern, bodies[name], re.S)}


def test_the_ring_is_right_with_its_barriers_and_wrong_without_each(here):
    if not shutil.which("spin"):
        pytest.skip("needs spin")
    here.run("spin", "-a", ROOT / "tests/model/ring.pml")
    # The last two halve the time: states are stored as they are, under a faster hash.
    here.run("cc", "-w", "-O1", "-DSAFETY", "-DNOREDUCE", "-DNOCOMP", "-DSFH", "pan.c", "-o", "pan")

    def check(barriers):
        return here.run("env", *(f"{name}=1" for name in barriers), "./pan", "-n", "-w22").out

    whole = check(barriers_in_source())
    assert "errors: 0" in whole and "too small" not in whole and "not completed" not in whole, whole
    for name, (_, harm) in BARRIERS.items():
        assert re.search(f"pan:1: {harm}", check(set(BARRIERS) - {name})), name
