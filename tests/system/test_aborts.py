"""wu_abort needs no answer from a process that is stopped in the middle of a transfer."""
import pytest
from harness import scenario


@pytest.mark.parametrize("transport, single_copy", [("shm", "on"), ("shm", "off"), ("tcp", "off")])
def test_each_operation_is_aborted_while_its_peer_is_stopped(request, here, transport, single_copy):
    if single_copy == "on":
        request.getfixturevalue("cma")
    here.run_ranks(2, *scenario("abort_with_a_stopped_peer", transport=transport),
                   settings={"transports": transport, "single_copy": single_copy})
