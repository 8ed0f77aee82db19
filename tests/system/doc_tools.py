"""The pages of the manual, and the blocks of code in them."""
import collections
import re
import textwrap

import pytest
from harness import SOURCE

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("docs/**/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)

Block = collections.namedtuple("Block", "name language text")


def blocks(language):
    """A block that names no language is shell if it opens with a command, and else output."""
    found = []
    for page in PAGES:
        for number, (named, text) in enumerate(FENCED.findall(page.read_text()), 1):
            implied = "sh" if re.match(r" *wireup [a-z_ ]+ -", text) else "text"
            found.append(Block(f"{page.stem}-{number}", named or implied, textwrap.dedent(text)))
    return [block for block in found if block.language == language]


def each(some_blocks):
    return pytest.mark.parametrize("block", some_blocks, ids=lambda block: block.name)


def commands(block):
    """A shell block's lines, joined where they continue, and without comments."""
    lines = (re.sub(r"(^|\s)#( .*|$)", "", line).rstrip()
             for line in block.text.replace("\\\n", " ").splitlines())
    return [line for line in lines if line]
