"""Peers from outside the job: wu_listen, wu_attach, wu_accept and wu_forget.

Whatever listens on all interfaces does so in a private network.
"""
import contextlib
import signal
import socket

import pytest
from harness import (SANITIZED, SOURCE, Network, Place, Process, Processes, example, finish_all,
                     is_stopped, preloading, program, scenario, wait_until, with_descriptors)
from harness.double import Double
from harness.heap import EXACT_HEAP
from libfabric_tools import needs_libfabric

CONTAINER = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--ipc"]
SOCKET = "./socket"
PORT = "127.0.0.1:7000"


def talk(server: Place, client: Place, transport: str, *address: str, **options) -> list[Process]:
    return finish_all([place.start(*scenario("attached_peers_talk", part, *address,
                                             transport=transport), **options)
                       for part, place in enumerate([server, client])])


def start_echo_server(place: Place, *address: str, **options) -> Process:
    server = place.start(*scenario("an_echo_server", *address), **options)
    wait_until((place.processes.directory / "address").exists, "the server to listen")
    return server


def try_to_attach(place: Place, address: str, **options) -> str:
    return place.run(*scenario("try_to_attach", address), **options).out


@pytest.mark.quick
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_at_a_path(here: Processes, transport: str) -> None:
    talk(here, here, transport, SOCKET, settings={"transports": transport})


@pytest.mark.parametrize("address", [[], [PORT], [":7000"], ["localhost:7000"]], ids=str)
def test_a_port_on_the_same_host_leads_to_shared_memory(network: Network, address: list) -> None:
    talk(network, network, "shm", *address)


@pytest.mark.parametrize("families", [{}, {"ipv4": False, "ipv6": True}], ids=["ipv4", "ipv6"])
def test_between_hosts(network: Network, families: dict) -> None:
    server, _ = talk(*network.add_hosts(2, **families), "tcp")
    assert "encrypted yes: no shm because the ranks are in different network" in server.out


@pytest.mark.quick
def test_a_key_names_the_newest_attach_of_its_owner(here: Processes) -> None:
    finish_all([here.start(*scenario("a_key_names_the_newest_attach_of_its_owner", part, SOCKET))
                for part in range(2)])


@pytest.mark.parametrize("victim", [0, 1])
def test_a_reset_at_any_write_loses_nothing(network: Network, victim: int) -> None:
    finish_all([host.start(*scenario("attach_and_meet_a_reset_at_every_write", part),
                           env=preloading(program("resets.so")) if part == victim else {})
                for part, host in enumerate(network.add_hosts(2))])


@pytest.mark.parametrize("forgets, then", [(0, "reset"), (1, "reset"), (1, "leave")])
def test_ended_sends_outlast_a_forget(network: Network, forgets: int, then: str) -> None:
    finish_all([host.start(*scenario("ended_sends_outlast_a_forget", part, ":7000", forgets,
                                     then)) for part, host in enumerate(network.add_hosts(2))])


@pytest.mark.plain
def test_a_listener_has_one_port_and_a_client_none(network: Network, scratch) -> None:
    host, other = network.add_hosts(2)
    start_echo_server(host, settings={"ports": "7100-7100"}).signal(signal.SIGSTOP)
    other.start(*scenario("try_to_attach", (scratch / "address").read_text()))
    wait_until(lambda: other.run("ss", "-Htn").out, "the client to dial")
    assert (scratch / "address").read_text() == "10.77.0.1:7100"
    assert [port for _, port in host.listeners()] == [7100]
    assert other.listeners() == []


@pytest.mark.parametrize("shared, transport", [(True, "shm"), (False, "tcp")])
def test_containers_need_one_run_dir_for_shared_memory(network: Network, scratch, shared: bool,
                                                       transport: str) -> None:
    run_dirs = [scratch / "run", scratch / ("run" if shared else "other")]
    for run_dir in set(run_dirs):
        run_dir.mkdir(0o700)
    finish_all([host.start(*CONTAINER, *scenario("attached_peers_talk", part, transport=transport),
                           settings={"run_dir": run_dirs[part], "key": "test"})
                for part, host in enumerate(network.add_hosts(2))])
    assert list(run_dirs[0].iterdir()) == []


@pytest.mark.parametrize("method", ["oob", "xrc"])
def test_over_verbs(double: Double, method: str) -> None:
    talk(double.host(1), double.host(2), "verbs", SOCKET,
         settings={"transports": "verbs", "cm": method})


@needs_libfabric
@pytest.mark.unsanitized
@pytest.mark.parametrize("endpoint", ["rdm", "msg"])
def test_over_libfabric(network: Network, endpoint: str) -> None:
    talk(*network.add_hosts(2), "fabric",
         settings={"transports": "fabric", "provider": "tcp", "endpoint": endpoint})


