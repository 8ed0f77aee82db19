"""A small message does not wait out a large copy, and a long burst stays batched."""
import pytest
from harness import scenario


@pytest.mark.plain
@pytest.mark.parametrize("transport, single_copy", [("shm", "on"), ("shm", "off"), ("tcp", "off")])
def test_a_small_message_passes_large_transfers(request, here, transport, single_copy):
    if single_copy == "on":
        request.getfixturevalue("cma")
    here.run_ranks(2, *scenario("pass_large_transfers", transport=transport),
                   settings={"transports": transport, "single_copy": single_copy})


def test_a_burst_past_the_credit_stays_batched(here):
    here.run_ranks(2, *scenario("burst_past_the_credit", transport="tcp"),
                   settings={"transports": "tcp"})
