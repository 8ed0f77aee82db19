"""Ranks that are short of memory, descriptors or CPUs, and what the fast path may cost."""
import os
import re
import signal

import pytest
from harness import (LONG, SANITIZED, example, is_asleep, is_stopped, scenario, unprivileged,
                     wait_until, with_descriptors)

on_transports = pytest.mark.parametrize("transport", ["shm", "tcp"])


@on_transports
def test_simultaneous_dials_leave_one_link_for_each_pair(here, transport):
    rounds = 1000 if LONG or not SANITIZED else 200
    job = here.launch(3, *scenario("dial_all_at_once", rounds), settings={"transports": transport})
    assert job.finish(limit=300).err == ""


@pytest.mark.unsanitized
@on_transports
@pytest.mark.parametrize("how, count, size", [("blocking", 3000, 1024), ("blocking", 100000, 8),
                                              ("blocking", 100, 30000), ("requests", 8000, 513),
                                              ("requests", 300, 30000)])
def test_a_flood_costs_its_receiver_bounded_memory(here, transport, how, count, size):
    here.run_ranks(16, *scenario("flood_rank_0", how, count, size, transport=transport),
                   settings={"transports": transport})


@pytest.mark.unsanitized
def test_a_ring_of_100_needs_few_descriptors(here, scratch):
    job = here.launch(100, *with_descriptors(64), *unprivileged([example("ring")], scratch))
    assert (job.finish().out, job.err) == ("the token passed 100 of 100 ranks\n", "")


@pytest.mark.unsanitized
def test_a_root_with_few_descriptors_gathers_100_ranks(here, scratch):
    ranks = here.run_ranks(100, *with_descriptors(64), *unprivileged([example("ring")], scratch))
    assert ranks[0].out == "the token passed 100 of 100 ranks\n"


@pytest.mark.unsanitized
def test_all_to_all_names_the_descriptor_limit_and_the_need(here, scratch):
    job = here.launch(100, *with_descriptors(64),
                      *unprivileged(scenario("try_all_to_all"), scratch),
                      settings={"peer_timeout": 2}).finish()
    assert set(re.findall(r"^\w+", job.out, re.M)) <= {"EHOSTUNREACH", "ECONNRESET"}
    error = re.search(r"^EHOSTUNREACH .*RLIMIT_NOFILE.*", job.out, re.M)[0]
    numbers = [int(number) for number in re.findall(r"\d+", re.sub(r"rank \d+", "", error))]
    assert 64 in numbers and any(99 <= number < 400 for number in numbers), error


@pytest.mark.unsanitized
def test_all_to_all_passes_segments_within_the_limit_on_descriptors_in_flight(here, scratch):
    job = here.launch(48, *with_descriptors(100), *unprivileged([example("alltoall")], scratch))
    assert job.finish().out.count("from 48 of 48 ranks") == 48


@on_transports
def test_a_rank_without_descriptors_does_not_spin(here, transport):
    here.run_ranks(3, *scenario("be_dialled_without_descriptors"),
                   settings={"transports": transport, "peer_timeout": 0.5})


@pytest.mark.quick
@pytest.mark.unsanitized
@on_transports
def test_ranks_that_share_a_cpu_hand_it_over(here, transport):
    here.run_ranks(8, "taskset", "--cpu-list", min(os.sched_getaffinity(0)),
                   *scenario("pass_a_token_cheaply", transport=transport),
                   settings={"transports": transport})


@pytest.mark.unsanitized
@on_transports
def test_a_waiting_rank_uses_no_cpu(here, transport):
    here.run_ranks(5, *scenario("wait_idly", transport=transport),
                   settings={"transports": transport})


@pytest.mark.quick
@pytest.mark.unsanitized
def test_small_messages_allocate_nothing(here):
    here.run_ranks(2, *scenario("count_allocations", transport="shm"))


@pytest.mark.quick
def test_a_burst_through_shared_memory_needs_no_further_call(here):
    here.run_ranks(2, *scenario("start_bursts_and_make_no_further_call", transport="shm"))


@pytest.mark.quick
def test_one_look_finds_a_message_that_follows_a_burst(here):
    here.run_ranks(2, *scenario("send_one_more_long_after_a_burst", transport="shm"))


@on_transports
def test_a_probe_loses_nothing_of_a_dead_senders_burst(here, transport):
    sender, prober = here.start_ranks(
        2, *scenario("die_in_a_burst_during_a_probe", transport=transport),
        settings={"transports": transport})
    prober.expect("probing")
    wait_until(lambda: is_asleep(prober.pid), "the probe to sleep")
    prober.signal(signal.SIGSTOP)
    wait_until(lambda: is_stopped(prober.pid), "the rank to stop")
    here.mark("held")
    sender.finish()
    prober.signal(signal.SIGCONT)
    prober.finish()


@pytest.mark.parametrize("count", [5, 12, 60])
def test_a_burst_through_shared_memory_outlives_its_sender(here, count):
    ranks = here.start_ranks(2, *scenario("die_in_a_burst", count, transport="shm"))
    ranks[0].finish()
    here.mark("dead")
    ranks[1].finish()


@pytest.mark.unsanitized
def test_small_messages_make_no_system_call(here, scratch):
    ranks = here.run_ranks(2, "sh", "-c", 'exec strace -o "trace-$WIREUP_RANK" "$@"', "-",
                           *scenario("take_turns_between_markers", transport="shm"))
    for number, rank in enumerate(ranks):
        trace = (scratch / f"trace-{number}").read_text()
        calls = re.search(r'(?s)write\(1, "begin.*?\n(.*)write\(1, "end', trace)[1].splitlines()
        assert len(calls) < int(rank.expect(r"end (\d+)")[1]) / 100, calls[:20]
