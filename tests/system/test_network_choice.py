"""Which network a pair uses when there are several, or when its addresses are hard to find."""
import json
import re

import pytest
from harness import WIREUP, finish_all, refusal, routes, scenario, start_across
from harness.cluster import RSH
from harness.network import Namespace
from harness.ssh import start_sshd, write_rsh

pytestmark = pytest.mark.plain
TALK, JOIN, CONNECT = scenario("talk"), scenario("try_to_join"), scenario("try_to_connect")
CHECK = [WIREUP, "check", "--json", "-"]
NEW = "tcp flags & (syn | ack) == syn"


def two_networks(network, count=2, slow="eth0"):
    """Hosts with eth0 and eth1, of which `slow` is held to half the speed of the other."""
    hosts = network.add_hosts(count)
    for number, host in enumerate(hosts, 1):
        network.add_interface(host, "eth1", f"10.1.0.{number}/24", "br1")
        host.configure(f"tc qdisc add dev {slow} root tbf rate 5gbit burst 1m latency 50ms")
    return hosts


def under_srun(hosts, *command, **settings):
    """The launcher, and not the user, names rank 0's host."""
    return [host.start(*command, settings=settings, env={
        "SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": len(hosts), "SLURM_JOB_ID": 5,
        "SLURM_STEP_ID": 0, "SLURM_STEP_NODELIST": "10.77.0.1"})
        for rank, host in enumerate(hosts)]


def under_torch(hosts, masters, *command, **env):
    return [host.start(*command, env={"RANK": rank, "WORLD_SIZE": len(hosts), "MASTER_PORT": 29500,
                                      "MASTER_ADDR": masters[rank], **env})
            for rank, host in enumerate(hosts)]


def used(ranks):
    """The interfaces that the job's TCP paths take. No rank may have had a warning."""
    found = routes(finish_all(ranks), len(ranks))
    assert not any(rank.err for rank in ranks)
    return {route.method for route in found.values() if route.transport == "tcp"}


# ---- The order ----

@pytest.mark.parametrize("named, root", [("eth0", "10.77.0.1"), ("eth1", "10.1.0.1")])
def test_the_network_of_the_root_wins_over_a_faster_one(network, named, root):
    hosts = two_networks(network, 3, slow=named)
    assert used(start_across(hosts, *TALK, settings={"root": f"{root}:7000"})) == {named}
    assert used(under_torch(hosts, [root] * 3, *TALK)) == {named}


def checked(ranks):
    """The interfaces that the library chose in `check`, which makes a job for each pair."""
    results = json.loads(finish_all(ranks)[0].out)["results"]
    assert all(path["ok"] for path in results)
    return {path["method"] for path in results
            if path["transport"] == "tcp" and not path.get("rail")}


def test_a_job_made_from_another_keeps_its_network(network):
    first, second, third = two_networks(network, 3)
    second.set_names("10.77.0.1 h1")
    third.set_names("10.77.0.1 h1")
    ranks = start_across([first, first, second, third], *CHECK, settings={"root": "h1:7000"})
    assert checked(ranks) == {"eth0"}


def test_ranks_whose_own_name_is_loopback_use_the_named_network_too(network):
    first, second = two_networks(network, slow="eth1")
    second.set_names("10.1.0.1 h1")
    ranks = start_across([first, first, second], *TALK, settings={"root": "h1:7000"})
    assert used(ranks) == {"eth1"}


@pytest.mark.parametrize("slow, fast", [("eth0", "eth1"), ("eth1", "eth0")])
def test_the_fastest_link_wins_where_the_user_named_none(network, slow, fast):
    assert used(under_srun(two_networks(network, 3, slow), *TALK)) == {fast}


def test_a_network_is_as_fast_as_its_slower_end(network):
    hosts = two_networks(network)
    hosts[1].configure("tc qdisc add dev eth1 root tbf rate 2gbit burst 1m latency 50ms")
    assert used(under_srun(hosts, *TALK)) == {"eth0"}


def add_slow_network(cluster):
    """Joins h1 and h2 by a second, slower link, on which they are called slow1 and slow2."""
    cluster.run("sh", "-ec", """
        ip link add slow0 netns h1 type veth peer name slow0 netns h2
        for n in 1 2; do
            ip -n h$n addr add 10.1.0.$n/24 dev slow0
            ip -n h$n link set slow0 up
            tc -n h$n qdisc add dev slow0 root tbf rate 5gbit burst 1m latency 50ms
            echo 10.1.0.$n slow$n >>/run/hosts
        done
        for n in 1 2; do
            until ip -n h$n link show slow0 | grep -q 'state UP'; do sleep 0.01; done
        done""")


