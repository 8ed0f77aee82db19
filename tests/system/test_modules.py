"""Where the library looks for its modules, which of them it accepts, and what they share."""
import re
import shutil

import pytest
from harness import BUILD, SOURCE, WIREUP, finish_all, installed

MODULE = "wireup/pmix.so"
pytestmark = pytest.mark.unsanitized

PROGRAM = """
    #include <unistd.h>
    #include <wireup/wireup.h>
    int main(int argc, char **argv)
    {
        wu_job *job;
        if (chdir(argv[argc - 1]) < 0)
            return 1;
        wu_join((const char *[]){"boot=pmix", 0}, &job);
        return wu_leave(job);
    }
"""


@pytest.fixture
def loaded(here, scratch):
    """Builds own/program, and gives the directory of the module that a shell line has it load.
    The modules are empty libraries."""
    (scratch / "program.c").write_text(PROGRAM)
    for directory in "own", "other", "other/own":
        (scratch / directory / MODULE).parent.mkdir(parents=True)
    here.run(installed("gcc"), "-shared", "-xc", "/dev/null", "-o", f"own/{MODULE}")
    for directory in "other", "other/own":
        shutil.copy(scratch / "own" / MODULE, scratch / directory / MODULE)

    def loaded(line):
        job = here.run("bash", "-c", f"{line} {scratch}/other",
                       env={"LD_DEBUG": "files", "PMIX_NAMESPACE": "test", "PMIX_RANK": 0})
        return re.findall(rf"calling init: (.*)/{MODULE}", job.err)

    return loaded


def build(here, *libraries):
    here.run("gcc", f"-I{SOURCE}/include", "program.c", *libraries, "-o", "own/program")


def test_a_static_program_looks_beside_its_file_however_it_was_started(here, scratch, loaded):
    build(here, BUILD / "lib/libwireup.a", "-lsodium")
    (scratch / "other/link").symlink_to("../own/program")
    for line in ["cd own; ./program", "own/program", "PATH=$PWD/own program", "$PWD/own/program",
                 "$PWD/other/link", "exec -a $PWD/other/program own/program"]:
        assert loaded(line) == [f"{scratch}/own"], line


def test_a_shared_library_looks_beside_itself_however_it_was_found(here, scratch, loaded):
    build(here, shutil.copy(BUILD / "lib/libwireup.so.0", scratch / "own"))
    for line in ["LD_LIBRARY_PATH=own own/program", "cd own; LD_LIBRARY_PATH=. ./program",
                 "cd own; LD_LIBRARY_PATH=: ./program", "LD_LIBRARY_PATH=$PWD/own own/program"]:
        assert loaded(line) == [f"{scratch}/own"], line


def defined_in(here, file):
    return set(re.findall(r" [TtDdRrBb] (\w+)$", here.run("nm", file).out, re.M))


def test_no_module_or_command_has_a_copy_of_inner_code(here):
    inner = {name for name in defined_in(here, BUILD / "lib/libwireup.so")
             if name.startswith("wireup_")}
    assert "wireup_error_set" in inner
    for file in *BUILD.glob("lib/libwireup-*.so"), *BUILD.glob("bin/wireup*"):
        assert not defined_in(here, file) & inner, file


@pytest.fixture
def static_ring(here, scratch, double):
    """Links the ring example statically, and starts it over verbs beside a copy of the module."""
    def start(*flags, module=lambda contents: contents):
        here.run(installed("gcc"), f"-I{SOURCE}/include", SOURCE / "examples/ring.c",
                 BUILD / "lib/libwireup.a", "-lsodium", *flags, "-o", "ring")
        contents = (BUILD / "lib/libwireup-verbs.so.0").read_bytes()
        (scratch / "libwireup-verbs.so.0").write_bytes(module(contents))
        return double.start_ranks(2, scratch / "ring", settings={"transports": "verbs"})

    return start


def static_flags():
    return re.search(r"Libs.private: (.*)", (BUILD / "src/wireup.pc").read_text())[1].split()


def build_name():
    return re.search(r"WIREUP_PRIVATE_(\S+)", (BUILD / "src/wireup.map").read_text())[1]


def test_a_static_program_uses_a_module(static_ring):
    finish_all(static_ring(*static_flags()))


def test_a_static_program_that_hides_the_library_from_a_module_is_told_how_to_link(static_ring):
    assert all("pkg-config --static" in rank.finish(status=1).err for rank in static_ring())


def test_a_module_of_another_build_is_refused_by_name(static_ring):
    ours, other = build_name(), build_name()[:-4] + "xxxx"
    ranks = static_ring(*static_flags(), module=lambda contents: re.sub(
        rf"(?<!PRIVATE_){ours}".encode(), other.encode(), contents))
    for rank in ranks:
        assert f"is of wireup {other}, but the library is of {ours}" in rank.finish(status=1).err


def test_a_command_of_another_build_is_refused_by_name(here, scratch):
    other = build_name()[:-4] + "xxxx"
    command = shutil.copy(WIREUP, scratch / "wireup")
    command.write_bytes(command.read_bytes().replace(build_name().encode(), other.encode()))
    assert f"WIREUP_PRIVATE_{other}' not found" in here.run(command, "--version", status=1).err
