"""Within one host: transfers that go on without their sender, and the memory that a pair holds."""
import mmap

import pytest
from harness import scenario


@pytest.mark.parametrize("single_copy", ["auto", "on"])
@pytest.mark.parametrize("case", ["receive_from_a_sender_that_computes",
                                  "receive_many_and_leave_while_the_sender_computes",
                                  "receive_from_a_sender_that_comes_and_goes"])
def test_a_receiver_finishes_alone(here, cma, case, single_copy):
    here.run_ranks(2, *scenario(case, transport="shm"), settings={"single_copy": single_copy})


@pytest.mark.skipif(mmap.PAGESIZE != 4096, reason="the figures are for pages of 4 KiB")
@pytest.mark.parametrize("case", ["exchange_in_lock_step", "rest_after_a_backlog"])
def test_a_pairs_memory_follows_its_backlog(here, case):
    here.run_ranks(2, *scenario(case, transport="shm"))
