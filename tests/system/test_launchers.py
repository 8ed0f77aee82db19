"""Real launchers, across two test hosts."""
import json
import re
import shlex

import pytest
from harness import (PEERS, WIREUP, example, finish_all, installed, joined, ordinary_user, places,
                     routes, scenario)

pytestmark = pytest.mark.plain
JOIN = scenario("try_to_join", "log=info")
METHODS = {"srun-none": "tcp", "srun-pmi2": "pmi1", "srun-pmix": "pmix", "openmpi4": "pmix",
           "hydra4": "pmi1", "hydra4-port": "pmi1",
           "openmpi5": "pmix", "hydra5": "pmi1", "hydra5-port": "pmi1"}
RANK = "${PMIX_RANK:-${PMI_RANK:-$PMI_ID}}"  # for a shell
SANITIZED_TOO = "srun-none", "openmpi4", "hydra4", "hydra4-port"
long, unsanitized = pytest.mark.long, pytest.mark.unsanitized


def launchers(*methods):
    return pytest.mark.parametrize("launcher", [
        pytest.param(name,
                     marks=[long] * ("5" in name) + [unsanitized] * (name not in SANITIZED_TOO))
        for name, method in METHODS.items() if method in methods or not methods])


def line(*words):
    return shlex.join(map(str, words))


def assert_job(output, size, method):
    assert places(output) == joined(size)
    assert re.findall(r"joining with boot=(\w+)", output) == [method] * size


def printed(process):
    return process.out + process.err


@launchers()
def test_the_ring_example_needs_no_setting(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), example("ring"))
    assert job.out == "the token passed 4 of 4 ranks\n"
    assert "wireup" not in job.err


@launchers()
def test_check_verifies_every_pair(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), WIREUP, "check", "--json", "-")
    assert {(path["from"], path["to"]): path["ok"] and path["transport"]
            for path in json.loads(job.out)["results"]} == {
        (a, b): "shm" if a // 2 == b // 2 else "tcp" for a in range(4) for b in range(4) if a != b}


@launchers()
def test_nothing_of_the_launcher_remains_and_a_rank_may_end_without_leaving(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), *scenario("outlive_the_join"))
    assert sorted(job.out.splitlines()) == [f"outlived {rank}" for rank in (0, 2, 3)]


@launchers("pmix")
def test_joins_may_follow_each_other_closely(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), *scenario("join_many_times"))
    assert job.out.count("joined every time") == 4


@launchers("pmix", "tcp")
def test_a_process_may_join_again(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), *scenario("join_again"))
    assert job.out.splitlines() == ["again ok "] * 8


@launchers("pmi1")
def test_a_second_join_under_pmi_1_is_told_what_works(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), *scenario("join_again"))
    assert len(re.findall(r"^again EBUSY .*only one join.*wu_join_with", job.out, re.M)) == 8


@launchers("pmix", "pmi1")
def test_a_rank_that_stays_away_ends_the_join_at_its_time_limit(cluster, launcher):
    script = f'[ {RANK} != 3 ] || exec sleep 600; exec "$@"'
    job = cluster.start(*cluster.launcher(launcher), "sh", "-c", script, "-",
                        *scenario("fail_to_join_and_linger"), settings={"join_timeout": 1})
    job.expect(r"(refused ETIMEDOUT: .*not all 4 ranks came.*\n){3}")


@launchers("pmix", "pmi1")
def test_one_rank_with_another_key_fails_all(cluster, launcher):
    script = f'exec "$@" "key=$(({RANK} == 2))"'
    job = cluster.run(*cluster.launcher(launcher), "sh", "-c", script, "-", *JOIN)
    assert len(re.findall(r"^refused EACCES: .*the key of rank", job.out, re.M)) == 4


@launchers("pmix", "pmi1")
def test_a_rank_whose_join_fails_lives_to_say_why(cluster, launcher):
    job = cluster.start(*cluster.launcher(launcher), *scenario("fail_to_join_and_linger"),
                        settings={"interfaces": "nosuch0"})
    job.expect("refused EINVAL: .*interfaces=nosuch0")


@pytest.mark.parametrize("launcher, method", [("mpirun.openmpi --oversubscribe", "pmix"),
                                              ("mpiexec.mpich", "pmi1")])
@pytest.mark.parametrize("size", [1, pytest.param(40, marks=unsanitized)])
def test_a_job_on_one_host_listens_on_loopback_only(cluster, launcher, method, size):
    installed(launcher.split()[0])
    job = cluster.h1.start(*launcher.split(), "-n", size, *scenario("talk_when_told"),
                           settings={"log": "info"})
    job.expect(rf"(joined\n){{{size}}}")
    listeners = re.findall(r'(\S+):\d+ .*users:\(\("scenarios"[^(]*$',  # Hydra leaks its own
                           cluster.h1.run("ss", "-Hltnp").out, re.M)
    assert listeners == ["127.0.0.1"] * size and f"boot={method}" in job.err


