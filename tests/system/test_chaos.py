"""Random traffic while ranks are killed and stopped, and links are cut or made lossy.

A test's id holds its seed, so running it again replays the same faults."""
import pytest
from chaos import make_plan, run_job
from libfabric_tools import LAB, MSG, RXM, needs_libfabric, on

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


def run_on_rdma(seed, hosts, transport, in_lab, settings=None):
    plan = make_plan(seed, len(hosts), FAULTS, sizes=(8, 8))
    run_job(seed, plan, hosts, transport, tick_seconds=0.2 if in_lab else 0.05,
            peer_timeout=30 if plan.doomed is None else 10, settings=settings, limit=150)


@pytest.mark.long
@pytest.mark.lab
@pytest.mark.parametrize("seed", range(3))
def test_chaos_on_verbs(lab, seed):
    run_on_rdma(seed, lab.hosts, "verbs", True)


@pytest.mark.long
@needs_libfabric
@on(RXM, MSG, *LAB)
@pytest.mark.parametrize("seed", range(3))
def test_chaos_on_libfabric(request, fabric, seed):
    if fabric.provider.id == "siw-verbs_rxm-rdm":
        request.applymarker(pytest.mark.xfail(reason="libfabric fails there: docs/limits.md"))
    run_on_rdma(seed, fabric.hosts(3), "fabric", fabric.provider.in_lab, fabric.settings)
