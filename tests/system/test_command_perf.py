"""wireup perf: figures, thresholds, verification, signals, and meeting by hand."""
import os
import signal

import pytest
from command_tools import Terminal, blame, fault, parse, report_of, states
from harness import WIREUP, finish_all, start_across, wait_until

pytestmark = pytest.mark.plain
quick = pytest.mark.quick


@quick
@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("op", ["send", "write", "read"])
@pytest.mark.parametrize("test", ["lat", "bw"])
@pytest.mark.parametrize("verify", [[], ["--verify"]])
def test_figures(here, test, op, transport, verify):
    report = report_of(here, "perf", test, "--op", op, "--transport", transport, *verify,
                       "-s", "0,13,300k", "--count", 70)
    assert report["command"] == f"perf {test}" and report["complete"] and not report["findings"]
    assert [row["size"] for row in report["results"]] == [0, 13, 300 * 1024]
    for row in report["results"]:
        assert row["transport"] == transport and row["messages"] == 70
        if test == "lat":
            assert 0 < row["min_us"] <= row["median_us"] <= row["p99_us"] <= row["p999_us"]
            assert row["p999_us"] <= row["max_us"] and row["min_us"] <= row["mean_us"]
        else:
            assert row["messages_per_s"] > 0
            assert row["bytes_per_s"] == pytest.approx(row["messages_per_s"] * row["size"])


@quick
def test_duration_is_the_time_measured(here):
    [row] = report_of(here, "perf", "bw", "-s", 8, "--duration", "300ms")["results"]
    assert row["messages"] / row["messages_per_s"] >= 0.3


def test_bandwidth_counts_only_what_has_arrived(network):
    network.configure("tc qdisc add dev lo root tbf rate 80mbit burst 70k latency 2s")
    report = report_of(network, "perf", "bw", "--transport", "tcp", "-s", "4K", "--count", 500,
                       "--min-bandwidth", "90Mbit", status=1)
    assert blame(report) == [("slow", [0, 1])]


@pytest.mark.parametrize("test", ["lat", "bw"])
def test_with_more_ranks_each_is_measured_and_labelled(here, scratch, test):
    out = here.run(WIREUP, "perf", test, "-n", 4, "--json", "out.json").out
    report = parse((scratch / "out.json").read_text())
    sizes = [8, 4096, 65536, 1 << 20]
    assert [(row["to"], row["size"]) for row in report["pairs"]] == \
        [(rank, size) for rank in (1, 2, 3) for size in sizes]
    assert report["results"] == [
        max((row for row in report["pairs"] if row["size"] == size),
            key=lambda row: row["median_us"] if test == "lat" else -row["messages_per_s"])
        for size in sizes]
    assert all(f"-> rank {rank} " in out for rank in (1, 2, 3))


@quick
@pytest.mark.parametrize("words, size, status", [
    ("lat --max-latency 1ns", 8, 1), ("lat --max-latency 10", 8, 0),
    ("bw --min-bandwidth 900Tbit", 1 << 20, 1), ("bw --min-bandwidth 1kB/s", 1 << 20, 0)])
def test_thresholds_set_the_status(here, words, size, status):
    report = report_of(here, "perf", *words.split(), "--count", 10, status=status)
    assert [row["size"] for row in report["results"]] == [size] and report["complete"]
    assert blame(report) == [("slow", [0, 1])] * status


@quick
@pytest.mark.parametrize("op", ["send", "write", "read"])
@pytest.mark.parametrize("test", ["lat", "bw"])
def test_verify_finds_wrong_data(here, scratch, test, op):
    report = report_of(here, "perf", test, "--op", op, "--verify", "-s", 1001, "--count", 10,
                       status=1, env=fault(scratch, 0, 1001))
    assert blame(report) == [("corrupt", [0, 1])]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_rank_is_named_and_the_other_figures_stand(here, scratch, number):
    report = report_of(here, "perf", "lat", "-n", 3, "-s", "8,1K", "--count", 10,
                       "--set", "peer_timeout=1", status=1, env=fault(scratch, 1, 1024, number))
    assert blame(report) == [("died", [1])] and states(report) == ["ok", "died", "ok"]
    assert [(row["to"], row["size"]) for row in report["pairs"]] == [(1, 8), (2, 8), (2, 1024)]
    assert not report["complete"]


