"""Runs every case of tests/conformance/ on every path. A new transport adds rows to PATHS."""
import re
import subprocess
from dataclasses import dataclass, field

import pytest
from harness import LONG, SANITIZED, SOURCE, finish_all, program, start_across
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


def on_the_double(request, size, command, settings):
    """Ranks share hosts, but not where one is cut off: under XRC that may cut off the other."""
    per_host = 1 if re.search("death|disconnect|outlives_the_sender", command[-1]) else 2
    return request.getfixturevalue("double").start_ranks(size, *command, per_host=per_host,
                                                         settings=settings)


def in_the_lab(way):
    def start(request, size, command, settings):
        return Way(request, way).start(size, *command, settings=settings)
    return start


@dataclass
class Path:
    """`transport` and `method` are what wu_peer_info must say. `start` starts the ranks."""
    transport: str
    method: str
    settings: dict = field(default_factory=dict)
    max_size: int = MODEST
    start: callable = on_this_host
    quick: bool = False
    emulated: bool = False
    striped: bool = False


PATHS = {
    "shm-cma": Path("shm", "cma", {"single_copy": "on"}, HUGE, quick=True),
    "shm-copy": Path("shm", "copy", {"single_copy": "off"}, HUGE, quick=True),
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
    **{f"verbs-{way}": Path("verbs", method, ONLY_VERBS, EMULATED, in_the_lab(way),
                            emulated=True) for way, (_, method, _) in WAYS.items()},
}


def is_in(case, *files):
    return any(f"CASE({case}," in (SOURCE / f"tests/conformance/{name}.c").read_text()
               for name in files)


def is_above_the_transport(case):
    """Such a case shows little on the lab's drivers that it does not show on the double."""
    return case.endswith("_allocated") or is_in(case, "collectives", "exchange", "requests")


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
            if path.striped and not is_in(case, "aborts"):  # most send too little to stripe
                is_large = is_in(case, "parts", "sizes")
                marks.append(pytest.mark.plain if is_large else pytest.mark.long)
            if re.search("ipv|split", name):  # nearly the same code as the first three paths
                marks.append(pytest.mark.plain)
            yield pytest.param(path, case, int(size), id=f"{name}-{case}", marks=marks)


@pytest.mark.parametrize("path, case, size", combinations())
def test_conformance(request, path, case, size):
    if path.method == "cma":
        request.getfixturevalue("cma")
    if case.startswith("the_largest") and path.max_size == HUGE:
        request.getfixturevalue("much_memory")
    command = [*SMALL_STACK, program("conformance"), "--transport", path.transport,
               "--method", path.method, "--max-size", path.max_size,
               *(["--brief"] if path.emulated and not LONG else []), case]
    finish_all(path.start(request, size, command, path.settings))


@pytest.mark.unsanitized
def test_memory_is_checked_on_a_kernel_without_procmap_query(here):
    here.run("strace", "-o", "/dev/null", "--trace=ioctl", "--inject=ioctl:error=ENOTTY",
             program("conformance"), "memory_must_allow_what_its_region_grants")
