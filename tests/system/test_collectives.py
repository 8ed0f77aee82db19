"""Reductions, all-to-all and the forms that do not block: on one host, and across test hosts."""
import os
import re
from typing import Any

import pytest
from command_tools import blame, report_of
from fabric_tools import run_across
from harness import finish_all, scenario, start_across

EVERY_PAIRING = ["everywhere"] if os.environ.get("LONG") == "yes" else []

# The host of each rank. Some hosts have several, which need not be neighbours.
PLACEMENTS = ["ab", "abc", "abab", "abcde", "aaabcc", "abacaba", "abcdefgh", "abbcdeffb"]


def run_placed(network: Any, placement: str, *command: Any, **settings: Any) -> list[Any]:
    hosts = network.hosts or network.add_hosts(len(set(placement)))
    ranks = start_across([hosts[ord(letter) - ord("a")] for letter in placement],
                         *scenario(*command), settings=settings)
    return list(finish_all(ranks))


def sanitized_only_if(chosen: Any, values: Any) -> list[Any]:
    return [pytest.param(value, marks=[] if value in chosen else [pytest.mark.plain])
            for value in values]


@pytest.mark.parametrize("size", sanitized_only_if([1, 3], range(1, 10)))
def test_every_type_and_operation_on_one_host(here: Any, size: int) -> None:
    here.launch(size, *scenario("reductions_match_the_reference", 1, *EVERY_PAIRING)).finish()


@pytest.mark.parametrize("placement", sanitized_only_if(["abab"], PLACEMENTS))
def test_every_type_and_operation_across_hosts(network: Any, placement: str) -> None:
    run_placed(network, placement, "reductions_match_the_reference", len(set(placement)),
               *EVERY_PAIRING)


@pytest.mark.parametrize("placement", sanitized_only_if(["abb"], ["abb", "abcb"]))
def test_many_segments_across_hosts(network: Any, placement: str) -> None:
    run_placed(network, placement, "reduce_many_segments")


@pytest.mark.plain
def test_some_pairs_on_a_host_have_no_shared_memory(here: Any) -> None:
    for case in ["reductions_match_the_reference", 1], ["reduce_many_segments"]:
        finish_all([here.start_rank(rank, 3, *scenario(*case),
                                    settings={"transports": "tcp"} if rank == 1 else {})
                    for rank in range(3)])


@pytest.mark.plain
@pytest.mark.parametrize("placement", ["aaaaa", "abcab"])
def test_every_rank_and_every_run_get_the_same_bits(network: Any, placement: str) -> None:
    outputs = {rank.out for late in (0, 3)
               for rank in run_placed(network, placement, "sum_inexact_floats", late)}
    assert len(outputs) == 1 and outputs.pop().startswith("hash ")


@pytest.mark.unsanitized
@pytest.mark.parametrize("placement", ["aaa", "abab"])
def test_scratch_memory_is_bounded(network: Any, placement: str) -> None:
    run_placed(network, placement, "a_large_allreduce_takes_little_memory")


@pytest.mark.plain
def test_each_host_reduces_first_and_sends_under_twice_the_data(network: Any) -> None:
    size, hosts = 2_000_000, network.add_hosts(3)
    ranks = start_across(hosts * 2, *scenario("allreduce_on_cue", size))
    before = [host.sent_bytes() for host in hosts]
    network.processes.mark("counting")
    for rank in ranks:
        rank.expect("reduced")
    for host, sent in zip(hosts, before):
        assert 4 / 3 < (host.sent_bytes() - sent) / size < 1.5
    network.processes.mark("counted")
    finish_all(ranks)


@pytest.mark.quick
@pytest.mark.parametrize("case, size", [
    ("alltoall_moves_parts_of_any_size", 1), ("alltoall_moves_parts_of_any_size", 5),
    ("several_collectives_are_under_way", 3), ("collectives_advance_with_no_call", 3),
    ("a_disagreement_outruns_the_leaving_that_follows", 4)])
def test_on_one_host(here: Any, case: str, size: int) -> None:
    here.launch(size, *scenario(case)).finish()


@pytest.mark.plain
def test_an_alltoall_with_more_ranks_than_its_window(here: Any) -> None:
    here.launch(19, *scenario("alltoall_moves_parts_of_any_size")).finish()


def test_without_blocking_across_hosts_and_by_multicast(network: Any) -> None:
    for case in "several_collectives_are_under_way", "collectives_advance_with_no_call":
        for rank in run_placed(network, "abb", case, broadcast="multicast"):
            assert "tree" not in rank.err


def test_in_a_subjob_across_hosts(network: Any) -> None:
    run_placed(network, "aabab", "reduce_in_a_subjob")


def test_an_absent_rank_adds_nothing(here: Any) -> None:
    finish_all([here.start_rank(rank, 4, *scenario("reduce_round_a_gap"),
                                settings={"join_timeout": 1}) for rank in (0, 2, 3)])


@pytest.mark.parametrize("placement", sanitized_only_if(["aa"], ["aa", "aaaaa", "abcab"]))
def test_ranks_that_disagree_are_all_told_on_what(network: Any, placement: str) -> None:
    said = "".join(rank.out for rank in run_placed(network, placement, "ranks_disagree"))
    for values in ("3", "4"), ("WU_INT32", "WU_FLOAT32"), ("wu_fence", "wu_allgather"):
        either = "|".join(values)
        assert re.search(rf"rank \d \(\w+\) has ({either}), and rank \d \(\w+\) has ({either})\.",
                         said), values


@pytest.mark.parametrize("placement", sanitized_only_if(["aab"], ["aab", "aaaaa", "abcab"]))
def test_a_death_at_each_stage_ends_every_call(network: Any, placement: str) -> None:
    said = "".join(rank.out for rank in run_placed(network, placement, "a_rank_dies_at_each_stage"))
    assert "failed" in said and "ended" in said


# ---- perf allreduce ----

@pytest.mark.quick
def test_perf_allreduce_verifies_and_judges(here: Any) -> None:
    report = report_of(here, "perf", "allreduce", "-n", 3, "-s", "7,200K", "--count", 5, "--verify",
                       "--min-bandwidth", "9000GB", status=1)
    assert blame(report) == [("slow", [])] * 2
    assert [(row["size"], row["transport"], row["messages"]) for row in report["results"]] == [
        (8, "shm", 5), (204800, "shm", 5)]
    assert all(row["bytes_per_s"] == pytest.approx(row["size"] / row["mean_us"] * 1e6)
               for row in report["results"])


@pytest.mark.plain
def test_perf_allreduce_finds_wrong_sums(network: Any) -> None:
    hosts = network.add_hosts(2)
    hosts[1].filter_input("meta l4proto tcp meta length > 3000 @th,16000,32 set 0x7f7f7f7f")
    report = run_across(hosts, "perf", "allreduce", "-s", 4000, "--count", 5, "--verify", status=1)
    assert blame(report) == [("corrupt", [1])]
