"""Runs every case of tests/conformance/ on every path. A new transport adds rows to PATHS."""
import re
import subprocess
from dataclasses import dataclass, field

import pytest
from harness import LONG, SANITIZED, SOURCE, program, start_across
from harness.double import PROFILES
from harness.series import finish_series, series_of
from verbs_tools import ONLY_VERBS, WAYS, Way

HUGE = (2 << 30) + 4097 if LONG or not SANITIZED else 64 << 20
MODEST = 4 << 20
EMULATED = MODEST if LONG else 256 << 10
SMALL_STACK = ["prlimit", f"--stack={128 << 10}"]  # a thread's default under musl
SPLIT = {"max_transfer": 1031}


def on_this_host(request, size, command, settings):
    return request.getfixturevalue("here").start_ranks(size, *command, settings=settings)


def on_test_hosts(**families):
    def start(request, size, command, settings):
        hosts = request.getfixturevalue("network").add_hosts(size, **families)
        return start_across(hosts, *command, settings=settings)
    return start


def on_two_networks(request, size, command, settings):
    network = request.getfixturevalue("network")
    for number, host in enumerate(network.add_hosts(size), 1):
        network.add_interface(host, "eth1", f"10.1.0.{number}/24", "br1")
    return start_across(network.hosts, *command, settings=settings)


def on_two_ports(request, size, command, settings):
    return request.getfixturevalue("double").start_ranks(size, *command, options={"ports": 2},
                                                         settings=settings)


def cuts_a_rank_off(case):
    return bool(re.search("death|disconnect|outlives_the_sender", case))


def on_the_double(request, size, command, settings):
    """Ranks share hosts, but not where one is cut off: under XRC that may cut off the other."""
    per_host = 1 if cuts_a_rank_off(command[-1]) else 2
    return request.getfixturevalue("double").start_ranks(size, *command, per_host=per_host,
                                                         settings=settings)


def on_profile(profile):
    def start(request, size, command, settings):
        double = request.getfixturevalue("double")
        return [double.host(1 + rank % 3, profile=profile).start_rank(rank, size, *command,
                                                                      settings=settings)
                for rank in range(size)]
    return start


def in_the_lab(way):
    def start(request, size, command, settings):
        return Way(request, way).start(size, *command, settings=settings)
    return start


@dataclass
class Path:
    """`transport` and `method` are what wu_peer_info must say; a `method` that changes is empty.
    `start` starts the ranks."""
    transport: str
    method: str
    settings: dict = field(default_factory=dict)
    max_size: int = MODEST
    start: callable = on_this_host
    quick: bool = False
    emulated: bool = False
    striped: bool = False
    profiled: bool = False


PATHS = {
    "shm-cma": Path("shm", "cma", {"single_copy": "on"}, HUGE, quick=True),
    "shm-copy": Path("shm", "copy", {"single_copy": "off"}, HUGE, quick=True),
    "shm-on-demand": Path("shm", "", {"segments_up_to": 0, "single_copy": "on"}),
    "tcp-loopback": Path("tcp", "lo", {"transports": "tcp"}, HUGE, quick=True),
    "tcp-ipv4": Path("tcp", "eth0", start=on_test_hosts(ipv4=True, ipv6=False)),
    "tcp-ipv6": Path("tcp", "eth0", start=on_test_hosts(ipv4=False, ipv6=True)),
    "shm-cma-split": Path("shm", "cma", {"single_copy": "on", **SPLIT}),
    "shm-copy-split": Path("shm", "copy", {"single_copy": "off", **SPLIT}),
    "tcp-split": Path("tcp", "lo", {"transports": "tcp", **SPLIT}),
    "double-oob": Path("verbs", "oob", {"transports": "verbs"}, start=on_the_double),
    "double-xrc": Path("verbs", "xrc", {"transports": "verbs", "cm": "xrc"}, start=on_the_double),
    "tcp-striped": Path("tcp", "eth0", start=on_two_networks, striped=True),
    "double-striped": Path("verbs", "oob", ONLY_VERBS, start=on_two_ports, striped=True),
    **{f"profile-{name}": Path("verbs", "rdmacm" if name in ("e810-iwarp", "chelsio") else "oob",
                               ONLY_VERBS, MODEST if name == "connectx-ib" else EMULATED,
                               on_profile(name), profiled=True)
       for name in PROFILES},
    **{f"verbs-{way}": Path("verbs", method, ONLY_VERBS, EMULATED, in_the_lab(way),
                            emulated=True) for way, (_, method, _) in WAYS.items()},
}


def is_in(case, *files):
    return any(f"CASE({case}," in (SOURCE / f"tests/conformance/{name}.c").read_text()
               for name in files)


def is_above_the_transport(case):
    """Such a case shows little on the lab's drivers that it does not show on the double."""
    return case.endswith("_allocated") or is_in(case, "collectives", "exchange", "requests")


def is_run_on_profile(profile, number):
    """Two profiles differ from others in one variable, and run every fourth case."""
    return profile not in ("e810-iwarp", "vf-ib") or number % 4 == 0


def needs_much_memory(path, case):
    return case.startswith("the_largest") and path.max_size == HUGE


def combinations():
    listing = subprocess.run([program("conformance"), "--list"], check=True, capture_output=True,
                             text=True).stdout
    cases = [line.split() for line in listing.splitlines()]
    assert cases
    in_lab = [name for name, path in PATHS.items() if path.emulated]
    for name, path in PATHS.items():
        for number, (case, size, speed) in enumerate(cases):
            marks = [pytest.mark.quick] if path.quick and speed == "quick" else []
            if path.emulated:  # a case takes over a second there, so the paths take turns
                has_turn = name == in_lab[number % len(in_lab)] and not is_above_the_transport(case)
                marks += [pytest.mark.lab] if has_turn else [pytest.mark.lab, pytest.mark.long]
            if path.profiled and not is_run_on_profile(name.removeprefix("profile-"), number):
                marks.append(pytest.mark.long)
            if path.striped and not is_in(case, "aborts"):  # most send too little to stripe
                is_large = is_in(case, "parts", "sizes")
                marks.append(pytest.mark.plain if is_large else pytest.mark.long)
            if re.search("ipv|split|profile|demand", name):  # nearly the same code as other paths
                marks.append(pytest.mark.plain)
            if not needs_much_memory(path, case):
                is_apart = path.start is on_the_double and cuts_a_rank_off(case)
                marks.append(pytest.mark.series(name, is_apart))
            yield pytest.param(path, case, int(size), id=f"{name}-{case}", marks=marks)


@pytest.mark.parametrize("path, case, size", combinations())
def test_conformance(request, path, case, size):
    if path.method == "cma":
        request.getfixturevalue("cma")
    if needs_much_memory(path, case):
        request.getfixturevalue("much_memory")
    size, cases = series_of(request, case, size)
    is_brief = (path.emulated or path.profiled) and not LONG
    command = [*SMALL_STACK, program("conformance"), "--transport", path.transport,
               *["--method", path.method] * bool(path.method),
               "--max-size", path.max_size, *["--brief"] * is_brief,
               *["--load", "librdmacm.so.1"] * path.emulated, *cases]
    finish_series(path.start(request, size, command, path.settings))


@pytest.mark.unsanitized
def test_memory_is_checked_on_a_kernel_without_procmap_query(here):
    here.run("strace", "-o", "/dev/null", "--trace=ioctl", "--inject=ioctl:error=ENOTTY",
             program("conformance"), "memory_must_allow_what_its_region_grants")
