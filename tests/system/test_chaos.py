"""Random traffic while ranks are killed and stopped, and links are cut or made lossy.

A test's id holds its seed, so running it again replays the same faults."""
import pytest
from chaos import make_plan, run_job

FAULTS = 40  # in each job


def seeds(short, full):
    return [pytest.param(seed, marks=[pytest.mark.long] if seed >= short else [])
            for seed in range(full)]


@pytest.mark.parametrize("seed", seeds(3, 10000 // FAULTS))
def test_chaos(network, seed):
    plan = make_plan(seed, 4, FAULTS)
    run_job(seed, plan, network.add_hosts(4), "tcp", tick_seconds=0.05,
            peer_timeout=20 if plan.doomed is None else 2,
            settings={"single_copy": "off" if seed % 2 else "on"})
