"""Runs the cases of tests/conformance/ on libfabric's providers.

A provider is slow to open, in each rank. So without LONG=yes, only the plain build runs the whole
suite, on one host and the system's tcp and shm providers, and across hosts on psm3 if libfabric has
it. The other combinations run those that depend most on the provider.
"""
import subprocess

import pytest
from libfabric_tools import EVERY, MSG, PSM3, RXM, SHM, SYSTEM, needs_libfabric
from harness import LONG, SANITIZED, program
from harness.series import finish_series, series_of

pytestmark = needs_libfabric

IN_THE_LAB = {"the_largest_put_and_get"}
PROVIDER_DEPENDENT = IN_THE_LAB | {
    "mixed_sizes_match_in_the_order_sent", "a_notice_arrives_after_the_puts_registered",
    "every_size_both_ways_at_once", "closing_a_region_stops_a_stream_of_puts",
    "death_ends_puts_and_gets_registered", "nothing_reaches_a_buffer_after_disconnect",
    "ended_sends_survive_leaving_with_input_unread", "an_ended_burst_needs_no_further_call",
    "sixteen_small_sends_wait_for_no_receive"}
# These watch libfabric being loaded. For the others it is loaded once, since that takes 0.2 s.
WATCH_LOADING = {"no_thread_handler_limit_or_inheritable_descriptor", "signals_interrupt_nothing",
                 "leaving_frees_every_descriptor_and_mapping"}
INHERITABLE = pytest.mark.xfail(reason="the provider's own descriptors are not close-on-exec",
                                strict=True)


def combination(provider, apart, case, size):
    if provider in (PSM3 if apart else [RXM, MSG, SHM]) and not SANITIZED:
        is_usual = not case.endswith("_allocated")  # only shm treats those regions differently
    else:
        is_usual = case in (IN_THE_LAB if provider.in_lab else PROVIDER_DEPENDENT)
        is_usual &= not (apart and SANITIZED)
    marks = provider.marks + ([] if is_usual else [pytest.mark.long])
    if case == "no_thread_handler_limit_or_inheritable_descriptor" and provider.name != "shm":
        marks.append(INHERITABLE)
    if case not in WATCH_LOADING:
        marks.append(pytest.mark.series(provider, apart))
    return pytest.param(provider, apart, case, int(size), marks=marks,
                        id=f"{provider.id}{'-hosts' * apart}-{case}")


def combinations():
    listing = subprocess.check_output([program("conformance"), "--list"], text=True)
    cases = [line.split()[:2] for line in listing.splitlines()]
    assert PROVIDER_DEPENDENT | WATCH_LOADING <= {case for case, _ in cases}
    places = [(each, False) for each in EVERY]
    places += [(each, True) for each in SYSTEM + PSM3 if each.name != "shm"]
    return [combination(*place, *case) for place in places for case in cases]


@pytest.mark.parametrize("fabric, apart, case, size", combinations(), indirect=["fabric"])
def test_conformance(request, fabric, apart, case, size):
    # On those two, each send waits for a round trip.
    is_brief = (not LONG or fabric.provider.in_lab
                or fabric.provider.name in ("udp;ofi_rxd", "sockets"))
    largest = 256 << 10 if fabric.provider.in_lab else 4 << 20
    size, cases = series_of(request, case, size)
    finish_series(fabric.start(
        fabric.hosts(size) if apart else size, program("conformance"), "--transport", "fabric",
        "--method", fabric.provider.name, "--max-size", largest, *["--brief"] * is_brief,
        *["--load", "libfabric.so.1"] * (case not in WATCH_LOADING), *cases))
