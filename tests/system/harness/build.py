"""Where the build under test is: $BUILD_DIR, else build/ in the source tree."""
import os
import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("BUILD_DIR", SOURCE / "build")).resolve()
WIREUP = BUILD / "bin/wireup"
LONG = os.environ.get("LONG") == "yes"
SANITIZED = bool(re.search(r"^WIREUP_SANITIZE:STRING=.", (BUILD / "CMakeCache.txt").read_text(),
                           re.M))


def example(name):
    return BUILD / "examples" / name


def program(name):
    """One of the C programs under tests/."""
    return BUILD / "tests/bin" / name


def preloading(library):
    """Variables that put `library` first, even before a sanitizer's runtime."""
    return {"LD_PRELOAD": library,
            "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"}