@pytest.mark.parametrize("launcher, loaded", [("openmpi4", "loaded"), ("hydra4", "absent")])
def test_libpmix_is_loaded_only_under_pmix(cluster, launcher, loaded):
    job = cluster.run(*cluster.launcher(launcher), *scenario("say_whether_pmix_is_loaded"))
    assert job.out == f"pmix {loaded}\n" * 4


@unsanitized
def test_a_plain_batch_script_is_one_rank(cluster):
    cluster.start_slurm()
    assert_job(cluster.sbatch(line(*JOIN), "-n4"), 1, "single")


@unsanitized
@pytest.mark.parametrize("mpi_default", ["none", "pmi2", "pmix"])
@pytest.mark.parametrize("inner, method", [
    ("mpirun.openmpi --bind-to none", "pmix"), ("mpiexec.mpich", "pmi1"),
    ("mpiexec.mpich -pmi-port", "pmi1"),
    pytest.param(f"{PEERS}/ompi/bin/mpirun --bind-to none", "pmix", marks=long, id="openmpi5"),
    pytest.param(f"{PEERS}/mpich/bin/mpiexec", "pmi1", marks=long, id="hydra5")])
def test_mpi_launchers_inside_a_batch_job(cluster, mpi_default, inner, method):
    installed(inner.split()[0])
    cluster.start_slurm(mpi_default)
    assert_job(cluster.sbatch(f"{inner} -n 4 {line(*JOIN)}", "--ntasks-per-node=2"), 4, method)


outer_srun = pytest.mark.parametrize("mpi", [
    pytest.param("none", marks=unsanitized), pytest.param("pmi2", marks=unsanitized), "pmix"])


@outer_srun
def test_wireup_run_inside_srun_makes_a_job_on_each_host(cluster, mpi):
    cluster.start_slurm()
    job = cluster.run("srun", "-N2", f"--mpi={mpi}", WIREUP, "run", "-n", 3, *JOIN)
    assert places(job.out) == sorted(joined(3) * 2)


@outer_srun
@pytest.mark.parametrize("marks", ["TORCHELASTIC_RUN_ID=none", ""], ids=["torchrun", "script"])
def test_ranks_that_are_given_variables_inside_srun_go_by_those(cluster, mpi, marks):
    cluster.start_slurm()
    script = f"""for local in 0 1 2; do
                     RANK=$((SLURM_PROCID * 3 + local)) WORLD_SIZE=6 MASTER_ADDR=h1 \\
                         MASTER_PORT=29500 {marks} "$@" &
                 done; wait"""
    job = cluster.run("srun", "-N2", f"--mpi={mpi}", "sh", "-c", script, "-", *JOIN)
    assert_job(printed(job), 6, "tcp")


def test_a_wrapper_that_only_copies_the_rank_keeps_the_launcher(cluster):
    script = 'RANK=$PMIX_RANK WORLD_SIZE=4 MASTER_ADDR=h1 MASTER_PORT=29500 "$@"; exit'
    job = cluster.run(*cluster.launcher("openmpi4"), "sh", "-c", script, "-", *JOIN)
    assert_job(printed(job), 4, "pmix")


@unsanitized
def test_slurm_steps_and_jobs_at_once_do_not_mix(cluster):
    srun = cluster.launcher("srun-none")
    jobs = [cluster.start(*srun, *JOIN, "ports=7100-7111") for _ in range(2)]
    for job in finish_all(jobs):
        assert places(job.out) == joined(4)
    step = line("srun", "--overlap", *JOIN)
    assert places(cluster.sbatch(f"{step} & {step}; wait", "-n4")) == sorted(joined(4) * 2)


@unsanitized
@pytest.mark.parametrize("outer, inner", [("pmix", "none"), ("pmix", "pmi2"), ("pmi2", "none")])
def test_srun_inside_srun_goes_by_the_inner_step(cluster, outer, inner):
    cluster.start_slurm()
    job = cluster.run("salloc", "-N2", "-n4", "srun", "-N1", "-n1", f"--mpi={outer}",
                      "srun", "--overlap", "-N2", "-n4", f"--mpi={inner}", *JOIN)
    assert_job(printed(job), 4, METHODS[f"srun-{inner}"])


@unsanitized
@pytest.mark.parametrize("launcher", ["srun-none", "srun-pmi2", "srun-pmix"])
def test_with_a_root_the_rank_and_size_still_come_from_srun(cluster, launcher):
    job = cluster.run(*cluster.launcher(launcher), *JOIN, "root=h1:7000")
    assert_job(printed(job), 4, "tcp")


def torchrun(*options):
    return [installed(PEERS / "torch/bin/torchrun"), "--nproc-per-node", 2, *options, "--no-python"]


@long
@unsanitized
def test_torchrun_on_one_host(cluster):
    assert "2 of 2" in cluster.h1.run(*torchrun(), example("ring")).out
    assert json.loads(cluster.h1.run(*torchrun(), WIREUP, "check", "--json", "-").out)["complete"]


