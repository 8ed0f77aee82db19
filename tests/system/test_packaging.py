"""What an installed tree offers to a user's program."""
import json
import re
import shutil
from pathlib import Path

import pytest
from harness import BUILD, SOURCE, finish_all, scenario
from install_tools import pkg_config

pytestmark = pytest.mark.unsanitized


@pytest.fixture
def library(prefix):
    return next(prefix.rglob("libwireup.so"))


@pytest.mark.quick
def test_exported_symbols_are_the_functions_of_the_header(here, prefix, library):
    header = here.run("cc", "-E", "-P", prefix / "include/wireup/wireup.h").out
    symbols = here.run("nm", "--dynamic", "--defined-only", library).out
    exported = [line.split()[2] for line in symbols.splitlines() if line.split()[1] != "A"]
    public = [symbol for symbol in exported
              if not re.match(r"wireup_\w+@@WIREUP_PRIVATE_", symbol)]
    assert all(re.search(r"@@WIREUP_\d", symbol) for symbol in public)
    assert {symbol.split("@")[0] for symbol in public} == set(re.findall(r"\b(wu_\w+)\(", header))


@pytest.mark.quick
def test_the_library_has_a_soname_and_needs_only_libsodium(here, library):
    dynamic = here.run("readelf", "--dynamic", library).out
    assert re.findall(r"\(SONAME\).*\[(.*)\]", dynamic) == ["libwireup.so.0"]
    needed = set(re.findall(r"\(NEEDED\).*\[(lib\w+)", dynamic))
    assert needed - {"libpthread"} == {"libc", "libsodium"}


@pytest.mark.quick
def test_the_library_cannot_exit_or_change_the_process(here, library):
    symbols = here.run("nm", "--dynamic", "--undefined-only", library).out
    imported = set(re.findall(r" [Uw] (\w+)", symbols))
    assert "epoll_ctl" in imported
    assert not imported & {"exit", "_exit", "_Exit", "thrd_create", "fork", "signal", "setrlimit",
                           "setrlimit64", "prlimit", "setenv", "chdir", "umask", "setlocale"}
    # That one file puts back the program's handlers, which libfabric replaces as it loads.
    members = here.run("nm", "--print-file-name", BUILD / "lib/libwireup_inner.a").out
    assert re.findall(r":(\w+)\.c\.o: +U sigaction$", members, re.M) == ["signals"]
    # That one is for progress=thread. The conformance suite shows that no thread starts without it.
    assert re.findall(r":(\w+)\.c\.o: +U pthread_create$", members, re.M) == ["thread"]


def test_the_installed_command_needs_no_variable(here, prefix):
    here.run("env", "-i", prefix / "bin/wireup", "check", "-n", 2)
    assert str(BUILD) not in here.run("ldd", prefix / "bin/wireup").out


def test_the_installed_tree_finds_its_pmix_module(cluster, prefix):
    job = cluster.run(*cluster.launcher("openmpi4"), prefix / "bin/wireup", "check",
                      env={"LD_DEBUG": "files"})
    assert set(re.findall(r"calling init: (\S+)/bin/../\S+/wireup/pmix.so", job.err)) == {
        str(prefix)}


@pytest.mark.quick
def test_the_command_does_not_link_libpmix(here, prefix):
    libraries = here.run("ldd", prefix / "bin/wireup").out
    assert "libwireup" in libraries and "pmix" not in libraries


def test_a_build_without_optional_libraries_works_and_says_what_it_lacks(here, scratch):
    (scratch / "packages").mkdir()
    shutil.copy(here.run("pkg-config", "--path", "libsodium").out.strip(), scratch / "packages")
    here.run("cmake", "-S", SOURCE, "-B", "build", "-DCMAKE_BUILD_TYPE=None",
             "-DWIREUP_COMMAND=OFF", "-DWIREUP_LTO=OFF", f"-DCMAKE_INSTALL_PREFIX={scratch}/prefix",
             env={"PKG_CONFIG_LIBDIR": scratch / "packages"})
    here.run("cmake", "--build", "build", limit=300)
    assert "1 of 1" in here.run("build/examples/ring").out
    refused = here.run("build/examples/ring", env={"PMIX_NAMESPACE": "job", "PMIX_RANK": 0},
                       status=1)
    assert "pmix module cannot be loaded" in refused.err and "install libpmix" in refused.err
    assert not [*scratch.glob("build/**/*verbs*.so*"), *scratch.glob("build/**/tls.so")]
    assert "2 of 2" in here.run_ranks(2, "build/examples/ring")[0].out
    ranks = here.start_ranks(2, "build/examples/ring", settings={"transports": "verbs"})
    assert all("rdma-core" in rank.err for rank in finish_all(ranks, 1))


def test_the_version_is_the_same_everywhere(here, prefix):
    version = here.run(*scenario("print_the_version")).out.strip()
    assert re.fullmatch(r"\d+\.\d+\.\d+", version)
    assert pkg_config(here, prefix, "--modversion", "wireup") == [version]
    assert version in here.run(prefix / "bin/wireup", "--version").out


def test_the_packages_are_built_from_every_folder_of_the_product():
    """`make package` is too slow for every run, so this checks only what it copies."""
    copied = re.search(r"^cp -R (.*?)\"", (SOURCE / "scripts/package").read_text(), re.M | re.S)[1]
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    files = (Path(command["file"]) for command in commands)
    folders = {file.relative_to(SOURCE).parts[0] for file in files if BUILD not in file.parents}
    assert folders - set(copied.split()) == {"tests"}
