"""Each allocation and system call of a join, a connect and a transfer fails in turn."""
import itertools
import re
import subprocess

import pytest
from harness import BUILD, LONG, SANITIZED, SOURCE, WIREUP, installed, program
from harness.heap import EXACT_HEAP

# Arguments for tests/failing/trials.c, and settings.
WAYS = {
    "shm": ([], {"root": "./root", "key_file": "key", "run_dir": ".", "single_copy": "on"}),
    "tcp": ([], {"root": "127.0.0.1:7000", "transports": "tcp"}),
    "copy": (["by_caller"], {"single_copy": "off", "connect": "all"}),
    "on_demand": (["by_caller"], {"segments_up_to": 0}),
    "group": (["group"], {"root": "10.77.0.1:7000", "key": "k", "broadcast": "multicast"}),
    "attach": (["attach"], {"root": "./root", "key": "k"}),
    "subjobs": (["subjobs"], {"root": "./root", "key": "k"}),
    "run": (["connect_only"], {}),
    "pmi1": (["connect_only", "pmi"], {}),
}
LAUNCHERS = {"run": [WIREUP, "run", "--bind", "none", "--keep-going"],
             "pmi1": ["mpiexec.mpich", "-launcher", "fork", "-hosts", "127.0.0.1"]}
# Calls late in each job, which trials that stopped early would not reach: with a lack
# of resources, and with EINTR. The number of trials would not do, since it follows the scheduler.
LATE = {"shm": ("mremap tsearch unlink", "ftruncate"), "tcp": ("tsearch ioctl", "ftruncate"),
        "copy": ("mremap tsearch", "ftruncate"), "group": ("sendmmsg recvmmsg", "sendmmsg"),
        "on_demand": ("mremap memfd_create", "ftruncate"),
        "attach": ("tsearch reallocarray", "sendmsg"),
        "subjobs": ("reallocarray aligned_alloc", "sendmsg"),
        "run": ("listen mmap", "recvmsg"), "pmi1": ("listen mmap", "recvmsg")}
HOW = ["once", "for_good", "interrupt"]
USUAL = [("shm", 0, "listens", "once"), ("tcp", 1, "dials", "once"), ("copy", 1, "both", "once")]
USUAL_UNSANITIZED = [("shm", 1, "dials", "interrupt"), ("group", 0, "both", "once"),
                     ("run", 1, "dials", "once"), ("pmi1", 0, "dials", "once"),
                     ("attach", 0, "both", "once"), ("subjobs", 0, "both", "once"),
                     ("on_demand", 0, "both", "once")]


def cases():
    usual = USUAL if SANITIZED else USUAL + USUAL_UNSANITIZED
    for case in itertools.product(WAYS, [0, 1], ["dials", "listens", "both"], HOW):
        if case[0] in ("shm", "tcp") or case[2] == ("dials" if case[0] in LAUNCHERS else "both"):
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
    # The ranks map files there. On a disk, a store could wait for longer than join_timeout.
    host.configure("mkdir shared", "mount --no-mtab -t tmpfs none shared")
    words = [victim, 2 if LONG else 1, *arguments, *how]
    if way in LAUNCHERS:
        launcher, *flags = LAUNCHERS[way]
        words += ["--", installed(launcher), *flags, "-n", 2,
                  program("failing"), "be_a_launched_rank", *words, "--"]
    trials = host.run(
        "env", "-C", scratch,  # by its name, to see that mount
        program("failing"), "fail_each_call", *words,
        settings={**settings, **limits, "log": "off"}, env=EXACT_HEAP, limit=900)
    return re.findall(r"^(\w+): (.*)", trials.out, re.M)


@pytest.mark.parametrize("way, role, function", [
    ("shm", "listens", "accept4"), ("group", "both", "sendmmsg")])
def test_a_call_that_is_tried_again_is_given_up_at_last(network, scratch, way, role, function):
    trials = run_trials(network, scratch, way, 0, role, "for_good", f"only={function}")
    assert {failed for failed, _ in trials} == {function}


@pytest.mark.parametrize("way, victim, role, how", cases())
def test_each_call_fails_in_turn(network, scratch, way, victim, role, how):
    trials = run_trials(network, scratch, way, victim, role, how)
    print(f"trials: {len(trials)}")
    expected = {"send", "epoll_wait"} if how == "interrupt" else {"send", "calloc", "socket"}
    expected.update(LATE[way][how == "interrupt"].split())
    assert expected <= {function for function, _ in trials}


def test_a_connect_ends_though_every_link_breaks_after_its_handshake(network, scratch):
    trials = run_trials(network, scratch, "shm", 0, "dials", "for_good", "connect_only",
                        "only=sendmsg")
    assert any(re.match("EHOSTUNREACH .* broke after its handshake.*No buffer space", outcome)
               for _, outcome in trials)


# What the library calls, and wrappers.c leaves alone.
CANNOT_FAIL = """
    clock_gettime close closedir fclose free freeaddrinfo freeifaddrs getpid getppid malloc_trim
    munmap sched_yield tdelete tdestroy tfind time timerfd_settime explicit_bzero fnmatch
    gai_strerror
    getenv globfree environ dl_iterate_phdr dladdr dlclose dlerror geteuid fileno getpagesize
    eventfd_read eventfd_write nanosleep
    htonl htons ntohl ntohs"""
NOT_TRIED = "dlopen dlsym getdelim getpwuid_r glob prctl readdir syscall"
PURE = (r"_|MPI_|mem(?!fd)|str(?!dup)|v?snprintf|inet_|pthread_|sig|crypto_|sodium_|random|qsort"
        r"|bsearch")


@pytest.mark.quick
@pytest.mark.unsanitized
def test_no_call_of_the_library_is_overlooked():
    listing = subprocess.check_output(["nm", "-Du", BUILD / "lib/libwireup.so"], text=True)
    called = set(re.findall(rf"^ +\w (?!{PURE})(\w+)", listing, re.M))
    wrappers = (SOURCE / "tests/failing/wrappers.c").read_text()
    wrapped = re.findall(r"^FAILS\w*\((\w+)", wrappers, re.M)
    assert "malloc" in called
    assert called - {*wrapped, *CANNOT_FAIL.split(), *NOT_TRIED.split()} == set()
