"""Multicast on soft-RoCE, and its refusal on soft-iWARP."""
import pytest

from harness import finish_all, program, start_across

pytestmark = pytest.mark.lab


def client(case, *arguments):
    return [program("multicast"), case, *arguments]


@pytest.mark.parametrize("group", ["239.1.2.3", "ff15::77"])
def test_a_client_joins_its_own_queue_pair(rxe, group):
    ranks = start_across(rxe.hosts, *client("join_and_hear", group))
    finish_all(ranks)
    assert [rank.out for rank in ranks] == ["MTU 4096, Q_Key 0x01234567\n"] * 4


def test_a_client_that_joins_wrongly_is_told(rxe):
    rxe.hosts[0].run(*client("join_wrongly", "239.1.2.3"))