@long
@unsanitized
def test_torchrun_on_two_hosts(cluster):
    nodes = [host.start(*torchrun("--nnodes", 2, "--node-rank", node, "--master-addr", "h1"), *JOIN)
             for node, host in enumerate([cluster.h1, cluster.h2])]
    assert_job("".join(map(printed, finish_all(nodes))), 4, "tcp")


@long
@unsanitized
def test_torchrun_inside_srun(cluster):
    cluster.start_slurm("pmix")
    inner = line(*torchrun("--nnodes", 2, "--master-addr", "h1"))
    job = cluster.run("srun", "-N2", "sh", "-c", f"{inner} --node-rank $SLURM_PROCID {line(*JOIN)}")
    assert_job(printed(job), 4, "tcp")


@long
@unsanitized
def test_torchrun_restarts_a_job(cluster):
    script = '"$@" && [ $TORCHELASTIC_RESTART_COUNT$RANK != 01 ]'
    job = cluster.h1.run(*torchrun("--max-restarts", 1), "sh", "-c", script, "-", *JOIN)
    assert places(job.out) == sorted(joined(2) * 2)


@long
@unsanitized
def test_torchrun_restarts_a_job_after_a_failure_on_one_host(cluster):
    """Of the first ranks, h2's fail. Those of h1 run on, until their torchrun hears of that."""
    script = """"$@" || exit
                mkdir first-$(hostname)-$LOCAL_RANK 2>/dev/null || exit 0
                until [ $(ls -d first-* | wc -l) = 4 ]; do sleep 0.1; done
                [ $(hostname) = h1 ] && exec sleep 600"""
    nodes = [host.start(*torchrun("--nnodes", 2, "--max-restarts", 3, "--rdzv-backend", "c10d",
                                  "--rdzv-endpoint", "h1:29400", "--rdzv-id", "run"),
                        "sh", "-c", script, "-", *JOIN) for host in (cluster.h1, cluster.h2)]
    assert places("".join(node.out for node in finish_all(nodes))) == sorted(joined(4) * 2)


# ---- Yama lets a process read a rank's memory if it descends from the one that the rank names ----

TRACED = ["sh", "-c", 'strace -o "trace-$$" -e trace=prctl "$@"; exit', "-", *JOIN]


def named_by_ranks(scratch):
    return sorted(int(pid) for trace in scratch.glob("trace-*")
                  for pid in re.findall(r"PR_SET_PTRACER, (\d+)", trace.read_text()))


@unsanitized
@pytest.mark.parametrize("launcher", ["srun-none", "openmpi4", "hydra4", "hydra4-port"])
def test_ranks_behind_wrappers_let_their_hosts_launcher_read_them(cluster, scratch, launcher):
    installed("strace")
    job = cluster.run(*cluster.launcher(launcher), "sh", "-c", 'echo parent $PPID; exec "$@"', "-",
                      *TRACED)
    parents = sorted(map(int, re.findall(r"parent (\d+)", job.out)))
    assert named_by_ranks(scratch) == parents and len(set(parents)) == 2


@unsanitized
@pytest.mark.parametrize("variables, is_named", [
    ("WIREUP_RANK=$rank WIREUP_SIZE=2 WIREUP_ROOT=./root", True),
    ("RANK=$rank WORLD_SIZE=2 MASTER_ADDR=localhost TORCHELASTIC_RUN_ID=a", True),
    ("WIREUP_RANK=$rank WIREUP_SIZE=2 WIREUP_ROOT=./root WIREUP_SINGLE_COPY=off", False),
    ("WIREUP_BOOT=single", False)], ids=["by-hand", "torchrun", "off", "alone"])
def test_ranks_let_the_script_that_started_them_read_them(network, scratch, variables, is_named):
    installed("strace")
    job = network.run("sh", "-c", f'echo $$; for rank in 0 1; do {variables} "$@" & done; wait',
                      "-", *TRACED)
    assert job.out.count("joined") == 2
    assert named_by_ranks(scratch) == [int(job.out.split()[0])] * 2 * is_named


@unsanitized
def test_ranks_never_open_their_memory_to_all_that_descends_from_pid_1(network, scratch):
    installed("strace")
    job = network.run("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c",
                      'for rank in 0 1; do WIREUP_RANK=$rank "$@" & done; wait', "-", *TRACED,
                      settings={"size": 2, "root": "./root"})
    assert job.out.count("joined") == 2 and named_by_ranks(scratch) == []


@pytest.mark.lab
@unsanitized
def test_hydras_ranks_have_single_copy_under_yama(rxe):
    host, scope = rxe.hosts[0], "/proc/sys/kernel/yama/ptrace_scope"
    before = host.run("cat", scope).out.strip()
    host.configure(f"echo 1 >{scope}")
    try:
        job = host.run(*ordinary_user(), installed("mpiexec.mpich"), "-n", 2,
                       "sh", "-c", '"$@"; exit', "-", *scenario("talk"),
                       settings={"transports": "shm"})
    finally:
        host.configure(f"echo {before} >{scope}")
    assert {route.method for route in routes([job], 2).values()} == {"cma"}
