"""A server and its clients are killed, restarted and stopped, and their links cut or made lossy."""
import random
import re
import signal
import time

import pytest
from chaos import Fault, Links
from harness import Network, Process, finish_all, scenario

HOSTS, CLIENTS, FAULTS, TICK_SECONDS = 3, 6, 40, 0.05
SERVER_KILLS = (8, 20)  # at these ticks, so that the last server sees many clients restart


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed > 0))
                                  for seed in range(50)])
def test_attached_peers_in_chaos(network: Network, seed: int) -> None:
    dice, hosts = random.Random(seed), network.add_hosts(HOSTS)
    links = Links(hosts)

    def start(number: int) -> Process:
        """Number 0 is the server."""
        return hosts[number % HOSTS].start(
            *scenario("a_client_in_chaos" if number else "a_server_in_chaos", hosts[0].root),
            settings={"key": "test", "single_copy": "off" if seed % 2 else "on"})

    processes = [start(number) for number in range(1 + CLIENTS)]
    for tick in range(FAULTS):
        number = 0 if tick in SERVER_KILLS else dice.randint(1, CLIENTS)
        kind = "kill" if tick in SERVER_KILLS else dice.choice(["kill", "kill", "stop", "link"])
        if kind == "kill":
            processes[number].signal(signal.SIGKILL)
            processes[number].finish(-signal.SIGKILL)
            processes[number] = start(number)
            time.sleep(TICK_SECONDS)
        elif kind == "stop":
            victim = dice.choice(processes)
            victim.signal(signal.SIGSTOP)
            time.sleep(TICK_SECONDS)
            victim.signal(signal.SIGCONT)
        else:
            fault = Fault("loss", (0, dice.randrange(1, HOSTS)), dice.choice([10, 40, 100]))
            links.change(fault, True)
            time.sleep(TICK_SECONDS)
            links.change(fault, False)
    links.settle()
    server, *clients = processes
    network.processes.mark("stop")
    finish_all(clients)
    network.processes.mark("stop server")
    accepted, refused = map(int, server.finish().expect(r"accepted (\d+) .* (\d+) keys").groups())
    assert accepted >= CLIENTS and refused > 0
    for client in clients:
        assert len(re.findall("lost the server", client.out)) <= len(SERVER_KILLS)
    print(*(process.out for process in processes), sep="")
