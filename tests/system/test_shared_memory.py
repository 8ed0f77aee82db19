"""Within one host: transfers that go on without their sender, and the memory that a pair holds."""
import mmap

import pytest
from harness import finish_all, scenario


@pytest.mark.parametrize("single_copy", ["auto", "on"])
@pytest.mark.parametrize("case", ["receive_from_a_sender_that_computes",
                                  "receive_many_and_leave_while_the_sender_computes",
                                  "receive_from_a_sender_that_comes_and_goes"])
def test_a_receiver_finishes_alone(here, cma, case, single_copy):
    here.run_ranks(2, *scenario(case, transport="shm"), settings={"single_copy": single_copy})


@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="the figures are for pages of 4 KiB")
@pytest.mark.parametrize("case", ["exchange_in_lock_step", "rest_after_a_backlog"])
def test_a_pairs_memory_follows_its_backlog(here, case):
    here.run_ranks(2, *scenario(case, transport="shm"))


ON_DEMAND = {"segments_up_to": 0}


@pytest.mark.plain
def test_pairs_of_a_large_job_that_say_little_have_no_segment(here):
    here.run_ranks(17, *scenario("say_little_to_every_rank"))


@pytest.mark.parametrize("sender", [0, 1])
@pytest.mark.parametrize("case", ["keep_order_from_the_link_to_the_segment",
                                  "finish_the_first_large_message_alone"])
def test_either_rank_makes_a_segment_on_demand(here, cma, case, sender):
    ranks = here.run_ranks(2, *scenario(case, sender), settings={**ON_DEMAND, "log": "info"})
    for rank, process in enumerate(ranks):
        assert process.err.count(f"the path to rank {1 - rank} is now over shm (cma)") == 1


@pytest.mark.parametrize("case", ["make_a_segment_at_both_ends", "refuse_a_segment"])
def test_a_segment_on_demand_may_go_unused(here, cma, case):
    here.run_ranks(2, *scenario(case), settings=ON_DEMAND)


def test_a_pair_that_can_make_no_segment_stays_on_its_link_and_says_why(here):
    ranks = here.run_ranks(2, "prlimit", "--fsize=65536", *scenario("stay_on_the_link"),
                           settings=ON_DEMAND)
    assert all("RLIMIT_FSIZE" in rank.out and "slower than it should be" in rank.err
               for rank in ranks)


def test_a_descriptor_behind_data_goes_to_its_own_region(here):
    here.run_ranks(2, "prlimit", "--fsize=524288",
                   *scenario("map_regions_behind_data_on_the_link"), settings=ON_DEMAND)


@pytest.mark.parametrize("size", [8, 16384])
def test_a_rank_that_leaves_with_its_socket_full_is_not_taken_for_dead(here, size):
    here.run_ranks(2, *scenario("leave_with_the_socket_full", size), settings=ON_DEMAND)


@pytest.mark.plain
@pytest.mark.parametrize("other", [{"connect": "all"}, {"segments_up_to": 2}], ids=str)
def test_one_rank_that_wants_its_segments_at_once_gets_them(here, other):
    ranks = [here.start_rank(rank, 2, *scenario("have_a_segment_at_once"),
                             settings={**ON_DEMAND, **(other if rank else {})})
             for rank in range(2)]
    finish_all(ranks)
