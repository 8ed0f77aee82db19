"""Launchers that only set variables, and variables that make no sense."""
import json
import re
import socket
import sys

import pytest
from harness import SOURCE, WIREUP, finish_all, joined, places, refusal, scenario, wait_until

pytestmark = pytest.mark.plain
JOIN = scenario("try_to_join")
HOLD_PORTS = """import socket, sys
held = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
print("holding", flush=True)
input()
for each in held:
    each.setblocking(False)
    try:
        print("visited", each.accept()[1])
    except BlockingIOError:
        pass
"""


def torch(rank, size=2, **more):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "10.77.0.1", "MASTER_PORT": 29500,
            **more}


def slurm(rank, **more):
    return {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NODELIST": "10.77.0.[1-2]",
            "SLURM_JOB_ID": 5, "SLURM_STEP_ID": 0, **more}


def leader_worker_set(rank, **more):
    return {"LWS_WORKER_INDEX": rank, "LWS_GROUP_SIZE": 2, "LWS_LEADER_ADDRESS": "10.77.0.1",
            **more}


def flux(rank, **more):
    return {"FLUX_TASK_RANK": rank, "FLUX_JOB_SIZE": 2, "FLUX_JOB_NNODES": 2, "FLUX_JOB_ID": "f2",
            **more}


def pals(rank, **more):
    return {"PALS_RANKID": rank, "PALS_APID": "app", "PALS_LOCAL_SIZE": 1, **more}


def outputs(ranks):
    return "".join(rank.out for rank in finish_all(ranks))


def hold(host, *ports):
    holder = host.start(sys.executable, "-c", HOLD_PORTS, *ports)
    holder.expect("holding")
    return holder


@pytest.mark.parametrize("ports", ["", "29500-29505", "29495-29501"])
@pytest.mark.parametrize("taken", [False, True])
def test_master_port_is_left_alone(here, network, ports, taken):
    hosts = network.add_hosts(2)
    store = hold(hosts[0], 29500) if taken else None
    ranks = [hosts[rank // 4].start(*scenario("talk_when_told"), env=torch(rank, 5),
                                    settings={"ports": ports}) for rank in range(5)]
    for rank in ranks:
        rank.expect("joined")
    assert any(port == 29500 for _, port in hosts[0].listeners()) == taken
    here.mark("go")
    finish_all(ranks)
    if store:
        store.tell()
        assert store.finish().out == "holding\n"


TWO_JOBS = {
    "master-port": (torch, "MASTER_PORT", 29500, 29501),
    "run-id": (torch, "TORCHELASTIC_RUN_ID", "a", "b"),
    "job-setting": (torch, "WIREUP_JOB", "a", "b"),
    "slurm-job": (slurm, "SLURM_JOB_ID", 5, 6),
    "slurm-step": (slurm, "SLURM_STEP_ID", 0, 1),
    "slurm-wrapper": (lambda rank, **more: torch(rank, **slurm(rank, **more)),
                      "SLURM_STEP_ID", 0, 1),
    "slurm-requeue": (slurm, "SLURM_RESTART_COUNT", "", 1),
}


@pytest.mark.parametrize("launcher, variable, old, new", TWO_JOBS.values(), ids=TWO_JOBS)
def test_jobs_that_dial_the_same_ports_do_not_mix(network, launcher, variable, old, new):
    hosts = network.add_hosts(2)

    def start(rank, value):
        return hosts[rank].start(*JOIN, "ports=7100-7104", env=launcher(rank, **{variable: value}))

    # Each is what the other waits for, if they could mix.
    old_root = start(0, old)
    port = wait_until(lambda: dict(hosts[0].listeners()).get("10.77.0.1"), "rank 0 to listen")
    stranger = hosts[1].start(*JOIN, f"ports={port}", "join_timeout=0.5",
                              env=launcher(1, **{variable: new}))
    assert "belongs to another job" in refusal(stranger, "ETIMEDOUT")
    assert places(outputs([start(1, new), start(0, new)])) == joined(2)
    assert old_root.out == ""
    assert places(outputs([old_root, start(1, old)])) == joined(2)


def test_hosts_whose_restart_counts_differ_meet(network):
    ranks = [host.start(*JOIN, env=torch(rank, TORCHELASTIC_RESTART_COUNT=rank))
             for rank, host in enumerate(network.add_hosts(2))]
    assert places(outputs(ranks)) == joined(2)


def test_rank_0_steps_past_ports_that_another_program_has(network):
    hosts = network.add_hosts(2)
    text = refusal(hosts[1].start(*JOIN, "join_timeout=0.1", env=torch(1)), "ETIMEDOUT")
    ports = re.search(r"port (\d+) or (\d+) or (\d+) or (\d+) or (\d+)", text).groups()
    hold(hosts[0], *ports[:4])
    ranks = [host.start(*JOIN, env=torch(rank)) for rank, host in enumerate(hosts)]
    assert places(outputs(ranks)) == joined(2)
    hold(hosts[0], ports[4])
    assert ports[4] in refusal(hosts[0].start(*JOIN, env=torch(0)), "EADDRINUSE")


