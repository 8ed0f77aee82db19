"""The Python package, as pip installs it. The ranks' side is in tests/python/binding_cases.py."""
import re
import shutil
import signal
import sys
import tarfile

import pytest
from doc_tools import blocks, each
from harness import BUILD, SOURCE, finish_all, start_across
from python_tools import PIP, SCRIPTS

pytestmark = pytest.mark.unsanitized

RANKS = {"messages": 2, "bad_arguments": 1, "collectives": 3, "one_sided": 2, "attaching": 1,
         "buffers_stay_alive": 2, "memory_does_not_grow": 1, "awaiting": 2, "own_event_loop": 2,
         "threads": 2, "after_fork_and_leave": 1, "exit_while_waiting": 1, "ctrl_c": 2,
         "joining": 2}
ALSO_WITH_A_THREAD = ["awaiting", "own_event_loop", "threads"]


def case(package, name):
    """-X dev makes Python check its heap, and the use of the GIL."""
    return [package.python, "-X", "dev", SCRIPTS / "binding_cases.py", name]


def assert_passed(ranks):
    assert [(rank.out, rank.err) for rank in finish_all(ranks)] == [("passed\n", "")] * len(ranks)


@pytest.mark.parametrize("name, progress", [*((name, "calls") for name in RANKS),
                                            *((name, "thread") for name in ALSO_WITH_A_THREAD)])
def test_case(network, package, name, progress):
    settings = {"progress": progress, "log": "off"}
    assert_passed(network.start_ranks(RANKS[name], *case(package, name), settings=settings)
                  if RANKS[name] > 1 else [network.start(*case(package, name), settings=settings)])


def test_the_others_name_a_rank_that_dies(here, package):
    *living, dead = here.start_ranks(3, *case(package, "a_rank_dies"), settings={"log": "off"})
    assert_passed(living)
    dead.finish(-signal.SIGKILL)


def test_multicast(network, package):
    assert_passed(start_across(network.add_hosts(2), *case(package, "multicast")))


@each([block for block in blocks("python") if "wireup.join(" in block.text])
def test_the_manuals_program_runs_under_the_installed_command(here, scratch, package, block):
    (scratch / "program.py").write_text(block.text)
    assert here.run(package.wireup, "run", "-n", 3, package.python, "program.py").out


def test_the_wheel_has_every_library_module_and_command(here, package):
    prefix = package.packages / "wireup/prefix"
    built = [*BUILD.glob("bin/wireup*"), *BUILD.glob("lib/libwireup*.so.0"),
             *BUILD.glob("lib/wireup/*.so")]
    assert ({file.relative_to(prefix) for file in prefix.rglob("*") if file.is_file()}
            == {file.relative_to(BUILD) for file in built})
    version = here.run(package.python, "-c", "import wireup; print(wireup.__version__)").out.strip()
    assert version in here.run(package.wireup, "--version").out
    assert "cp311-abi3-" in (package.packages / f"wireup-{version}.dist-info/WHEEL").read_text()


def test_the_extension_uses_every_call_of_the_header(here, package):
    """A blocking call is its non-blocking form and a wait."""
    used = set(re.findall(r"\bwu_\w+", here.run(
        "nm", "-Du", package.packages / "wireup/_core.abi3.so").out))
    declared = re.findall(r"\b(wu_\w+)\(", (SOURCE / "include/wireup/wireup.h").read_text())
    assert [name for name in declared if not {name, name.replace("_", "_i", 1)} & used] == []


def test_the_stubs_name_what_the_extension_has(here, package):
    stubs = (package.packages / "wireup/_core.pyi").read_text()
    names = here.run(package.python, "-c", """if True:
        from wireup import _core
        for kind in _core.Job, _core.Request, _core.Region, _core.Remote, _core.Group, _core:
            print(*(name for name in vars(kind) if name.islower() and name[:2] != "__"))""").out
    assert set(re.findall(r"def (?!__)(\w+)", stubs)) == set(names.split())


def test_a_missing_build_package_is_named(here, scratch):
    """From a source distribution, which so is tested too."""
    here.run(sys.executable, "-Bc", "import wireup_build; wireup_build.build_sdist('.')",
             env={"PYTHONPATH": SOURCE / "python/packaging"})
    [sdist] = scratch.glob("wireup-*.tar.gz")
    with tarfile.open(sdist) as archive:
        folders = {name.split("/")[1] for name in archive.getnames()}
    assert set(re.findall(r"add_subdirectory\((\w+)", (SOURCE / "CMakeLists.txt").read_text())) \
        - folders == {"examples", "tests"}
    for library in "libsodium", "hwloc":
        shutil.copy(here.run("pkg-config", "--path", library).out.strip(), scratch)
    pip = here.run(sys.executable, *PIP, "wheel", "--no-index", sdist, status=1,
                   env={"PKG_CONFIG_LIBDIR": scratch})
    assert "apt-get install libjansson-dev\n" in pip.err
