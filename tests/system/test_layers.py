"""The source keeps to the layers of docs/dev/architecture.md."""
import os
import re
from pathlib import Path

import pytest
from harness import SOURCE

pytestmark = [pytest.mark.quick, pytest.mark.unsanitized]

PAGE = (SOURCE / "docs/dev/architecture.md").read_text()
TABLE = PAGE.partition("## Layers")[2].partition("\n## ")
LAYERS = [Path(folder) for folder in re.findall(r"^\| `([\w/]+)/` \|", TABLE[0], re.M)]
ROOTS = ["src", "providers", "cli", "tools", "python"]


def sources(tree):
    files = (file for root in ROOTS for file in tree.glob(f"{root}/**/*.[ch]"))
    return sorted(file.relative_to(tree) for file in files)


def includes(tree):
    """Each file and an inner header that it includes, however spelt, as paths below `tree`."""
    for file in sources(tree):
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', (tree / file).read_text(), re.M):
            places = [tree / folder / name for folder in (file.parent, *ROOTS)]
            if found := [path for path in places if path.exists()]:
                yield file, Path(os.path.relpath(found[0], tree))


def layer(file):
    """The row of the innermost listed folder that holds the file."""
    return next((LAYERS.index(folder) for folder in file.parents if folder in LAYERS), None)


def allowed(file, header):
    if header.parts[0] == "providers" and header.parts[:2] != file.parts[:2]:
        return False  # the rest builds without them, and each without the other
    return layer(header) <= layer(file)


def forbidden(tree):
    return [f"{file} includes {header}" for file, header in includes(tree)
            if not allowed(file, header)]


def test_the_table_has_every_folder_and_no_other():
    assert {layer(file) for file in sources(SOURCE)} == set(range(len(LAYERS)))


def test_nothing_includes_a_later_layer():
    assert forbidden(SOURCE) == []


def test_the_command_uses_json_only_for_its_output():
    users = {file.parent for file in sources(SOURCE) if file.parts[0] != "tools"
             and re.search(r"jansson\.h|output/json\.h", (SOURCE / file).read_text())}
    assert users == {Path("cli/output")}


def test_only_the_worker_touches_its_state():
    """C cannot hide the fields that its inline functions need."""
    field = re.compile(r"\b(?:worker(?:->|\.)(?!poller\b|h\b)\w+"
                       r"|in_polled|in_deferred)")
    assert [f"{file}: {use}" for file in sources(SOURCE) if file.parent.name != "progress"
            for use in field.findall((SOURCE / file).read_text())] == []


@pytest.mark.parametrize("file, line, header", [
    ("src/util/a.c", '#include "api/b.h"', "src/api/b.h"),
    ("src/util/a.h", '#  include <bootstrap/b.h>', "src/bootstrap/b.h"),
    ("src/peer/a.c", '#include "../proto/b.h"', "src/proto/b.h"),
    ("src/cm/a.c", '#include "transport/tcp/b.h"', "src/transport/tcp/b.h"),
    ("src/api/a.c", '#include "../../cli/b.h"', "cli/b.h"),
    ("providers/verbs/cm/a.c", '#include "verbs/transport/b.h"', "providers/verbs/transport/b.h"),
    ("providers/ofi/api/a.c", '#include "verbs/cm/b.h"', "providers/verbs/cm/b.h"),
    ("cli/a.c", '#include "verbs/cm/b.h"', "providers/verbs/cm/b.h")])
def test_a_forbidden_include_is_found(scratch, file, line, header):
    for name, text in (file, line), (header, ""):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_text(text)
    assert forbidden(scratch) == [f"{file} includes {header}"]
