"""The oldest kernel and C libraries that docs/install.md promises."""
import json
import platform
import shlex
from pathlib import Path

import pytest
from harness import (BUILD, PEERS, SOURCE, finish_all, installed, preloading, program, routes,
                     scenario, start_across)

OLD_KERNEL = preloading(program("old-kernel.so"))
MACHINE = platform.machine()
SYSROOT = PEERS / f"sysroot/{MACHINE}-conda-linux-gnu/sysroot/usr/include"
MUSL = Path(f"/usr/include/{MACHINE}-linux-musl")

# Only these are taken from /usr/include, so that no header of this machine's libc is found.
DEPENDENCIES = """hwloc hwloc.h infiniband jansson.h jansson_config.h openssl rdma sodium
                  sodium.h""".split()
PRODUCT = ("src", "providers", "cli", "tools")
KERNEL = "asm asm-generic linux".split()


def product_sources():
    """The product's C files that this build has, and the include directories that it gives them."""
    files, options = set(), []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if Path(entry["file"]).is_relative_to(BUILD):
            continue
        if Path(entry["file"]).relative_to(SOURCE).parts[0] in (*PRODUCT, "examples"):
            files.add(entry["file"])
            words = shlex.split(entry["command"])
            options += [f"-isystem{path}" for flag, path in zip(words, words[1:])
                        if flag == "-isystem"]
    return sorted(files), list(dict.fromkeys(options))


def link_headers(directory, names):
    directory.mkdir()
    for name in names:
        for place in Path("/usr/include"), Path(f"/usr/include/{MACHINE}-linux-gnu"):
            if (place / name).is_dir():  # hwloc has a part in each
                for header in (place / name).rglob("*.h"):
                    link = directory / header.relative_to(place)
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(header)
            elif (place / name).exists():
                (directory / name).symlink_to(place / name)


@pytest.mark.unsanitized
@pytest.mark.parametrize("libc, borrowed, source", [
    (SYSROOT, DEPENDENCIES, "make test, with micromamba in PATH,"),
    (MUSL, DEPENDENCIES + KERNEL, "the package musl-dev")], ids=["glibc-2.28", "musl"])
def test_the_product_compiles_against(here, scratch, libc, borrowed, source):
    if not libc.exists():
        pytest.skip(f"there is no {libc}: {source} installs it")
    gcc = installed("gcc")
    link_headers(scratch / "borrowed", borrowed)
    files, options = product_sources()
    assert str(SOURCE / "src/util/memfd.c") in files
    own = here.run(gcc, "-print-file-name=include").out.strip()
    here.run(gcc, "-fsyntax-only", "-std=gnu11", "-Wall", "-Werror", "-D_GNU_SOURCE",
             '-DWIREUP_VERSION=""', '-DWIREUP_LIBRARY_DIR=""', "-DWIREUP_MAJOR=0",
             "-DWIREUP_MINOR=0", "-DWIREUP_PATCH=0", "-nostdinc", f"-isystem{own}",
             f"-isystem{libc}", "-isystemborrowed", *options,
             *(f"-I{SOURCE}/{folder}" for folder in ("include", *PRODUCT)), *files, limit=300)


@pytest.mark.quick
def test_shared_memory_needs_no_new_flag(here):
    ranks = here.run_ranks(2, *scenario("talk"), env=OLD_KERNEL)
    assert routes(ranks, 2)[0, 1].transport == "shm"
    assert "refused MFD_NOEXEC_SEAL" in ranks[0].err + ranks[1].err


@pytest.mark.quick
def test_a_read_only_region_serves_gets_without_being_shared(here):
    ranks = here.run_ranks(2, *scenario("get_from_a_region_that_is_not_shared"), env=OLD_KERNEL)
    assert "refused F_SEAL_FUTURE_WRITE" in ranks[1].err


@pytest.mark.parametrize("address", ["239.1.2.3", "ff15::7"])
def test_multicast_joins_and_still_sends_many_datagrams_as_one(network, address):
    hosts = network.add_hosts(2, ipv6=True)
    sender, receiver = finish_all(start_across(
        hosts, *scenario("group_sends_full_bursts", f"address={address}"), env=OLD_KERNEL))
    assert sender.err.count("refused a full burst") == 1 and "segments 32\n" in sender.err
    assert "refused UDP_GRO" in receiver.err


def test_namespace_ids_are_not_trusted_without_a_boot_id(network):
    """As under gVisor, where they differed for every process."""
    script = """mount --no-mtab -t tmpfs none /proc/sys/kernel/random
                mkdir ns$$; touch ns$$/net ns$$/pid ns$$/user
                mount --no-mtab --bind ns$$ /proc/$$/ns
                mount --no-mtab --bind ns$$ /proc/$$/task/$$/ns
                exec "$@" """
    ranks = network.run_ranks(2, "unshare", "--mount", "sh", "-ec", script, "-", *scenario("talk"))
    assert routes(ranks, 2)[0, 1].transport == "shm"
