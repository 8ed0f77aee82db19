"""The manual's links lead somewhere, its C compiles, and it names only real flags and targets."""
import re

import pytest
from doc_tools import FENCED, PAGES, blocks, commands, each
from harness import SOURCE, WIREUP, example

pytestmark = pytest.mark.unsanitized

# What the fragments leave to the reader.
SURROUNDINGS = """
#include <wireup/verbs.h>
enum { KEY_TAG, READY_TAG };
wu_job *job; wu_region *region; wu_remote *remote; wu_group *group; wu_cm *cm;
wu_request *requests[2]; wu_status status; struct ibv_qp *qp; struct ibv_send_wr request;
int origin, target; size_t size; char key[256], data[8], buffer[8];
void use(const void *data, size_t size, int64_t tag);
"""
TEST_MACRO = re.compile(r"[A-Z]+\(")  # opens an example of the project's own tests


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)",
                                   FENCED.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def text_of(pattern):
    return "".join(path.read_text() for path in SOURCE.glob(pattern))


def test_the_readme_leads_to_every_page():
    readme = text_of("README.md")
    assert [page for page in PAGES[1:] if f"({page.relative_to(SOURCE)})" not in readme] == []


def test_every_call_and_constant_exists():
    public = set(re.findall(r"\w+", text_of("include/wireup/*.h")))
    assert set(re.findall(r"\b(?:wu|WU)_\w*[a-zA-Z]\b", text_of("docs/**/*.md"))) - public == set()


def test_every_quoted_error_is_in_the_source():
    source = re.sub(r'"\s+"', "", text_of("src/**/*.c") + text_of("providers/**/*.c"))
    quotes = re.findall(r"^\| `(.*?)` \|", text_of("docs/errors.md"), re.M)
    assert quotes and [quote for quote in quotes if quote not in source] == []


@each([block for block in blocks("c") if "int main(" in block.text])
def test_a_whole_program_is_one_of_the_examples(block):
    """So it is built and run with them."""
    [file] = [file for file in SOURCE.glob("examples/*.c") if block.text in file.read_text()]
    assert example(file.stem).exists()


@each([block for block in blocks("c")
       if "int main(" not in block.text and not TEST_MACRO.match(block.text)])
def test_a_fragment_compiles(here, scratch, block):
    (scratch / "fragment.c").write_text(f"{SURROUNDINGS}void fragment(void)\n{{\n{block.text}}}\n")
    here.run("cc", "-fsyntax-only", "-Werror", "-I", SOURCE / "include", "fragment.c")


@each(blocks("cmake"))
def test_cmake_lines_are_those_of_the_project_that_the_tests_build(block):
    project = (SOURCE / "tests/system/tools/user_project.cmake").read_text()
    for name, library in ("${language}_${library}", "ring"), ("${library}", "wireup"):
        project = project.replace(name, library)
    assert [line for line in block.text.splitlines() if line not in project] == []


def test_every_make_target_exists(here):
    text = "\n".join(page.read_text() for page in PAGES)
    targets = set(re.findall(r"(?:^|`)make ([a-z][\w-]*)(?=`|$| +#| [A-Z_]+=)", text, re.M))
    assert {"demo", "test", "package"} <= targets
    here.run("make", "--dry-run", "-C", SOURCE, *targets)


def test_every_flag_on_a_command_line_exists(here):
    """This covers the lines too that test_docs_commands.py has no hardware for."""
    lines = "\n".join(line for block in blocks("sh") for line in commands(block))
    found = re.findall(r"\bwireup (perf [a-z]+|ib_\w+|check|perf|info|report)( [^|;&'\n]*)", lines)
    assert found
    for command, rest in found:
        text = here.run(WIREUP, *command.split(), "--help").out
        known = re.findall(r"(?:^  |, )(-[\w-]+)", text, re.M)
        assert set(re.findall(r" (-[\w-]+)", rest)) <= {*known, "--help"}, command + rest


def test_the_architecture_names_only_files_and_functions_that_exist():
    page = text_of("docs/dev/architecture.md")
    roots = [SOURCE / root for root in ("", "src", "providers", "src/transport")]
    named = re.findall(r"(?:`(\w+)` in )?`(\w+(?:/\w+)+)(\.[ch])?`", page)
    assert named
    for function, stem, suffix in named:
        files = [file for root in roots if (file := root / (stem + (suffix or ".h"))).exists()]
        assert files and (not function or f"{function}(" in files[0].read_text()), (function, stem)
