"""Large parts of a message are not copied together."""
import pytest
from harness import scenario


@pytest.mark.unsanitized
@pytest.mark.parametrize("transport, single_copy", [("shm", "on"), ("shm", "off"), ("tcp", "off")])
def test_large_parts_take_no_memory_of_their_own(here, transport, single_copy):
    here.run_ranks(2, *scenario("move_large_parts_without_a_copy", transport=transport),
                   settings={"transports": transport, "single_copy": single_copy})
