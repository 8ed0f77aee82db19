"""What a client of the manager, or a user of the verbs transport, is told on the double."""
import re

import pytest
from command_tools import report_of
from harness import WIREUP, finish_all, refusal, routes, scenario
from verbs_tools import ONLY_TCP, ONLY_VERBS, manager

TIDY = {"leaks": 1}
in_each_callback = pytest.mark.parametrize("callback", ["describe", "prepare", "connected"])


def run(double, size, *case, method="oob", options=TIDY):
    return finish_all(double.start_ranks(size, *manager(*case), options=options,
                                         settings={**ONLY_TCP, "cm": method}))


def test_a_bad_lane_is_explained_at_both_ends(double):
    mistakes = {"no-cq": "it needs `pd`, `send_cq` and `recv_cq`",
                "foreign-pd": "its PD, CQs and SRQ must be made in wu_cm_context",
                "type": "`type` is 3, but it takes IBV_QPT_RC or IBV_QPT_UD",
                "mtu": "`mtu` is 1024, but it takes IBV_MTU_256 to IBV_MTU_4096"}
    for rank in run(double, 2, "describe_bad_lanes", *mistakes):
        for words, line in zip(mistakes.values(), rank.out.splitlines(), strict=True):
            assert line.endswith(f"`describe` on rank 1 gave a bad lane 0: {words}")


@pytest.mark.parametrize("size, case", [(2, "misuse_a_client"), (2, "bad_calls_are_refused"),
                                        (1, "give_too_long_a_hello")])
def test_a_mistake_of_the_client_is_explained(double, size, case):
    run(double, size, case)


@in_each_callback
@pytest.mark.parametrize("actor, method", [(0, "oob"), (1, "xrc")])
def test_a_client_closes_in_a_callback_and_its_name_serves_again(double, callback, actor, method):
    run(double, 2, "close_in_a_callback", callback, actor, method=method)


@in_each_callback
@pytest.mark.parametrize("actor", [0, 1])
def test_a_rank_gives_up_on_another_in_a_callback(double, callback, actor):
    run(double, 2, "give_up_in_a_callback", callback, actor)


@pytest.mark.parametrize("transport", ["shm", "verbs"])
def test_giving_up_in_a_callback_loses_no_send_that_has_ended(double, transport):
    case = manager("send_and_give_up_in_a_callback", "connected", 0, transport=transport)
    finish_all(double.start_ranks(2, *case, options=TIDY, settings={"transports": transport}))


def test_sends_in_a_callback_keep_their_order_on_shared_memory(double):
    case = manager("keep_order_in_a_callback", transport="shm")
    finish_all(double.start_ranks(2, *case, options=TIDY, settings={"transports": "shm"}))


def test_leaving_closes_a_forgotten_client(double):
    run(double, 2, "leave_without_closing", options={"xrc": 0})


def test_ports_of_two_subnets_are_both_described(double):
    ranks = [double.host(1 + rank, subnet=rank, **TIDY).start_rank(
        rank, 2, *manager("fail_to_connect"), settings=ONLY_TCP) for rank in range(2)]
    for rank in ranks:
        assert re.search(r"no address of rank \d \(double0:1.*\) reaches one of rank \d "
                         r"\(double0:1.*\): add a route", refusal(rank, "EHOSTUNREACH"))


@pytest.mark.parametrize("kib, step", [(16, "create its RDMA queues"),
                                       (1024, "register memory for RDMA")])
@pytest.mark.parametrize("short", [0, 1])
def test_one_rank_short_of_locked_memory_falls_back_and_leaks_nothing(double, short, kib, step):
    """The double has a limit of its own, which holds for root too."""
    limit = ["prlimit", f"--memlock={kib << 10}"]
    ranks = finish_all([
        double.host(1 + rank, **TIDY, memlock=kib << 10 if rank == short else 1 << 30).start_rank(
            rank, 2, *limit, *scenario("talk", transport="tcp"),
            settings={"transports": "verbs,tcp"}) for rank in range(2)])
    for route in routes(ranks, 2).values():
        assert f"rank {short} cannot {step}" in route.reason
        assert f"is {kib} KiB, and it needs" in route.reason and "ulimit -l" in route.reason


def test_info_shows_a_port_that_is_down_beside_one_that_works(double):
    host = double.host(3, ports=2, active=2, mtu=2048, pkeys="ffff,8001")
    ports = report_of(host, "info", settings=ONLY_VERBS)["results"][0]["rdma"]
    assert [port["usable"] for port in ports] == [False, True]
    out = host.run(WIREUP, "info", settings=ONLY_VERBS).out
    assert re.search(r"double0:2 +InfiniBand, active, MTU 2048, \S+ Gbit/s, LID 32; "
                     r"P_Key 0xffff, 0x8001; by xrc, oob\n", out)
    assert "double0:1 is not active but down: check its cable" in out
