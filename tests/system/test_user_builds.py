"""A user's program builds outside the checkout, and runs with no variable set."""
import re
import shutil

import pytest
from harness import BUILD, PEERS, SOURCE, WIREUP, installed
from install_tools import SLOW, copy_source, pkg_config
from libfabric_tools import NEWER

pytestmark = pytest.mark.unsanitized

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
CXX = {"gcc": "g++", "clang": "clang++"}
COMPANIONS = [name for name in ("verbs", "fabric") if (BUILD / f"lib/libwireup-{name}.so").exists()]
COMPILERS = pytest.mark.parametrize("compiler", CXX)

# Each calls all three libraries that a provider must bring to the link.
USES = {"verbs": ("infiniband/verbs.h", "wu_cm_close", "ibv_wc_status_str(IBV_WC_SUCCESS)"),
        "fabric": ("rdma/fi_errno.h", "wu_fabric_close", "fi_strerror(FI_SUCCESS)")}


@pytest.fixture
def project(scratch):
    shutil.copy(SOURCE / "tests/system/tools/user_project.cmake", scratch / "CMakeLists.txt")
    for name in "ring.c", "ring.cpp":
        shutil.copy(SOURCE / "examples/ring.c", scratch / name)
    for name, (header, close, success) in USES.items():
        (scratch / f"uses_{name}.c").write_text(f"""
            #include <wireup/{name}.h>
            #include <{header}>
            #include <stdio.h>
            int main(void)
            {{
                {close}(NULL);
                printf("wireup %s: %s\\n", wu_version(), {success});
            }}
        """)
    return scratch


def assert_ring_runs(here, program, static, wireup=WIREUP):
    assert ("libwireup" in here.run("readelf", "--dynamic", program).out) != static
    job = here.run("env", "-i", wireup, "run", "-n", 3, program)
    assert job.out == "the token passed 3 of 3 ranks\n"


def assert_provider_runs(here, program):
    assert re.fullmatch(r"wireup [\d.]+: [Ss]uccess\n", here.run("env", "-i", program).out)


def build_with_cmake(here, compiler, *options, env=None):
    """Builds the project and runs its programs. Returns the providers that it was offered."""
    here.run("cmake", "-B", "build", f"-DCMAKE_C_COMPILER={installed(compiler)}",
             f"-DCMAKE_CXX_COMPILER={installed(CXX[compiler])}", *options, env=env, limit=SLOW)
    here.run("cmake", "--build", "build", limit=SLOW)
    for name in "c_wireup", "c_static", "cpp_wireup", "cpp_static":
        assert_ring_runs(here, f"build/{name}", name.endswith("static"))
    programs = list(here.directory.glob("build/uses_*"))
    for program in programs:
        assert_provider_runs(here, program)
    return {program.name.removeprefix("uses_") for program in programs}


@COMPILERS
@pytest.mark.parametrize("language", ["c", "cpp"])
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_with_pkg_config(here, project, prefix, compiler, language, static):
    command = [compiler, "-std=c99"] if language == "c" else [CXX[compiler], "-std=c++11"]
    flags = pkg_config(here, prefix, "--cflags", "--libs", "wireup", *["--static"] * static)
    here.run(installed(command[0]), command[1], *STRICT, f"ring.{language}", "-o", "ring",
             *(["-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"] if static else flags))
    assert_ring_runs(here, "./ring", static, prefix / "bin/wireup")


@pytest.mark.parametrize("name", COMPANIONS)
@pytest.mark.parametrize("compiler", [["gcc"], ["clang++", "-xc++"]], ids=["c", "cpp"])
def test_a_provider_with_pkg_config(here, project, prefix, name, compiler):
    installed(compiler[0])
    here.run(*compiler, "-Wall", "-Werror", f"uses_{name}.c", "-o", "program",
             *pkg_config(here, prefix, "--cflags", "--libs", f"wireup-{name}"))
    assert_provider_runs(here, "./program")


@COMPILERS
def test_with_find_package(here, project, prefix, compiler):
    assert build_with_cmake(here, compiler, f"-DCMAKE_PREFIX_PATH={prefix}") == set(COMPANIONS)


@pytest.fixture
def fetched(here, project):
    """The options that fetch wireup from a git repository of this source, with its command."""
    repository = copy_source(project / "repository")
    git = [installed("git"), "-C", repository, "-c", "user.name=test", "-c", "user.email=test@test"]
    here.run(*git, "init", "--initial-branch=main")
    here.run(*git, "add", ".")
    here.run(*git, "commit", "--no-gpg-sign", "--message=wireup")
    return [f"-DWIREUP_URL={repository.as_uri()}", "-DWIREUP_COMMAND=ON", "-DWIREUP_WERROR=ON"]


@pytest.mark.long
def test_with_fetchcontent_and_clang(here, fetched):
    assert build_with_cmake(here, "clang", *fetched) == set(COMPANIONS)
    here.run("build/_deps/wireup-build/bin/wireup", "check")


@pytest.mark.long
def test_with_fetchcontent_link_time_optimisation_and_no_optional_library(here, project, fetched):
    (project / "packages").mkdir()
    for name in "libsodium", "jansson", "hwloc":
        file = shutil.copy(here.run("pkg-config", "--path", name).out.strip(), project / "packages")
        here.run("sed", "-i", "/^Requires.private:/d", file)
    assert build_with_cmake(here, "gcc", *fetched, "-DCMAKE_C_FLAGS=-flto",
                            env={"PKG_CONFIG_LIBDIR": project / "packages"}) == set()
    built = project / "build/_deps/wireup-build"
    here.run(built / "bin/wireup", "check")
    symbols = here.run("nm", "--extern-only", "--defined-only", built / "lib/libwireup.a").out
    assert set(re.findall(r" [A-Z] (\w+?_)", symbols)) == {"wu_", "wireup_"}
    assert (built / "share/man/man3/wu_join.3").exists()
    assert not (built / "share/man/man3/wu_cm_open.3").exists()


@pytest.mark.long
def test_with_the_headers_of_libfabric_2(here, network, scratch):
    headers = PEERS / "libfabric-headers"
    if not (headers.exists() and NEWER.exists()):
        pytest.skip("there is no libfabric 2 with headers: run scripts/install-launchers")
    assert "#define FI_MAJOR_VERSION 2" in (headers / "rdma/fabric.h").read_text()
    (scratch / "libfabric.pc").write_text(
        f"Name: libfabric\nDescription: -\nVersion: 2\nCflags: -I{headers}\n"
        f"Libs: -L{scratch} -lfabric\n")
    (scratch / "libfabric.so").symlink_to(NEWER)
    env = {"PKG_CONFIG_PATH": scratch, "LD_LIBRARY_PATH": NEWER.parent}
    here.run("cmake", "-S", SOURCE, "-B", "build", "-DWIREUP_WERROR=ON", "-DCMAKE_BUILD_TYPE=None",
             "-DWIREUP_LTO=OFF", env=env, limit=SLOW)
    assert str(headers) in (scratch / "build/compile_commands.json").read_text()
    here.run("cmake", "--build", "build", env=env, limit=SLOW)
    wireup = scratch / "build/bin/wireup"
    for provider, endpoint in ("tcp;ofi_rxm", "rdm"), ("tcp", "msg"):
        settings = ["--set", f"provider={provider}", "--set", f"endpoint={endpoint}"]
        assert "with libfabric 2." in network.run(
            wireup, "check", "-n", 5, "--transport", "fabric", *settings, env=env).out
        network.run(wireup, "run", "-n", 5, *settings,
                    scratch / f"build/examples/fabric_{endpoint}", env=env)
