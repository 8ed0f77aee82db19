"""The lab itself: what the tests on RDMA rely on."""
import signal

import pytest
from harness import Lab, finish_all, ordinary_user, routes, scenario, start_across

pytestmark = pytest.mark.lab


def test_ranks_of_an_ordinary_user_meet(lab):
    ranks = start_across(lab.hosts[:2], *ordinary_user(), *scenario("talk"),
                         settings={"transports": "tcp"})
    assert routes(finish_all(ranks), 2)[0, 1].method == "eth0"


def test_a_process_has_input_output_and_signals(rxe):
    process = rxe.hosts[1].start("sh", "-c", "read x; echo $x on $(hostname); exec sleep 99")
    process.tell("word")
    process.expect("^word on h1$")
    process.signal(signal.SIGTERM)
    process.finish(-signal.SIGTERM)
    assert "No such file" in rxe.hosts[0].run("missing", status=127).err


def test_a_test_leaves_nothing_to_the_next(request, machines):
    look = ["sh", "-c", "PATH=$PATH:/usr/sbin;"
            "ip -o addr; ip -br link; ip route; rdma link; pidof sleep; nft list tables"]
    with Lab(request, machines["rxe"]) as lab:
        before = lab.hosts[0].run(*look).out
        lab.hosts[0].configure("ip link add link eth0 name v up type macvlan",
                               "rdma link add extra type rxe netdev v",
                               "ip addr add 10.9.0.1/24 dev eth0", "setsid sleep 99 &")
        lab.hosts[0].filter_input("udp dport 4791 drop")
        boot = lab.machines.popen
    with Lab(request, machines["rxe"]) as lab:
        assert lab.machines.popen is boot
        assert lab.hosts[0].run(*look).out == before


@pytest.mark.long
def test_a_crashed_host_is_replaced(request, machines):
    with Lab(request, machines["siw"]) as lab:
        lab.hosts[1].run("sh", "-c", "echo c >/proc/sysrq-trigger", status=125)
    with Lab(request, machines["siw"]) as lab:
        assert lab.hosts[1].run("hostname").out == "h1\n"
