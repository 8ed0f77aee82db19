"""What the tests of verbs share: the methods, the manager's scenarios, and what they print."""
import json
import re

import pytest
from harness import finish_all, preloading, program, scenario, start_across

# With no setting, rxe gives oob, and siw its only method.
WAYS = {"rxe-oob": ("rxe", "oob", {"cm": "oob"}),
        "rxe-rdmacm": ("rxe", "rdmacm", {"cm": "rdmacm"}),
        "siw": ("siw", "rdmacm", {})}
on_every_way = pytest.mark.parametrize("way", WAYS, indirect=True)
on_each_driver = pytest.mark.parametrize(  # for what takes long
    "way", ["rxe-oob", pytest.param("rxe-rdmacm", marks=pytest.mark.long), "siw"], indirect=True)
on_roce = pytest.mark.parametrize("way", ["rxe-oob", "rxe-rdmacm"], indirect=True)

ONLY_VERBS = {"transports": "verbs"}
ONLY_TCP = {"transports": "tcp"}
BROKEN_PIPES = preloading(program("broken-pipe.so"))


class Way:
    """A lab, and the settings under which its ranks connect by `method`."""

    def __init__(self, request, name):
        self.driver, self.method, self.settings = WAYS[name]
        self.lab = request.getfixturevalue(self.driver)
        self.hosts = self.lab.hosts[:3]

    def start(self, hosts, *command, settings=None):
        """`hosts` may be a number of ranks, which then go round three hosts."""
        if isinstance(hosts, int):
            hosts = [self.hosts[rank % 3] for rank in range(hosts)]
        return start_across(hosts, *command, settings={**self.settings, **(settings or {})})

    def run(self, hosts, *command, **options):
        return finish_all(self.start(hosts, *command, **options))


def manager(name, *arguments, transport=None):
    """A case of tests/manager/."""
    return [program("manager"), *(["--transport", transport] if transport else []), name,
            *arguments]


def lanes(ranks):
    """What client_report printed, for every ordered pair of ranks."""
    lines = re.findall(r"^lane (\d+) (\d+) (.*)", "".join(rank.out for rank in ranks), re.M)
    found = {(int(a), int(b)): dict(pair.split("=") for pair in rest.split())
             for a, b, rest in lines}
    assert len(found) == len(ranks) * (len(ranks) - 1)
    return found


def values(ranks, name):
    """Those that any lane has."""
    return {lane[name] for lane in lanes(ranks).values()}


def talk_over_broken_pipes(start):
    """`start(command, env)` starts two ranks on soft-iWARP, where each send then raises SIGPIPE."""
    ranks = finish_all(start(scenario("talk"), BROKEN_PIPES))
    assert all("SIGPIPE in post_send" in rank.out for rank in ranks)
    said = ranks[0].out + ranks[1].out
    assert "SIGPIPE in connect" in said and "SIGPIPE in accept" in said
    finish_all(start([program("conformance"), "writing_to_a_dead_rank_raises_no_sigpipe"],
                     BROKEN_PIPES))


def resources(host, kind):
    """The kernel's list of each "qp" or "cm_id" that a process holds."""
    listing = json.loads(host.run("rdma", "--json", "resource", "show", kind).out or "[]")
    return [each for each in listing if "pid" in each]


def packet_counts(host):
    """Of each nft rule that has a counter."""
    return [int(n) for n in re.findall(r"packets (\d+)", host.configure("nft list ruleset").out)]


def count_packets(host, *rules):
    """Returns a function that gives how many that have come to the host match each nft rule."""
    host.filter_input(*(f"{rule} counter" for rule in rules))
    return lambda: packet_counts(host)