def test_the_root_setting_overrides_where_the_launchers_ranks_meet(network):
    ranks = [host.start(*JOIN, "root=10.77.0.1:7000", env=torch(rank, MASTER_ADDR="unknown"))
             for rank, host in enumerate(network.add_hosts(2))]
    assert places(outputs(ranks)) == joined(2)


@pytest.mark.parametrize("launcher, more, count", [
    (leader_worker_set, {}, 2), (flux, {"FLUX_JOB_NNODES": 1}, 1),
    (flux, {"WIREUP_ROOT": "10.77.0.1:7000"}, 2), (pals, {"PMI_SIZE": 2, "PALS_LOCAL_SIZE": 2}, 1),
    (pals, {"WIREUP_SIZE": 2, "WIREUP_ROOT": "10.77.0.1:7000"}, 2)])
def test_launchers_without_pmi_give_each_rank_its_place(network, launcher, more, count):
    hosts = network.add_hosts(count)
    ranks = finish_all([hosts[rank % count].start(*JOIN, env=launcher(rank, **more))
                        for rank in range(2)])
    assert [rank.out for rank in ranks] == ["joined 0 of 2\n", "joined 1 of 2\n"]


@pytest.mark.parametrize("variables", [
    flux(0, FLUX_JOB_SIZE=1, FLUX_JOB_NNODES=1), pals(0, PMI_SIZE=1), pals(0, WIREUP_SIZE=1),
    leader_worker_set(0, LWS_GROUP_SIZE=1), {"JSM_NAMESPACE_SIZE": 1},
    {"PBS_VNODENUM": 0, "PBS_NODENUM": 0}, {"MP_CHILD": 0}, {"AWS_BATCH_JOB_NODE_INDEX": 0}])
def test_a_launchers_only_rank_runs_alone(network, variables):
    assert network.run(*JOIN, env=variables).out == "joined 0 of 1\n"


@pytest.mark.parametrize("variables", [flux(0), pals(0), {"JSM_NAMESPACE_SIZE": 2}])
def test_check_starts_no_local_ranks_in_place_of_a_launchers(network, variables):
    assert "does not say where rank 0 is" in network.run(WIREUP, "check", env=variables,
                                                         status=2).err


@pytest.mark.parametrize("variables, method", [
    (flux(1, PMI_FD=9, PMI_RANK=1, PMI_SIZE=2), "pmi1"),
    (pals(1, PMIX_NAMESPACE="app", PMIX_RANK=1), "pmix"),
    (pals(1, **slurm(1)), "srun"), (pals(1, **torch(1)), "the launcher")])
def test_the_richest_of_a_launchers_variables_win(network, variables, method):
    info = network.run(WIREUP, "info", "--json", "-", env=variables, settings={"transports": "tcp"})
    found = json.loads(info.out)["results"][0]["launcher"]
    assert method in (found["boot"], found["detected"]) and found["rank"] == 1


def start_pods(network, **settings):
    """As the kubelet would, for the manifest in examples/. DNS is a line in /etc/hosts."""
    manifest = (SOURCE / "examples/kubernetes-job.yaml").read_text()
    size = int(re.search(r'WIREUP_SIZE\s+value: "(\d+)"', manifest)[1])
    assert re.findall(r"(?:completions|parallelism): (\d+)", manifest) == [str(size)] * 2
    service, job = re.findall(r"^metadata:\n  name: (\S+)", manifest, re.M)
    assert f"subdomain: {service}\n" in manifest and f"job-name: {job}\n" in manifest
    domain = f"{service}.default.svc.cluster.local"
    pods = []
    for index, host in enumerate(network.add_hosts(size)):
        host.set_names(f"{host.address} {job}-{index}.{domain} {job}-{index}",
                       f"10.77.0.1 {job}-0.{domain}")
        host.configure(f"hostname {job}-{index}")
        pods.append(host.start(*JOIN, env={"JOB_COMPLETION_INDEX": index},
                               settings={"size": size, "job": "uid", "key": "k", **settings}))
    return pods


def test_the_pods_of_an_indexed_job_find_pod_0(network):
    pods = start_pods(network)
    assert places(outputs(pods)) == joined(4) and not any(pod.err for pod in pods)


def test_pods_without_a_size_are_told_to_set_it(network):
    for pod in start_pods(network, size=""):
        assert "WIREUP_SIZE" in refusal(pod, "EINVAL")


