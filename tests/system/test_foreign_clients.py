"""Clients that are no part of a job, on its listeners, are dropped, and delay nothing."""
import sys
from pathlib import Path

import pytest
from harness import example, finish_all, scenario, with_descriptors

CLIENT = [sys.executable, Path(__file__).with_name("tools") / "foreign_client.py"]
HOW = ["close", "silent", "junk", "half", "hold"]
# Far fewer descriptors than the client holds connections.
RANK = with_descriptors(128)


def start_client(network, how, *listeners):
    client = network.start(*CLIENT, how, *listeners)
    client.expect("connected")
    if how in ("close", "junk"):
        client.expect("dropped")
    return client


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("root, part", [("127.0.0.1:7000", " 7000"), ("./root", "root")],
                         ids=["port", "path"])
def test_a_foreign_client_does_not_delay_the_join(network, root, part, how):
    def start(rank):
        return network.start_rank(rank, 3, *RANK, example("ring"),
                                  settings={"root": root, "peer_timeout": 600})

    first = start(0)
    start_client(network, how, 1, part)
    assert "3 of 3" in finish_all([first, start(1), start(2)])[0].out


def start_job(network, **settings):
    ranks = network.start_ranks(2, *RANK, *scenario("talk_when_told"), settings=settings)
    for rank in ranks:
        rank.expect("joined")
    return ranks


@pytest.mark.parametrize("how", HOW)
@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_foreign_client_does_not_delay_connecting(here, network, transport, how):
    ranks = start_job(network, transports=transport, peer_timeout=600)
    start_client(network, how, 2)
    here.mark("go")
    finish_all(ranks)


@pytest.mark.parametrize("how", ["silent", "half"])
def test_a_silent_foreign_client_is_dropped_in_time(here, network, how):
    ranks = start_job(network, peer_timeout=0.3)
    start_client(network, how, 2).expect("dropped")
    here.mark("go")
    finish_all(ranks)
