"""Multicast groups over UDP, through the library's calls."""
import re

import pytest
from harness import finish_all, scenario, start_across

QUICK_PROBE = {"probe_timeout": 0.5}


def across(hosts, name, *group, **settings):
    return [rank.out for rank in
            finish_all(start_across(hosts, *scenario(name, *group), settings=settings))]


@pytest.mark.parametrize("offload", ["both", "send", "off"])
def test_every_member_hears_every_other(network, offload):
    a, b = network.add_hosts(2)
    (line,) = set(across([a, b, b], "group_all_to_all", multicast_offload=offload))
    assert re.fullmatch(r"udp 239\.19[2-5]\.\d+\.\d+ eth0 1452\n", line)


def test_the_group_is_ipv6_when_a_member_has_no_ipv4(network):
    hosts = [network.add_host(ipv4=False, ipv6=True), network.add_host(ipv6=True)]
    (line,) = set(across(hosts, "group_all_to_all"))
    assert re.fullmatch(r"udp ff15::\S+ eth0 1432\n", line)


def test_a_job_on_one_host_stays_on_loopback(network):
    host = network.add_host()
    out = host.launch(3, *scenario("group_all_to_all")).finish().out
    assert out.count(" lo 65487\n") == 3


def test_every_form_of_address_is_taken(network):
    hosts = network.add_hosts(2, ipv6=True)
    for given, shown in {
        "239.1.2.3": "239.1.2.3",
        "239.1.2.3:5000": "239.1.2.3:5000",
        "ff15::77": "ff15::77",
        "ff12:401b:ffff::ffff:ffff": "ff12:401b:ffff::ffff:ffff",
        "255:21:0:0:0:2:201:133:0:0:0:0:0:0:0:9": "ff15:0:2:c985::9",
    }.items():
        assert across(hosts, "group_all_to_all", f"address={given}")[0].split()[1] == shown


def test_a_zone_chooses_the_interface(network):
    hosts = network.add_hosts(2, ipv6=True)
    for number, host in enumerate(hosts, 1):
        network.add_interface(host, "eth1", f"fe80::{number}/64 nodad", "br1")
    (line,) = set(across(hosts, "group_all_to_all", "address=ff02::77%eth1"))
    assert line.startswith("udp ff02::77%eth1 eth1 ")


def test_the_interface_is_the_one_that_the_members_share(network):
    hosts = network.add_hosts(2)
    for number, host in enumerate(hosts):
        network.add_interface(host, "own0", f"10.{number + 1}.0.1/24", f"own{number}")
        network.add_interface(host, "fast0", f"10.9.0.{number + 1}/24", "fast")
        host.configure("ip route add default dev own0")
    assert [out.split()[2] for out in across(hosts, "group_all_to_all")] == ["eth0"] * 2
    assert [out.split()[2] for out in
            across(hosts, "group_all_to_all", multicast_interface="10.9.0.0/24")] == ["fast0"] * 2


@pytest.mark.parametrize("hops, settings", [(1, {}), (7, {"multicast_hops": 7})])
def test_the_hop_limit(network, hops, settings):
    hosts = network.add_hosts(2)
    hosts[1].filter_input(f"udp dport 18600 ip ttl != {hops} drop")
    across(hosts, "group_all_to_all", **settings)


def test_the_size_is_what_the_narrowest_link_carries(network):
    hosts = network.add_hosts(3)
    for host in hosts:
        host.configure("ip link set eth0 mtu 9000")
        network.configure(f"ip link set {host.port} mtu 9000")
    hosts[1].configure("ip link set eth0 mtu 4000")
    assert across(hosts, "group_try_to_open")[0] == "opened 3952, reachable 1 1 1\n"
    network.configure(f"ip link set {hosts[2].port} mtu 1500")  # which no host can see
    assert across(hosts, "group_try_to_open", **QUICK_PROBE)[0] == "opened 1432, reachable 1 1 1\n"


def test_opening_waits_for_a_network_that_is_slow_to_forward(network):
    hosts = network.add_hosts(2)
    hosts[1].filter_input("udp dport 18600 numgen inc mod 1000 < 30 drop")
    assert across(hosts, "group_try_to_open")[1].startswith("opened")


def test_a_deaf_rank_is_named(network):
    hosts = network.add_hosts(3)
    hosts[1].filter_input("udp dport 18600 drop")
    for out in across(hosts, "group_try_to_open", **QUICK_PROBE):
        assert out.startswith("refused EHOSTUNREACH")
        assert "rank 1 is deaf" in out and "querier" in out
    assert across(hosts, "group_try_to_open", "require=none", **QUICK_PROBE) == [
        f"opened 1452, reachable {seen}\n" for seen in ("1 0 1", "0 0 1", "1 0 1")]


@pytest.mark.parametrize("setting, advice", [
    ("address=10.1.2.3", "224.0.0.0/4"),
    ("address=ff12:401b:zz::1", "saquery"),
    ("role=listen", "send, receive or both"),
    ("transport=tcp", "verbs or udp"),
    ("colour=red", "require"),
    ("standalone=yes", "address"),
    ("address=239.9.9.9", "give every rank the same"),
])
def test_one_rank_s_bad_setting_fails_all_and_spares_the_job(network, setting, advice):
    ranks = [network.start_rank(0, 2, *scenario("group_try_to_open", "address=239.1.2.3")),
             network.start_rank(1, 2, *scenario("group_try_to_open", setting))]
    for rank in finish_all(ranks):
        assert rank.out.startswith("refused EINVAL")
        assert "rank 1" in rank.out and advice in rank.out


def test_a_member_with_no_multicast_interface_is_named(network):
    hosts = network.add_hosts(2)
    hosts[1].configure("ip link set eth0 multicast off")
    for out in across(hosts, "group_try_to_open"):
        assert out.startswith("refused ENETUNREACH")
        assert "rank 1 (h2): there is no multicast route" in out and "ip route add" in out


@pytest.mark.parametrize("name, size", [("group_limits", 3), ("group_twice", 2),
                                        ("group_in_an_event_loop", 2),
                                        ("group_outlives_its_sender", 3)])
def test_the_promises_of_the_header(network, name, size):
    across(network.add_hosts(size), name, "address=239.1.2.3")


@pytest.mark.parametrize("offload", ["both", "off"])
def test_what_a_full_socket_drops_is_counted_in_datagrams(network, offload):
    network.run_ranks(2, *scenario("group_overflows"),
                      settings={"multicast_buffer": 200000, "multicast_offload": offload})