NONSENSE = {
    "RANK=1": "WORLD_SIZE",
    "WORLD_SIZE=4": "RANK",
    "RANK=0 WORLD_SIZE=4": "MASTER_ADDR",
    "RANK=4 WORLD_SIZE=4 MASTER_ADDR=localhost": "RANK=4.*WORLD_SIZE=4",
    "RANK=x WORLD_SIZE=4 MASTER_ADDR=localhost": 'RANK is "x"',
    "RANK=1 WORLD_SIZE=4 MASTER_ADDR=localhost WIREUP_SIZE=3": "4 ranks.*size=3",
    "RANK=1 WORLD_SIZE=4 MASTER_ADDR=localhost WIREUP_RANK=2": "rank 1.*rank=2",
    "RANK=0 WORLD_SIZE=1 MASTER_ADDR=x SLURM_STEP_NUM_TASKS=4": "WORLD_SIZE=1.*TASKS=4",
    "RANK=0 WORLD_SIZE=1 MASTER_ADDR=x PMI_RANK=2 PMI_SIZE=4": "WORLD_SIZE=1.*PMI_SIZE=4",
    "SLURM_PROCID=0 SLURM_NODEID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=a,b": "WIREUP_ROOT",
    "SLURM_PROCID=3": "SLURM_STEP_NUM_TASKS",
    "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0": "contradict",
    "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=0": "WIREUP_ROOT",
    "PMI_RANK=0 PMI_SIZE=4": "PMI_FD",
    "PMI_FD=99 PMI_RANK=0 PMI_SIZE=4": "PMI_FD=99 is not an open socket",
    "PMI_FD=99 PMI_SIZE=4": "PMI_RANK",
    "PMI_PORT=nonsense PMI_ID=0": "host:port",
    "PMIX_RANK=0": "PMIX_NAMESPACE",
    "PMIX_NAMESPACE=job": "PMIX_RANK",
    "OMPI_COMM_WORLD_SIZE=4": "PMIX_NAMESPACE",
    "JOB_COMPLETION_INDEX=999 WIREUP_SIZE=1000": "WIREUP_ROOT",
    "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=2": "Flux .* -o pmi=simple",
    "FLUX_JOB_SIZE=2": "FLUX_TASK_RANK",
    "PALS_RANKID=0 PALS_APID=a": "PALS .* --pmi=pmix.*WIREUP_SIZE",
    "PALS_RANKID=1 PALS_APID=a PMI_RANK=1 PMI_SIZE=2": "PALS .* --pmi=pmix",
    "LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2": "WIREUP_ROOT",
    "LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=leader": "LWS_WORKER_INDEX",
    "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2": "jsrun .*WIREUP_ROOT",
    "MV2_COMM_WORLD_SIZE=2": "mpirun_rsh",
    "ALPS_APP_PE=1": "aprun",
    "MP_CHILD=1": "IBM POE .*WIREUP_ROOT",
    "AWS_BATCH_JOB_NODE_INDEX=1": "AWS Batch.*WIREUP_ROOT",
    "HOROVOD_SIZE=2": "horovodrun",
    "PBS_VNODENUM=1": "pbsdsh",
    "PBS_NODENUM=1": "pbsdsh",
    "WIREUP_BOOT=pmix": "mpirun",
    "WIREUP_BOOT=pmi1": "mpiexec",
}


@pytest.mark.parametrize("variables", NONSENSE)
def test_variables_that_make_no_sense_never_give_a_job_of_one(network, variables):
    assert re.search(NONSENSE[variables],
                     refusal(network.start("env", *variables.split(), *JOIN), "EINVAL"))


@pytest.mark.parametrize("variables, words", [
    ("PMIX_NAMESPACE=job PMIX_RANK=0", "no PMIx server"),
    ("PMIX_NAMESPACE=job PMIX_RANK=0 PMIX_SERVER_URI41=gone.0;tcp4://127.0.0.1:7000",
     "no PMIx server"),
    ("PMI_PORT=127.0.0.1:7000 PMI_ID=0", "PMI_PORT=127.0.0.1:7000")])
def test_variables_of_a_server_that_is_gone_never_give_a_job_of_one(cluster, variables, words):
    case = scenario("fail_to_join_twice") if "PMIX" in variables else JOIN
    assert words in refusal(cluster.start("env", *variables.split(), *case), "EHOSTUNREACH")


@pytest.mark.quick
def test_boot_single_runs_alone_whatever_the_variables(here):
    assert here.run(*JOIN, "boot=single", env=torch(1)).out == "joined 0 of 1\n"


@pytest.mark.quick
@pytest.mark.parametrize("reply, error, words", [
    (None, "ETIMEDOUT", "did not answer"), (b"", "ECONNRESET", "closed its socket"),
    (b"cmd=response_to_init rc=-1 msg=no\n", "EPROTO", "rc=-1 msg=no"),
    (b"\xff\0junk\n", "EPROTO", "response_to_init"), (b"x" * 5000, "EPROTO", "a line of over")],
    ids=["silent", "closed", "refuses", "junk", "endless"])
def test_a_pmi_launcher_that_misbehaves_is_named(here, reply, error, words):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if reply is not None:
            ours.sendall(reply)
            ours.shutdown(socket.SHUT_WR)
        rank = here.start(*JOIN, "join_timeout=0.3", pass_fds=[theirs.fileno()],
                          env={"PMI_FD": theirs.fileno(), "PMI_RANK": 0, "PMI_SIZE": 2})
        assert words in refusal(rank, error)