@quick
@pytest.mark.parametrize("how", ["ctrl-c", "sigterm"])
def test_a_signal_prints_and_saves_what_was_measured(here, scratch, how):
    with Terminal(here, WIREUP, "perf", "lat", "-n", 3, "-s", 8, "--duration", "1h",
                  "--json", "out.json") as tty:
        tty.expect("measuring 8 B", 5)
        tty.type("\x03") if how == "ctrl-c" else tty.process.signal(signal.SIGTERM)
        assert "median" in tty.finish(3) and "wireup:" not in tty.text
    report = parse((scratch / "out.json").read_text())
    assert blame(report) == [("interrupted", [])] and not report["complete"]
    assert report["results"][0]["median_us"] > 0 and states(report) == ["ok"] * 3


@pytest.mark.parametrize("test", ["lat", "bcast"])
def test_a_signal_ends_a_batch_whose_path_has_turned_slow(network, test):
    """Each message still takes less than a wait's slice, and the batch would take minutes."""
    hosts = network.add_hosts(2)
    ranks = start_across(hosts, WIREUP, "perf", test, "-s", "1k" if test == "bcast" else 8,
                         "--duration", "1h", "--json", "-")
    wait_until(lambda: hosts[0].sent_bytes() > 1e6, "long batches")
    hosts[0].configure("tc qdisc add dev eth0 root tbf rate 100kbit burst 2k latency 5s")
    for rank in ranks:
        rank.signal(signal.SIGTERM)
    assert blame(parse(ranks[0].finish(3).out)) == [("interrupted", [])]


@quick
def test_a_signal_ends_the_wait_for_joiners(here, scratch):
    job = here.start(WIREUP, "perf", "bw", "--listen", scratch / "root", "--json", "-",
                     settings={"join_timeout": 999})
    wait_until(lambda: "waiting" in job.err, "it to listen")
    job.signal(signal.SIGINT)
    assert blame(parse(job.finish(3).out)) == [("interrupted", [])]


def test_joiners_may_start_first_and_take_the_test_from_rank_0(network):
    first, *others = (network.add_host() for _ in range(3))
    joiners = [others[0].start(WIREUP, "perf", "--join", first.address),
               others[1].start(WIREUP, "check", "--join", f"{first.address}:18600", "--json", "-")]
    report = report_of(first, "perf", "bw", "--listen", "-n", 3, "-s", "1K:4K", "--count", 9,
                       "--op", "write", "--verify", "--min-bandwidth", "900Tbit", status=1)
    assert [(row["to"], row["size"], row["method"]) for row in report["pairs"]] == \
        [(rank, size, "eth0") for rank in (1, 2) for size in (1024, 2048, 4096)]
    finish_all(joiners, 1)
    assert not joiners[0].out and parse(joiners[1].out) == report


@pytest.mark.parametrize("listen, join", [("20000", "[::1]:20000"), ("::1", "::1"),
                                          ("127.0.0.1:20000", "localhost:20000")])
def test_the_transport_of_rank_0_holds_between_joiners_too(network, listen, join):
    joiners = [network.start(WIREUP, "check", "--join", join) for _ in range(2)]
    report = report_of(network, "check", "--listen", listen, "-n", 3, "--transport", "tcp")
    assert [path["transport"] for path in report["results"]] == ["tcp"] * 6
    assert not report["findings"]
    finish_all(joiners)


@quick
@pytest.mark.parametrize("words, missing", [("perf lat -n 3 --listen", "1, 2"),
                                            ("perf --join", "rank 0")])
def test_a_failed_join_gives_json(here, scratch, words, missing):
    report = report_of(here, *words.split(), scratch / "root", "--set", "join_timeout=0.2",
                       status=3)
    assert not report["complete"] and missing in report["findings"][0]["text"]


@quick
def test_joiners_do_not_outlive_rank_0(here, scratch):
    joiners = [here.start(WIREUP, "perf", "--join", scratch / "root") for _ in range(2)]
    here.run(WIREUP, "perf", "lat", "--listen", scratch / "root", "-n", 3, status=-9,
             env=fault(scratch, 0, 8, signal.SIGKILL))
    assert all("lost rank 0" in joiner.err for joiner in finish_all(joiners, 3))


@quick
def test_with_too_few_cpus_no_partner_shares_one_with_rank_0(here):
    two = sorted(os.sched_getaffinity(0))[:2]
    if len(two) < 2:
        pytest.skip("needs two CPUs")
    with Terminal(here, "taskset", "-c", f"{two[0]},{two[1]}", WIREUP, "perf", "lat", "-n", 4,
                  "--duration", "1h") as tty:
        tty.expect("measuring")
        cpus = sorted(sorted(os.sched_getaffinity(pid)) for pid in tty.process.family())
    assert [each for each in cpus if each != two] == [two[:1]] + [two[1:]] * 3
