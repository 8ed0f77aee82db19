"""Sub-jobs when ranks die, stall and are replaced. tests/conformance/subjobs.c has the rest."""
import random
import re
import signal

import pytest
from harness import LONG, example, finish_all, scenario, wait_until


@pytest.mark.parametrize("seed", range(100 if LONG else 3))
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_survivors_agree_however_ranks_are_killed(here, transport, seed):
    """The ranks shrink again and again, so each kill meets another step of the agreement."""
    ranks = here.start_ranks(7, *scenario("shrink_until_two_are_left"),
                             settings={"transports": transport})
    for rank in ranks:
        rank.expect("^1 ")
    chance = random.Random(seed)
    living = list(ranks)
    while len(living) > 2:
        living.pop(chance.choice([0, chance.randrange(len(living))])).signal(signal.SIGKILL)
        if chance.random() < 0.5 and len(living) > 2:
            lines = living[0].out.count("\n")
            wait_until(lambda: living[0].out.count("\n") > lines, "another agreement")
    finish_all(living)
    results = {}
    for rank in ranks:
        for turn, members in re.findall(r"^(\d+) (\d+)\n", rank.out, re.M):
            assert results.setdefault(turn, members) == members
    assert living[0].out.split()[-1] == "".join(str(ranks.index(rank)) for rank in living)


@pytest.mark.quick
def test_a_stuck_rank_is_left_out_and_does_not_go_on_alone(here):
    here.run_ranks(3, *scenario("shrink_without_a_stuck_rank"))


@pytest.mark.quick
def test_a_subset_that_timed_out_can_be_made_later(here):
    here.run_ranks(3, *scenario("subset_after_a_timeout"))


def test_an_aborted_send_stays_aborted_when_its_receiver_leaves(here):
    here.run_ranks(2, *scenario("abort_in_a_subjob_that_is_left"))


@pytest.mark.quick
def test_a_subjob_knows_of_a_member_that_died_before_it_was_made(here):
    here.run_ranks(2, *scenario("receive_in_a_subjob_that_was_made_with_a_dead_rank"))


@pytest.mark.quick
def test_the_job_may_be_left_during_a_collective_of_its_subjob(here):
    here.run_ranks(2, *scenario("leave_the_job_during_a_collective_of_its_subjob"))


@pytest.mark.quick
def test_a_member_that_was_never_connected_counts_as_gone(here):
    here.run_ranks(8, *scenario("disconnect_from_an_unused_member"))


@pytest.mark.unsanitized
def test_ten_times_the_subjobs_cost_about_ten_times_as_much(here):
    here.run_ranks(2, *scenario("make_many_subjobs"))


def test_a_sum_stays_right_while_every_rank_is_killed_and_replaced(network):
    def report(size, after):
        """Waits until the team of this size has finished a later step."""
        def find():
            return next((found for rank in team
                         for found in re.findall(pattern, rank.out[-2000:], re.M)
                         if int(found[0]) > after and int(found[1]) == size), None)
        step, _, _, address = wait_until(find, f"a team of {size}")
        return int(step), address

    pattern = r"^step (\d+): (\d+) ranks, sum (\d+), at (\S+)\n"
    host = network.add_host()
    team = host.start_ranks(3, example("elastic"))
    everyone = list(team)
    step, _ = report(3, 0)
    for victim in 1, 0, 0, 2, 0:
        team.pop(victim).signal(signal.SIGKILL)
        step, address = report(2, step)
        team.append(host.start(example("elastic"), address))
        everyone.append(team[-1])
        step, _ = report(3, step)
    assert [rank.status for rank in team] == [None] * 3
    sums = [found for rank in everyone for found in re.findall(pattern, rank.out, re.M)]
    assert len(sums) >= 11
    assert all(int(total) == int(step) * 500500 for step, _, total, _ in sums)
