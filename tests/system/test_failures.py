"""Ranks that are killed, stopped, or spoil what they share."""
import os
import re
import signal
import time

import pytest
from harness import (BUILD, LONG, example, finish_all, is_running, is_stopped, scenario,
                     start_across, wait_until)

LOCAL_PATHS = {"cma": {"single_copy": "on"}, "copy": {"single_copy": "off"},
               "tcp": {"transports": "tcp"}}
on_local_paths = pytest.mark.parametrize("path", LOCAL_PATHS.values(), ids=LOCAL_PATHS)
PATIENT = {"peer_timeout": 600}  # so that no time limit is what ends a wait


@pytest.mark.quick
@on_local_paths
@pytest.mark.parametrize("delay", [n / 400 for n in range(20)] if LONG else [0.005])
def test_a_kill_in_a_large_transfer_spares_the_others(here, path, delay):
    ranks = here.start_ranks(4, *scenario("stream_until_a_rank_dies", 2),
                             settings={**path, **PATIENT})
    victim = ranks.pop(2)
    victim.expect("streaming")
    time.sleep(delay)
    victim.signal(signal.SIGKILL)
    assert all("survived" in rank.out for rank in finish_all(ranks))


@pytest.mark.parametrize("victim", ["ranks", "launcher"])
def test_a_killed_job_leaves_nothing_behind(network, scratch, victim):
    places = ["/dev/shm", "/run", "/var/tmp", "/tmp"]
    places = [place for place in places if not BUILD.is_relative_to(place)]
    network.configure(*(f"mount --no-mtab -t tmpfs none {place}" for place in places))
    job = network.launch(4, *scenario("talk_and_stay"), flags=["--keep-going"], env={"HOME": "."})
    job.expect(r"(?s)(staying.*){4}")
    pids = [int(pid) for pid in re.findall(r"staying (\d+)", job.out)]
    for pid in pids if victim == "ranks" else [job.pid]:
        os.kill(pid, signal.SIGKILL)

    wait_until(lambda: not job.family() and not any(map(is_running, pids)), "the job to vanish")
    assert network.run("find", *places, "-mindepth", 1).out == ""
    assert sorted(os.listdir(scratch)) == [f"connected-{rank}" for rank in range(4)]
    assert "4 of 4" in network.launch(4, example("ring")).finish().out


@pytest.mark.quick
def test_sockets_of_a_killed_job_do_not_stop_the_next(here, scratch):
    settings = {"run_dir": scratch}
    killed = here.start_ranks(3, *scenario("talk_when_told"), settings=settings)
    for rank in killed:
        rank.expect("joined")
    killed.append(here.start_rank(0, 3, example("ring"), settings=settings))
    wait_until((scratch / "root").exists, "rank 0 to listen")
    for rank in killed:
        rank.signal(signal.SIGKILL)
    finish_all(killed, -signal.SIGKILL)
    assert "3 of 3" in here.run_ranks(3, example("ring"), settings=settings)[0].out


def outlive_rank_0(here, ranks):
    ranks[0].finish(-signal.SIGKILL)
    here.mark("dead")
    return {rank.out for rank in finish_all(ranks[1:])}


@pytest.mark.quick
@on_local_paths
def test_the_others_connect_after_rank_0_dies(here, path):
    ranks = here.start_ranks(4, *scenario("talk_after_rank_0_dies"), settings={**path, **PATIENT})
    assert outlive_rank_0(here, ranks) == {"rank 0 gives ECONNRESET\n"}


def test_other_hosts_connect_after_rank_0_dies(here, network):
    ranks = start_across(network.add_hosts(3), *scenario("talk_after_rank_0_dies"),
                         settings={"peer_timeout": 1})
    assert outlive_rank_0(here, ranks) == {"rank 0 gives EHOSTUNREACH\n"}


@pytest.mark.quick
def test_the_others_connect_after_rank_0_dies_under_keep_going(here):
    job = here.launch(4, *scenario("talk_after_rank_0_dies"), flags=["--keep-going"])
    pid = int(job.expect(r"dying (\d+)\n")[1])
    wait_until(lambda: not is_running(pid), "rank 0 to die")
    here.mark("dead")
    assert job.finish(128 + signal.SIGKILL).out.count("rank 0 gives ECONNRESET") == 3


@pytest.mark.quick
def test_ranks_connect_after_closing_their_socket_to_the_launcher(here):
    assert here.launch(4, *scenario("talk_after_closing_inherited_sockets")).finish().err == ""