def used_by_run(place, *options, **more):
    job = place.run(WIREUP, "run", "--bind", "none", *options, *TALK, **more)
    assert not job.err
    return {route.method for route in routes([job], 2).values()}


@pytest.mark.parametrize("hosts, expected", [
    ("slow1,slow2", "slow0"), ("10.1.0.1,10.1.0.2", "slow0"), ("h1,h2", "eth0"),
    ("localhost,slow2", "slow0"), ("unknown1,unknown2", "eth0")])
def test_the_network_of_the_host_list_wins_over_a_faster_one(cluster, scratch, hosts, expected):
    add_slow_network(cluster)
    rsh = write_rsh(scratch, f'exec {RSH} "h${{1##*[!0-9]}}" "$2"')
    own_login = {"SSH_CONNECTION": "10.77.0.254 50000 10.77.0.1 22"}
    assert used_by_run(cluster.h1, "--rsh", rsh, "--hosts", hosts, env=own_login) == {expected}


def test_an_alias_of_ssh_names_a_network(cluster):
    add_slow_network(cluster)
    start_sshd(cluster)
    assert used_by_run(cluster.h1, "--rsh", "ssh -o HostName=10.1.0.2",
                       "--hosts", "localhost,alias") == {"slow0"}


def test_advertise_names_a_network(network):
    ranks = [host.start_rank(rank, 2, *TALK, settings={
        "root": "10.77.0.1:7000", "advertise": f"10.1.0.{rank + 1}"})
        for rank, host in enumerate(two_networks(network, slow="eth1"))]
    assert used(ranks) == {"eth1"}


def test_the_interfaces_setting_wins_over_the_named_network(network):
    hosts = two_networks(network, slow="eth1")
    assert used(start_across(hosts, *TALK, settings={"interfaces": "eth1"})) == {"eth1"}


def test_a_named_network_that_loses_a_syn_is_still_used(network):
    hosts = two_networks(network)
    hosts[1].filter_input(f"iif eth0 {NEW} quota until 100 bytes counter drop")
    ranks = start_across(hosts, *scenario("report_after_dialling", 0))
    assert used(ranks) == {"eth0"}
    assert "packets 1 " in hosts[1].configure("nft list ruleset").out


@pytest.mark.parametrize("dialler", [0, 1])
@pytest.mark.parametrize("action, cause", [("reject with tcp reset", "refused the connection"),
                                           ("drop", "(did not answer|timed out)")])
def test_both_ends_say_why_the_named_network_is_not_used(network, dialler, action, cause):
    hosts = two_networks(network)
    for host in hosts:
        host.filter_input(f"iif eth0 tcp dport 7100 {action}")
    ranks = finish_all(start_across(hosts, *scenario("report_after_dialling", dialler),
                                    settings={"ports": 7100}))
    why = rf"not the named network, because from rank {dialler}, 10.77.0.{2 - dialler}:7100 {cause}"
    for route in routes(ranks, 2).values():
        assert route.method == "eth1" and re.search(why, route.reason)
    assert all(len(re.findall(why, rank.err)) == 1 for rank in ranks)


def test_a_faster_network_that_fails_is_named(network):
    hosts = two_networks(network)
    for host in hosts:
        host.filter_input(f"iif eth1 {NEW} reject with tcp reset")
    for route in routes(finish_all(under_srun(hosts, *TALK)), 2).values():
        assert route.method == "eth0"
        assert re.search(r"not the fastest network.* 10\.1\.0\.\d:\d+ refused", route.reason)


# ---- Many addresses ----

def hosts_with_many_addresses(network, count=2):
    """Each has more useless addresses than a rank can publish, ahead of the one that works."""
    hosts = network.add_hosts(count)
    for number, host in enumerate(hosts, 1):
        lines = ["addr flush dev eth0"]
        for n in range(40):
            lines += [f"link add vf{n} up type veth peer name far{n}", f"link set far{n} up",
                      f"addr add 192.168.{number * 50 + n}.1/24 dev vf{n}"]
        host.configure("ip -batch - <<END", *lines, "END")
        network.add_interface(host, "bond0", f"{host.address}/24", "br1")
    return hosts


def test_the_address_that_the_join_used_is_never_left_out(network):
    hosts = hosts_with_many_addresses(network, 3)
    assert used(start_across(hosts, *TALK)) == {"bond0"}
    for host in hosts:
        host.configure("ip neigh flush all")
    assert used(under_srun(hosts, *TALK)) == {"bond0"}


