"""The torch.distributed backend, with conda-forge's torch and the wheel of Debian's Python."""
import os
import re
import signal

import pytest
from harness import PEERS, SOURCE, finish_all, installed
from python_tools import SCRIPTS

pytestmark = pytest.mark.unsanitized

SLOW = 600  # seconds for many tests in one process
GLOO_PASSES = [line.split()[0] for line in (SCRIPTS / "torch_suite.txt").read_text().splitlines()
               if not line.startswith("#")]
OUR_CASES = ["same_results_as_gloo", "sparse_sums", "works_and_futures", "groups", "init_again",
             "transfers_go_on_without_calls", "stands_in_for_gloo", "refusals", "timeouts",
             "callbacks_wait_for_futures", "storage_outlives_its_tensor", "a_rank_dies"]


@pytest.fixture
def python():
    """First among a test's fixtures, so that a skip comes before the wheel's build."""
    return installed(PEERS / "torch/bin/python")


def variables(package, **more):
    return {"PYTHONPATH": package.packages, "OMP_NUM_THREADS": 1, **more}


def assert_all_passed(names, process):
    outcomes = dict(re.findall(r"^outcome: (\w+) (\w+)$", process.out, re.M))
    assert outcomes == dict.fromkeys(names, "passed"), process.err


def test_pytorchs_own_tests_pass_wherever_gloo_passes(python, package, network):
    assert_all_passed(GLOO_PASSES, network.run(
        python, SCRIPTS / "torch_suite.py", "run", "wireup", *GLOO_PASSES, limit=SLOW,
        env=variables(package)))


def test_our_cases(python, package, network):
    assert_all_passed(OUR_CASES, network.run(
        python, SCRIPTS / "torch_cases.py", *OUR_CASES, limit=SLOW,
        env=variables(package, GLOO_SOCKET_IFNAME="lo")))


def test_training_across_hosts_whose_names_resolve_to_loopback(python, package, network):
    """Two ranks, since with more the two backends may add in different orders."""
    hosts = network.add_hosts(2)
    for host in hosts:
        host.set_names("127.0.0.1 localhost", f"127.0.1.1 {host.name}")

    def torchrun(port, *arguments, **more):
        return [host.start(python.with_name("torchrun"), "--nnodes", 2, "--node-rank", node,
                           "--master-addr", hosts[0].address, "--master-port", port,
                           SOURCE / "examples/train.py", *arguments, env=variables(package, **more))
                for node, host in enumerate(hosts)]

    def weights(nodes):
        return [node.expect("^weights: (.*)")[1] for node in finish_all(nodes, limit=SLOW)]

    on_gloo = weights(torchrun(29500, "gloo", GLOO_SOCKET_IFNAME="eth0"))
    assert weights(torchrun(29501, "wireup")) == on_gloo == [on_gloo[0]] * 2

    first, second = torchrun(29502, "wireup", 10 ** 9)
    first.expect("step 10:", SLOW)
    [worker] = open(f"/proc/{second.pid}/task/{second.pid}/children").read().split()
    os.kill(int(worker), signal.SIGKILL)
    finish_all([first, second], status=1)
    assert re.search(r"wireup: .*rank 1 \(h2\)", first.err)
