"""wu_join_with, and wireup beside MPI in one process."""
import re

import pytest
from harness import (BUILD, PEERS, SANITIZED, SOURCE, finish_all, installed, joined, places,
                     scenario)

quick = pytest.mark.quick


def start(place, rank, size, *settings, fault="none", **options):
    return place.start(*scenario("try_to_join_with", rank, size, fault, *settings), **options)


def outcomes(ranks):
    """Each rank's last line, once it is sure that all made the same allgathers."""
    lines = [rank.out.splitlines() for rank in finish_all(ranks)]
    assert all(each[:-1] == lines[0][:-1] for each in lines) and 1 <= len(lines[0][:-1]) <= 3
    return [each[-1] for each in lines]


@quick
@pytest.mark.parametrize("size", [1, 2, 5])
def test_a_store_of_the_callers_own_is_enough(here, size):
    ranks = [start(here, rank, size) for rank in range(size)]
    assert places("\n".join(outcomes(ranks))) == joined(size)


def test_hosts_with_addresses_of_different_sizes_make_the_same_calls(network):
    hosts = [network.add_host(), network.add_host(ipv6=True)]
    ranks = [start(hosts[rank % 2], rank, 4) for rank in range(4)]
    assert places("\n".join(outcomes(ranks))) == joined(4)


@quick
@pytest.mark.parametrize("culprit", [0, 2])
@pytest.mark.parametrize("setting, error", [
    ("peer_timeout=soon", "EINVAL.*peer_timeout"), ("run_dir=/no/such", "EINVAL.*run_dir"),
    ("interfaces=nosuch0", "EINVAL.*interfaces"), ("key=other", "EACCES.*key")])
def test_one_bad_setting_fails_every_rank(here, culprit, setting, error):
    ranks = [start(here, rank, 3, *[setting] * (rank == culprit)) for rank in range(3)]
    for rank, text in enumerate(outcomes(ranks)):
        assert re.match(f"refused {error}", text)
        assert rank == culprit or f"rank {culprit} " in text


@quick
@pytest.mark.parametrize("fault, error", [("fails", "EIO.*returned 77"),
                                          ("reverses", "EINVAL.*must order")])
def test_a_faulty_allgather_is_named(here, fault, error):
    for text in outcomes([start(here, rank, 2, fault=fault) for rank in range(2)]):
        assert re.match(f"refused {error}", text)


@quick
@pytest.mark.parametrize("rank, size", [(2, 2), (-1, 2), (0, 0)])
def test_a_rank_outside_the_size_is_refused_before_any_call(here, rank, size):
    assert start(here, rank, size).finish().out.startswith("refused EINVAL")


@quick
def test_the_variables_of_launchers_are_left_alone(here):
    stale = {"PMIX_NAMESPACE": "gone", "PMIX_RANK": 7, "PMI_FD": 99, "RANK": 5, "WORLD_SIZE": 2,
             "WIREUP_LAUNCHER": "gone", "WIREUP_RANK": 8, "WIREUP_SIZE": 9}
    ranks = [start(here, rank, 2, env=stale) for rank in range(2)]
    assert places("\n".join(outcomes(ranks))) == joined(2)


def run_with_mpi(cluster, launcher, source, *arguments):
    prefix = PEERS / ("ompi" if launcher == "openmpi5" else "mpich")
    words = cluster.launcher(launcher)
    if "5" in launcher:
        compiler = ["cc", f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    else:
        compiler = [installed("mpicc.mpich" if launcher == "hydra4" else "mpicc.openmpi")]
    cluster.run(*compiler, "-Wall", "-Werror", *["-fsanitize=address,undefined"] * SANITIZED,
                SOURCE / source, f"-I{SOURCE}/include", f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib",
                "-lwireup", *["-lmpi"] * ("5" in launcher), "-o", "program")
    # Neither MPI frees all that it allocates. MPICH 4 can hang in MPI_Finalize over UCX's TCP, so
    # it uses the memory that the test hosts share.
    return cluster.run(*words, "env", "ASAN_OPTIONS=detect_leaks=0", "UCX_TLS=posix,sysv,self",
                       "./program", *arguments).out


def later(*names):
    return [pytest.param(name, marks=[pytest.mark.long, pytest.mark.unsanitized]) for name in names]


@pytest.mark.unsanitized
@pytest.mark.parametrize("launcher", ["openmpi4", "hydra4", *later("openmpi5", "hydra5")])
def test_the_mpi_example(cluster, launcher):
    assert run_with_mpi(cluster, launcher, "examples/with_mpi.c") == (
        "4 ranks sent their numbers with wireup, and MPI adds them up to 6\n")


@pytest.mark.unsanitized
@pytest.mark.parametrize("launcher", ["openmpi4", "srun-pmix", *later("openmpi5")])
def test_wu_join_after_mpi_init_works_under_pmix(cluster, launcher):
    output = run_with_mpi(cluster, launcher, "tests/system/tools/join_after_mpi.c")
    assert places(output) == joined(4) and output.count("MPI counts 4") == 4


@pytest.mark.parametrize("order", [[], ["first"]], ids=["after", "before"])
@pytest.mark.parametrize("launcher", ["hydra4", *later("hydra5")])
def test_wu_join_beside_mpi_under_pmi_1_is_refused_and_harms_nothing(cluster, launcher, order):
    output = run_with_mpi(cluster, launcher, "tests/system/tools/join_after_mpi.c", *order)
    assert len(re.findall("refused: .*wu_join_with", output)) == output.count("MPI counts 4") == 4