@pytest.mark.parametrize("evidence", ["ip route add default via 10.77.0.254",
                                      "ip neigh add 10.77.0.9 lladdr 2:0:0:0:0:9 dev bond0"],
                         ids=["default route", "neighbour"])
def test_without_a_join_address_the_network_in_use_is_not_left_out(network, evidence):
    hosts = hosts_with_many_addresses(network)
    for host in hosts:
        host.configure(evidence)
    assert used(start_across(hosts, *TALK, settings={"root": "./root", "interfaces": "^lo"})) == {
        "bond0"}


# ---- Link-local addresses ----

def link_local_hosts(network):
    """Only eth0 joins them. Each also has a link and a routed address that lead nowhere."""
    hosts = network.add_hosts(3, ipv4=False)
    for number, host in enumerate(hosts, 1):
        host.configure(f"ip addr add fe80::{number}/64 dev eth0 nodad")
        network.add_interface(host, "eth1", f"fe80::1:{number}/64 nodad", f"own{number}")
        host.configure(f"ip addr add 10.{number}.0.1/24 dev eth1")
    return hosts


@pytest.mark.parametrize("zone", ["%eth0", "%{index}", ""])
def test_a_link_local_root_is_taken_with_or_without_a_zone(network, zone):
    ranks = []
    for rank, host in enumerate(link_local_hosts(network)):
        index = host.run("cat", "/sys/class/net/eth0/ifindex").out.strip()
        ranks.append(host.start_rank(rank, 3, *TALK, settings={
            "root": f"[fe80::1{zone.format(index=index)}]:7000"}))
    assert used(ranks) == {"eth0"}


def test_the_command_takes_a_zone(network):
    first, second, _ = link_local_hosts(network)
    ranks = [first.start(WIREUP, "check", "--listen", "fe80::1%eth0"),
             second.start(WIREUP, "check", "--join", "fe80::1%eth0")]
    assert "2 of 2 verified" in finish_all(ranks)[0].out


def test_a_zone_that_is_no_interface_is_named_at_once(network):
    rank = network.add_host().start_rank(1, 2, *JOIN, settings={
        "root": "[fe80::1%eth9]:7000", "join_timeout": 600})
    assert "the zone of fe80::1%eth9 is no interface" in refusal(rank, "EINVAL")


# ---- NAT ----

def containers(network, hosts, published="{ 7000, 7100-7109 } dnat to {address}", same=True):
    """One container behind NAT on each host. `published` is the rest of a rule of nft."""
    inside = []
    for number, host in enumerate(hosts, 1):
        container = Namespace(network, f"c{number}")
        address = f"172.17.0.{2 if same else 1 + number}"
        host.configure(f"ip link add docker0 up type veth peer name eth0 netns {container.pid}",
                       "ip addr add 172.17.0.1/16 dev docker0",
                       "echo 1 >/proc/sys/net/ipv4/ip_forward", "nft -f - <<END", "table ip nat {",
                       "chain in { type nat hook prerouting priority -100;",
                       *(f"iif eth0 tcp dport {rule};" for rule in
                         published.replace("{address}", address).split(";")), "}",
                       "chain out { type nat hook postrouting priority 100; oif eth0 masquerade; }",
                       "}", "END")
        container.configure("ip link set eth0 addrgenmode none",
                            f"ip addr add {address}/16 dev eth0", "ip link set eth0 up",
                            "ip route add default via 172.17.0.1",
                            "until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done")
        host.configure("until ip link show docker0 | grep -q 'state UP'; do sleep 0.01; done")
        inside.append(container)
    return inside


def start_in(places, *command, **settings):
    """A setting may have {n}, for the number of the place."""
    return [place.start_rank(rank, len(places), *command, settings={
        "root": "10.77.0.1:7000", "ports": "7100-7109",
        **{name: str(value).format(n=rank + 1) for name, value in settings.items()}})
        for rank, place in enumerate(places)]


@pytest.mark.parametrize("same", [True, False], ids=["one address", "several"])
def test_containers_connect_by_the_addresses_that_the_join_saw(network, same):
    inside = containers(network, network.add_hosts(3), same=same)
    assert used(start_in(inside, *TALK)) == {"eth0"}
    assert used(start_in(inside, *TALK, interfaces="eth0")) == {"eth0"}
    assert checked(start_in(inside, *CHECK)) == {"eth0"}


