"""The source keeps to the layers of docs/architecture.md."""
import os
import re
from pathlib import Path

import pytest
from harness import SOURCE

pytestmark = [pytest.mark.quick, pytest.mark.unsanitized]

TABLE = (SOURCE / "docs/architecture.md").read_text().partition("## Layers")[2].partition("\n## ")
LAYERS = re.findall(r"^\| `(\w+)/` \|", TABLE[0], re.M)
COMPANIONS = {"verbs", "fabric"}


def includes(src):
    """Each file and an inner header that it includes, however spelt, as paths below `src`."""
    for file in sorted(src.rglob("*.[ch]")):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.M):
            if found := [path for path in (file.parent / name, src / name) if path.exists()]:
                yield file.relative_to(src), Path(os.path.relpath(found[0], src))


def allowed(file, header):
    companion = COMPANIONS & set(file.parts)
    if not COMPANIONS & set(header.parts) <= companion:
        return False  # the core builds without them, and each without the other
    if companion and (file.parts[0], header.parts[0]) == ("transport", "cm"):
        return True  # a carrier is a client of its driver
    return header.parts[0] in LAYERS[:LAYERS.index(file.parts[0]) + 1]


def forbidden(src):
    return [f"{file} includes {header}" for file, header in includes(src)
            if not allowed(file, header)]


def test_the_table_has_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in SOURCE.glob("src/*") if path.is_dir())


def test_nothing_includes_a_later_layer():
    assert forbidden(SOURCE / "src") == []


@pytest.mark.parametrize("file, line, header", [
    ("base/a.c", '#include "job/b.h"', "job/b.h"),
    ("base/a.h", '#  include <boot/b.h>', "boot/b.h"),
    ("peer/a.c", '#include "../message/b.h"', "message/b.h"),
    ("transport/tcp/a.c", '#include "cm/b.h"', "cm/b.h"),
    ("job/a.c", '#include "cm/verbs/b.h"', "cm/verbs/b.h"),
    ("job/fabric/a.c", '#include "cm/verbs/b.h"', "cm/verbs/b.h"),
    ("job/a.c", '#include "../../cli/b.h"', "../cli/b.h")])
def test_a_forbidden_include_is_found(scratch, file, line, header):
    for name, text in (file, line), (header, ""):
        (scratch / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / "src" / name).write_text(text)
    assert forbidden(scratch / "src") == [f"{file} includes {header}"]
