"""Where the library looks for its modules: never in whatever directory is current."""
import re
import shutil

import pytest
from harness import BUILD, SOURCE, installed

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
