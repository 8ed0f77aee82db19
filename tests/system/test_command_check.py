"""wireup check: every pair, and the right blame when something is wrong."""
import itertools
import signal

import pytest
from command_tools import blame, fault, parse, report_of, states
from harness import WIREUP, finish_all

pytestmark = pytest.mark.plain
quick = pytest.mark.quick


def pairs(report, ok):
    return {(each["from"], each["to"]) for each in report["results"] if each["ok"] == ok}


def all_pairs(ranks):
    return set(itertools.permutations(ranks, 2))


def check_on(hosts, *words, status):
    """Rank N runs on hosts[N]."""
    settings = {"root": f"{hosts[0].address}:18600", "key": "k", "peer_timeout": 2}
    ranks = [host.start_rank(rank, len(hosts), WIREUP, "check", *words, "--json", "-",
                             settings=settings) for rank, host in enumerate(hosts)]
    finish_all(ranks, None)
    return parse(ranks[0].finish(status).out)


@quick
@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_every_ordered_pair_is_verified_and_explained(here, size):
    report = report_of(here, "check", "-n", size)
    assert report["command"] == "check" and report["complete"] and not report["findings"]
    assert states(report) == ["ok"] * size
    assert pairs(report, True) == all_pairs(range(size))
    assert len(report["results"]) == size * (size - 1)
    for path in report["results"]:
        assert path["transport"] == "shm" and path["method"] in ("cma", "copy") and path["reason"]


@quick
@pytest.mark.parametrize("words, path", [(["--transport", "tcp"], ("tcp", "lo")),
                                         (["--set", "single_copy=off"], ("shm", "copy"))])
def test_settings_choose_the_path_and_that_is_no_fallback(here, words, path):
    report = report_of(here, "check", "-n", 3, "-s", "0,1,3M", *words)
    assert {(each["transport"], each["method"]) for each in report["results"]} == {path}
    assert report["sizes"] == [8, 0, 1, 3 << 20] and not report["findings"]


def test_32_healthy_ranks_take_a_few_lines(here):
    job = here.run(WIREUP, "check", "-n", 32)
    assert "992 of 992" in job.out and len(job.out.splitlines()) <= 10 and not job.err


def test_the_text_gives_the_reason_for_copying(here, namespaces):
    out = here.launch(3, "unshare", "-Ur", WIREUP, "check").finish().out
    assert "6 over shm (copy)" in out and "user namespace" in out


@quick
def test_absent_ranks_are_named_and_the_rest_are_checked(here):
    ranks = [here.start_rank(rank, 5, WIREUP, "check", "--json", "-", settings={"join_timeout": 2})
             for rank in (0, 2, 4)]
    report = parse(finish_all(ranks, 1)[0].out)
    assert blame(report) == [("absent", [1, 3])]
    assert states(report) == ["ok", "absent", "ok", "absent", "ok"]
    assert pairs(report, True) == all_pairs([0, 2, 4]) and len(report["results"]) == 20


@quick
def test_under_a_launcher_a_rank_that_never_joins_is_absent(here):
    job = here.launch(3, "sh", "-c", f"[ $WIREUP_RANK = 1 ] || exec {WIREUP} check --json -")
    assert blame(parse(job.finish(1).out)) == [("absent", [1])]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("size", [8, 1000])
def test_a_rank_that_dies_or_hangs_is_blamed_alone(here, scratch, size, number, transport):
    report = report_of(here, "check", "-n", 5, "--set", "peer_timeout=1", "--transport", transport,
                       status=1, env=fault(scratch, 3, size, number))
    assert blame(report) == [("died", [3])]
    assert states(report) == ["ok", "ok", "ok", "died", "ok"]
    assert pairs(report, True) == all_pairs([0, 1, 2, 4]) and len(report["results"]) == 20


@quick
def test_the_death_of_rank_0_still_gives_json(here, scratch):
    report = report_of(here, "check", "-n", 3, status=3, env=fault(scratch, 0, 8, signal.SIGKILL))
    assert not report["complete"] and "rank 0 was killed" in report["findings"][0]["text"]


@quick
@pytest.mark.parametrize("rank, size", [(0, 8), (2, 8), (0, 1000), (2, 1000)])
def test_one_wrong_bit_is_found_and_its_sender_blamed(here, scratch, rank, size):
    report = report_of(here, "check", "-n", 4, status=1, env=fault(scratch, rank, size))
    assert blame(report) == [("corrupt", [rank])]
    assert pairs(report, True) >= all_pairs({0, 1, 2, 3} - {rank})
    assert pairs(report, False) >= {(rank, other) for other in range(4) if other != rank}


def test_a_blocked_pair_is_blamed_and_no_other(network):
    hosts = [network.add_host() for _ in range(4)]
    hosts[1].configure(f"ip route add blackhole {hosts[3].address}")
    report = check_on(hosts, status=1)
    assert blame(report) == [("unreachable", [1, 3])]
    assert pairs(report, False) == {(1, 3), (3, 1)}
    assert {each["method"] for each in report["results"] if each["ok"]} == {"eth0"}


@pytest.mark.parametrize("size, bad, blamed", [(2, 1, [0, 1]), (4, 2, [2]), (3, 0, [0])])
def test_a_wrong_mtu_is_told_apart(network, size, bad, blamed):
    hosts = [network.add_host() for _ in range(size)]
    for host in hosts:
        # Batches of segments would slip past the MTU check of a virtual link.
        host.configure("ip link set eth0 mtu 9000 gso_max_segs 1")
        network.configure(f"ip link set {host.port} mtu {1500 if host is hosts[bad] else 9000}")
    report = check_on(hosts, status=1)
    assert blame(report) == [("unreachable", blamed)]
    assert "large messages do not pass" in report["findings"][0]["text"]
    assert states(report) == ["ok"] * size
    assert pairs(report, True) == all_pairs(set(range(size)) - {bad})


def test_falling_back_to_tcp_on_one_host_is_a_note(network):
    hosts = [network.add_host() for _ in range(3)]
    hosts[2].configure("hostname h2")
    report = check_on(hosts, status=0)
    assert blame(report) == [("fallback", [1, 2])] and report["ok"]


def test_a_job_too_large_for_segments_at_once_still_has_its_shared_memory_tested(here):
    def check(*wrapper):
        job = here.run(*wrapper, WIREUP, "check", "-s", "8", "--json", "-",
                       env={"WIREUP_SEGMENTS_UP_TO": "0"})
        return job.out, {(each["transport"], each["method"]) for each in parse(job.out)["results"]}

    assert check()[1] <= {("shm", "cma"), ("shm", "copy")}
    report, paths = check("prlimit", "--fsize=65536")
    assert paths == {("tcp", "unix")} and "shared memory falls back to TCP" in report
