"""The key-value server and client of examples/."""
import signal

import pytest
from harness import Network, Place, Process, Processes, example, finish_all, is_stopped, wait_until

SOCKET = "./socket"


def start_server(place: Place, address: str) -> Process:
    return place.start(example("kv_server"), address)


def ask(client: Process, line: str) -> str:
    answered = client.out.count("\n")
    client.tell(line)
    wait_until(lambda: client.out.count("\n") > answered or client.status is not None, "a reply")
    return client.out.splitlines()[answered]


@pytest.mark.quick
def test_values_and_deadlines(here: Processes) -> None:
    first, second = (here.start(example("kv_client"), SOCKET) for _ in range(2))
    server = start_server(here, SOCKET)
    large = "x" * 500_000
    assert [ask(first, line) for line in ("a", "a 1", "ab 2", "a 3 4", "", f"b {large}")] == [
        "", "1", "2", "3 4", "", large]
    assert [ask(second, line) for line in ("a", "ab", "b")] == ["3 4", "2", large]

    server.signal(signal.SIGSTOP)
    wait_until(lambda: is_stopped(server.pid), "the server to stop")
    second.tell(f"b y{large}")
    assert ask(first, "b") == "(no reply in time)"
    second.expect("no reply in time")
    server.signal(signal.SIGCONT)
    assert ask(first, "ab") == "2"
    assert ask(second, "b") in (large, f"y{large}")
    for client in first, second:
        client.popen.stdin.close()
    finish_all([first, second])
    assert server.status is None and server.err == ""


@pytest.mark.parametrize("name", ["kv_server", "kv_client"])
def test_usage(here: Processes, name: str) -> None:
    assert "usage" in here.run(example(name), status=1).err
    assert "is not an address" in here.run(example(name), "nowhere", status=1).err


def test_clients_carry_on_when_the_server_is_killed_under_load(network: Network) -> None:
    """Two clients share the server's host, and two do not. Each stores a new value and reads it
    back, without end. A restart between the two loses the value, and nothing else may."""
    restarts, hosts = 3, network.add_hosts(2)
    script = ("i=0; until [ -e stop ]; do echo $0$1 $0-$i; echo $0$1; i=$((i + 1)); done"
              f" | {example('kv_client')} {hosts[0].root}")
    padding = "k" * 1000  # so that the pipe holds few requests, which the end must wait for
    clients = [hosts[number % 2].start("sh", "-c", script, f"c{number}", padding)
               for number in range(4)]

    def await_replies() -> None:
        before = [len(client.out) for client in clients]
        wait_until(lambda: all(len(client.out) > size + 500
                               for client, size in zip(clients, before)), "more replies")

    for _ in range(restarts):
        server = start_server(hosts[0], hosts[0].root)
        await_replies()
        server.signal(signal.SIGKILL)
        server.finish(-signal.SIGKILL)
    server = start_server(hosts[0], hosts[0].root)
    await_replies()
    network.processes.mark("stop")
    for number, client in enumerate(finish_all(clients)):
        lines = client.out.splitlines()
        wrong = [line for i, line in enumerate(lines) if line != f"c{number}-{i // 2}"]
        # On an overloaded machine a put may miss its deadline, and the get then finds no new value.
        late = wrong.count("(no reply in time)")
        assert len(lines) % 2 == 0 and late < len(lines) / 10
        assert wrong.count("") <= restarts + late and len(wrong) - wrong.count("") <= 2 * late
    assert server.status is None and server.err == ""