def test_ranks_of_two_jobs(here: Processes, scratch) -> None:
    processes = []
    for part in range(2):
        directory = scratch / f"job{part}"
        directory.mkdir()
        if part:
            (directory / "address").symlink_to(scratch / "job0/address")
        processes += here.start_ranks(
            2, *scenario("a_job_with_attached_peers", part, scratch / "socket", transport="shm"),
            settings={"root": directory / "root"}, cwd=directory)
    finish_all(processes)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_nothing_reaches_a_successor(network: Network, transport: str) -> None:
    def start(case: str) -> Process:
        return network.start(*scenario(case, transport=transport),
                             settings={"transports": transport})

    server = start("nothing_reaches_a_successor")
    start("a_client_that_will_be_killed").finish()
    for turn in 1, 2, 3:
        server.expect(f"wants client {turn}")
        start("a_successor").finish()
    server.finish()


@pytest.mark.parametrize("transport, address, count", [
    ("shm", SOCKET, 10_000), ("shm", PORT, 500), ("tcp", PORT, 500)])
def test_attaches_leave_nothing_behind(network: Network, transport: str, address: str,
                                       count: int) -> None:
    network.run(*scenario("attaches_leave_nothing_behind", 100 if SANITIZED else count, address,
                          transport=transport), settings={"transports": transport}, env=EXACT_HEAP)


@pytest.mark.plain
def test_verbs_attaches_leave_nothing_behind(double: Double) -> None:
    double.host(1).run(*scenario("attaches_leave_nothing_behind", 100, SOCKET, transport="verbs"),
                       settings={"transports": "verbs"}, env=EXACT_HEAP)


def test_bad_calls(network: Network) -> None:
    network.run(*scenario("bad_calls_about_attaching"))


def test_refusals_say_why_and_disturb_nobody(here: Processes, scratch) -> None:
    server = start_echo_server(here, SOCKET, settings={"key": "right", "transports": "shm"})
    assert "Permission denied: cannot attach to ./socket: it has another key: give both" in (
        try_to_attach(here, SOCKET, settings={"key": "wrong"}))
    assert "This process has the default key: copy" in try_to_attach(here, SOCKET)
    assert "transports setting of the attaching process leaves it out" in (
        try_to_attach(here, SOCKET, settings={"key": "right", "transports": "tcp"}))
    here.start("/usr/bin/python3", SOURCE / "tests/system/tools/version_relay.py", "relay", SOCKET,
               10203).expect("listening")
    assert "runs wireup 1.2.3" in try_to_attach(here, "./relay", settings={"key": "right"})
    (scratch / "key").write_text("right\n")
    assert try_to_attach(here, SOCKET, settings={"key_file": "key"}) == "attached: \n"
    assert server.status is None and server.err == ""


def test_silent_and_malformed_peers_hold_up_no_other(here: Processes, scratch) -> None:
    """More stall than may be under way with so few descriptors. Those dropped dial again."""
    server = here.start(*with_descriptors(128), example("kv_server"), SOCKET)
    wait_until((scratch / "socket").exists, "the server to listen")
    stalled = here.start(*scenario("stall_in_the_middle_of_attaches", SOCKET))
    stalled.expect("stalled")
    with contextlib.ExitStack() as connections:
        for words in b"", b"wire", b"GET / HTTP/1.1\r\n" * 9:
            connection = connections.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(str(scratch / "socket"))
            connection.sendall(words)
        assert try_to_attach(here, SOCKET) == "attached: \n"
    here.mark("go on")
    stalled.finish()
    assert server.status is None and server.err == ""


def test_a_server_without_descriptors_takes_more_once_some_have_gone(here: Processes) -> None:
    server = here.start(*with_descriptors(20), example("kv_server"), SOCKET)
    clients = [here.start(example("kv_client"), SOCKET) for _ in range(16)]
    for client in clients:
        client.tell("key value")
    wait_until(lambda: "lack of descriptors" in server.err, "the server to run out")
    for client in clients:
        client.popen.stdin.close()
    assert {client.out for client in finish_all(clients)} == {"value\n"}


def test_an_attach_waits_for_its_server(network: Network) -> None:
    """The first server is killed while the client waits for it. Its port is free again at once."""
    first = start_echo_server(network, PORT)
    first.signal(signal.SIGSTOP)
    wait_until(lambda: is_stopped(first.pid), "the server to stop")
    client = network.start(*scenario("try_to_attach", PORT))
    wait_until(lambda: network.run("ss", "-Htn").out, "the client to dial")
    first.signal(signal.SIGKILL)
    first.finish(-signal.SIGKILL)
    network.start(*scenario("an_echo_server", PORT))
    assert client.finish().out == "attached: \n"


@pytest.mark.plain
def test_the_backlog_is_limited(here: Processes) -> None:
    finish_all([here.start(*with_descriptors(4096),
                           *scenario("the_backlog_is_limited", part, SOCKET)) for part in range(2)])
