"""Each allocation and system call of a join, a connect and a transfer fails in turn."""
import itertools
import re
import subprocess

import pytest
from harness import BUILD, LONG, SANITIZED, SOURCE, program
from harness.heap import EXACT_HEAP

# Arguments for tests/failing/trials.c, and settings.
WAYS = {
    "shm": ([], {"root": "./root", "key_file": "key", "run_dir": ".", "single_copy": "on"}),
    "tcp": ([], {"root": "127.0.0.1:7000", "transports": "tcp"}),
    "copy": (["by_caller"], {"single_copy": "off", "connect": "all"}),
    "group": (["group"], {"root": "10.77.0.1:7000", "key": "k", "broadcast": "multicast"}),
}
HOW = ["once", "for_good", "interrupt"]
USUAL = [("shm", 0, "listens", "once"), ("tcp", 1, "dials", "once"), ("copy", 1, "both", "once")]
USUAL_UNSANITIZED = [("shm", 1, "dials", "interrupt"), ("group", 0, "both", "once")]


def cases():
    usual = USUAL if SANITIZED else USUAL + USUAL_UNSANITIZED
    for case in itertools.product(WAYS, [0, 1], ["dials", "listens", "both"], HOW):
        if case[0] in ("shm", "tcp") or case[2] == "both":
            yield pytest.param(*case, marks=[] if case in usual else [pytest.mark.long])


def run_trials(network, scratch, way, victim, *how):
    """For each call that was made to fail: its function, and what came of it."""
    arguments, settings = WAYS[way]
    # A call that fails for good is tried again until one of these passes.
    limits = {"join_timeout": 2, "peer_timeout": 1} if "for_good" in how else {}
    (scratch / "key").write_text("k")
    host = network.add_host()
    # A trial in which SO_REUSEADDR fails would keep the root's port from the next, by TIME_WAIT.
    host.configure("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets")
    trials = host.run(
        program("failing"), "fail_each_call", victim, 2 if LONG else 1, *arguments, *how,
        settings={**settings, **limits, "log": "off"}, env=EXACT_HEAP, limit=900)
    return re.findall(r"^(\w+): (.*)", trials.out, re.M)


@pytest.mark.parametrize("way, victim, role, how", cases())
def test_each_call_fails_in_turn(network, scratch, way, victim, role, how):
    trials = run_trials(network, scratch, way, victim, role, how)
    print(f"trials: {len(trials)}")
    expected = {"send", "epoll_wait"} if how == "interrupt" else {"send", "calloc", "socket"}
    assert expected <= {function for function, _ in trials}


def test_a_connect_ends_though_every_link_breaks_after_its_handshake(network, scratch):
    trials = run_trials(network, scratch, "shm", 0, "dials", "for_good", "connect_only",
                        "only=sendmsg")
    assert any(re.match("EHOSTUNREACH .* broke after its handshake.*No buffer space", outcome)
               for _, outcome in trials)


# What the library calls, and wrappers.c leaves alone.
CANNOT_FAIL = """
    clock_gettime close closedir fclose free freeaddrinfo freeifaddrs getpid getppid malloc_trim
    munmap sched_yield tdestroy tfind time timerfd_settime explicit_bzero fnmatch gai_strerror
    getenv globfree environ dl_iterate_phdr dladdr dlclose dlerror"""
NOT_TRIED = "dlopen dlsym getdelim glob prctl readdir"
PURE = r"_|MPI_|mem(?!fd)|str(?!dup)|v?snprintf|inet_|pthread_|sig|crypto_|sodium_|random|qsort"


@pytest.mark.quick
@pytest.mark.unsanitized
def test_no_call_of_the_library_is_overlooked():
    listing = subprocess.check_output(["nm", "-Du", BUILD / "lib/libwireup.so"], text=True)
    called = set(re.findall(rf"^ +\w (?!{PURE})(\w+)", listing, re.M))
    wrappers = (SOURCE / "tests/failing/wrappers.c").read_text()
    wrapped = re.findall(r"^FAILS\w*\((\w+)", wrappers, re.M)
    assert "malloc" in called
    assert called - {*wrapped, *CANNOT_FAIL.split(), *NOT_TRIED.split()} == set()