def start_on(transport, network, size, *command, peer_timeout):
    """Over TCP, neighbouring ranks are on different hosts."""
    hosts = network.add_hosts(2 if transport == "tcp" else 1)
    return start_across([hosts[rank % len(hosts)] for rank in range(size)],
                        *scenario(*command, transport=transport),
                        settings={"transports": transport, "peer_timeout": peer_timeout})


def continue_after(seconds, ranks):
    for rank in ranks:
        rank.expect("stopping")
        wait_until(lambda: is_stopped(rank.pid), "a rank to stop")
    time.sleep(seconds)
    for rank in ranks:
        rank.signal(signal.SIGCONT)


@pytest.mark.parametrize("dialler", ["stopped", "other", "both"])
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_may_stop_at_any_step_of_connecting(network, transport, dialler):
    ranks = start_on(transport, network, 14, "stop_while_connecting", dialler, peer_timeout=0.5)
    continue_after(1.5, ranks[1::2])
    finish_all(ranks)


def vanish_after(host, packets, others):
    """For each of the others, the host falls silent once it has had so many of its packets."""
    host.filter_input()
    host.configure("nft add set inet test cut '{ type ipv4_addr; flags dynamic; }'",
                   "nft add chain inet test output '{ type filter hook output priority 0; }'",
                   "nft add rule inet test output ip daddr @cut drop")
    host.filter_input(*(f"ip saddr {other.address} numgen inc mod 100000 >= {packets}"
                        " add @cut { ip saddr }" for other in others), "ip saddr @cut drop")


def test_a_host_may_vanish_at_any_packet_of_connecting(here, network):
    lower, *victims, higher = hosts = network.add_hosts(9)
    ranks = start_across(hosts, *scenario("dial_hosts_that_vanish"), settings={"peer_timeout": 1})
    for rank in ranks:
        rank.expect("joined")
    for packets, host in enumerate(victims, 1):
        vanish_after(host, packets, [lower, higher])
    here.mark("go")
    finish_all(ranks)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_may_stop_in_a_transfer(network, transport):
    ranks = start_on(transport, network, 3, "stop_in_a_transfer", peer_timeout=1)
    continue_after(20 if LONG else 4, ranks[1:2])
    finish_all(ranks)


@pytest.mark.parametrize("stopped", [0, 1])
def test_a_rank_may_stop_in_the_join(here, scratch, stopped):
    settings = {"peer_timeout": 0.2}
    ranks = [here.start_rank(rank, 3, example("ring"), settings=settings) for rank in range(2)]
    wait_until((scratch / "root").exists, "rank 0 to listen")
    time.sleep(0.1)
    ranks[stopped].signal(signal.SIGSTOP)
    ranks.append(here.start_rank(2, 3, example("ring"), settings=settings))
    time.sleep(0.8)
    ranks[stopped].signal(signal.SIGCONT)
    assert "3 of 3" in finish_all(ranks)[0].out


def test_leaving_waits_for_a_slow_link(network):
    hosts = network.add_hosts(2)
    hosts[0].configure("tc qdisc add dev eth0 root tbf rate 10mbit burst 16k latency 2s")
    finish_all(start_across(hosts, *scenario("send_and_leave", transport="tcp")))


JUNK = [0xff, 0x7f, *range(256, 356 if LONG else 260)]


@pytest.mark.quick
@pytest.mark.parametrize("junk", JUNK)
@pytest.mark.parametrize("where, transport", [("on_a_socket", "tcp"), ("on_a_socket", "shm"),
                                              ("in_a_segment", "shm")])
def test_junk_fails_that_peer_alone(here, where, transport, junk):
    here.run_ranks(3, *scenario(f"survive_junk_{where}", junk, transport=transport),
                   settings={"transports": transport, **PATIENT})


@pytest.mark.parametrize("seed", range(500 if LONG else 20))
def test_flipped_bits_in_a_segment_harm_no_other_rank(here, seed):
    ranks = here.start_ranks(3, *scenario("survive_flipped_bits_in_a_segment", seed))
    ranks[1].finish()
    here.mark("dead")
    finish_all(ranks)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("name", ["send_first_after_a_death", "send_first_after_last_words"])
def test_the_first_send_after_a_death_fails(here, name, transport):
    here.run_ranks(3, *scenario(name, transport=transport), settings={"transports": transport})


@pytest.mark.quick
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_rank_that_has_only_polled_misses_nothing(here, transport):
    here.run_ranks(2, *scenario("a_rank_that_has_only_polled_misses_nothing", transport=transport),
                   settings={"transports": transport})


@pytest.mark.quick
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("case", ["collect_an_old_request", "go_on_with_an_old_burst"])
def test_a_short_cut_notices_a_rank_that_left_long_ago(here, case, transport):
    here.run_ranks(2, *scenario(case, transport=transport), settings={"transports": transport})