def test_a_rank_beside_rank_0_is_reached_at_the_address_of_the_root(network):
    first, second = containers(network, network.add_hosts(2))
    roots = [(first, ":7000"), (second, "10.77.0.1:7000"), (first, "localhost:7000")]

    def start(*command):
        return [place.start_rank(rank, 3, *command, settings={"root": root, "ports": "7100-7109"})
                for rank, (place, root) in enumerate(roots)]

    assert used(start(*TALK)) == checked(start(*CHECK)) == {"eth0"}


@pytest.mark.parametrize("dialler", [0, 1])
def test_either_container_can_dial(network, dialler):
    inside = containers(network, network.add_hosts(2))
    assert used(start_in(inside, *scenario("report_after_dialling", dialler))) == {"eth0"}


def test_advertise_serves_where_the_join_sees_no_address(network):
    inside = containers(network, network.add_hosts(2))
    blind = {"root": "./root", "interfaces": "eth0"}
    assert used(start_in(inside, *TALK, advertise="10.77.0.{n}", **blind)) == {"eth0"}
    for rank in finish_all(start_in(inside, *CONNECT, peer_timeout=0.3, **blind)):
        assert re.match("EHOSTUNREACH .*behind NAT, since all its addresses.*WIREUP_ADVERTISE",
                        rank.out)


def test_advertise_takes_a_port_that_is_published_under_another_number(network):
    inside = containers(network, network.add_hosts(2),
                        "7000 dnat to {address}; 9100 dnat to {address}:7100")
    assert used(start_in(inside, *TALK, ports=7100, advertise="10.77.0.{n}:9100")) == {"eth0"}


def test_nat_is_named_when_only_the_port_of_the_root_is_published(network):
    inside = containers(network, network.add_hosts(2), "7000 dnat to {address}")
    for number, rank in zip([2, 1], finish_all(start_in(inside, *CONNECT, peer_timeout=0.3))):
        assert re.match(rf"EHOSTUNREACH .*behind NAT, since the join saw it at 10\.77\.0\.{number},"
                        ".*WIREUP_PORTS.*publish", rank.out)
        assert "WIREUP_ADVERTISE" not in rank.out


def test_a_service_address_for_the_root_alone_costs_nothing(network):
    hosts = network.add_hosts(2)
    hosts[1].configure("ip route add 10.96.0.0/16 via 10.77.0.254", "nft -f - <<END",
                       "table ip nat { chain out { type nat hook output priority -100;",
                       "ip daddr 10.96.0.1 tcp dport 7000 dnat to 10.77.0.1; }; }", "END")
    assert used(start_across(hosts, *scenario("report_after_dialling", 1),
                             settings={"root": "10.96.0.1:7000"})) == {"eth0"}


@pytest.mark.parametrize("settings, words", [
    (["advertise=10.1.1.1:9000"], "set ports"), (["advertise=nowhere"], "does not resolve"),
    (["advertise=10.1.1.1:65535", "ports=7100-7101"], "does not fit"),
    (["advertise=a,b"], "host:port"), (["advertise=:9000"], "host:port")])
def test_a_bad_advertise_is_refused(network, settings, words):
    host = network.add_host()
    host.set_names()
    text = refusal(start_across([host], *JOIN, *settings)[0], "EINVAL")
    assert "advertise" in text and words in text


# ---- MASTER_ADDR=localhost ----

def test_rank_0_alone_may_have_localhost_as_master_addr(network):
    hosts = network.add_hosts(2)
    assert used(under_torch(hosts, ["localhost", "10.77.0.1"], *TALK)) == {"eth0"}


@pytest.mark.parametrize("env", [{"LOCAL_WORLD_SIZE": 2}, {"WIREUP_KEY": "none"}], ids=str)
def test_a_job_that_is_local_or_has_no_key_keeps_to_loopback(here, network, env):
    host = network.add_host()
    ranks = under_torch([host] * 2, ["localhost"] * 2, *scenario("stay_connected"), **env)
    for rank in ranks:
        rank.expect("connected")
    assert {address for address, _ in host.listeners()} == {"127.0.0.1"}
    here.mark("seen")
    finish_all(ranks)


def test_without_a_key_rank_0_names_localhost_as_the_cause(network):
    rank = network.add_host().start(*JOIN, "join_timeout=0.1", "key=none", env={
        "RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "localhost"})
    assert "MASTER_ADDR=localhost, rank 0 listens only on loopback" in refusal(rank, "ETIMEDOUT")
