"""What crosses between test hosts cannot be read or changed, and nothing downgrades in silence."""
import json
import re
import sys
from pathlib import Path

import pytest
from harness import (BUILD, PEERS, WIREUP, finish_all, joined, places, refusal, routes, scenario,
                     start_across, wait_until)

TOOLS = Path(__file__).with_name("tools")
JOIN = scenario("try_to_join")
REPORT = scenario("report_encryption")
ENCRYPTED = r"encrypted=yes cipher=TLS_(AES_128_GCM|CHACHA20_POLY1305)_SHA256.* openssl=1"
PLAIN = "encrypted=no cipher=- openssl=0"
WORDS = [b"secret-host", b"secret-value", b"secret-put", b"secret-small", b"secret-large"]


@pytest.fixture
def hosts(network):
    return network.add_hosts(2)


def start_each(hosts, command, *settings):
    common = {"root": hosts[0].root, "key": "k"}
    return [host.start_rank(rank, len(hosts), *command, settings={**common, **own})
            for rank, (host, own) in enumerate(zip(hosts, settings))]


@pytest.mark.parametrize("settings", [{}, {"key": "none"}, {"encrypt": "all"}, {"encrypt": "off"}],
                         ids=["default", "no-key", "all", "off"])
def test_a_capture_shows_secrets_only_with_encrypt_off(network, hosts, scratch, settings):
    """The host's name travels in the join."""
    hosts[1].run("hostname", "secret-host")
    tap = network.start(sys.executable, TOOLS / "capture.py", hosts[1].port, "capture")
    tap.expect("capturing")
    ranks = finish_all(start_across(hosts, *scenario("tell_secrets"), settings=settings))
    tap.popen.stdin.close()
    tap.finish()
    capture = (scratch / "capture").read_bytes()
    secrets = WORDS + [bytes.fromhex(rank.expect(r"key (\w+)")[1]) for rank in ranks]
    is_off = settings.get("encrypt") == "off"
    assert len(capture) > 100000
    assert [secret for secret in secrets if secret in capture] == (secrets if is_off else [])
    assert all(re.search(PLAIN if is_off else ENCRYPTED, rank.out) for rank in ranks)


def start_through_a_relay(network, damage, piece, **settings):
    """Rank 1 can reach rank 0's port only by way of a third host."""
    first, second, third = network.add_hosts(3)
    first.filter_input(f"ip saddr {second.address} tcp dport 7100 drop")
    second.filter_input("tcp flags == syn drop")
    relay = third.start(sys.executable, TOOLS / "damaging_relay.py", 7100, first.address, damage,
                        piece)
    relay.expect("listening")
    published = {"ports": 7100, "advertise": third.address}
    return relay, start_each([first, second], scenario("take_turns"), {**settings, **published},
                             settings)


@pytest.mark.parametrize("damage, piece", [("change", 30), ("replay", 30), ("inject", 30),
                                           ("change", 3)],
                         ids=["change", "replay", "inject", "in-the-handshake"])
def test_damaged_bytes_are_never_delivered_and_the_pair_goes_on(network, damage, piece):
    relay, ranks = start_through_a_relay(network, damage, piece)
    assert all("all arrived" in rank.out for rank in finish_all(ranks))
    assert "damaged" in relay.out


@pytest.mark.plain
def test_a_changed_byte_is_delivered_with_encrypt_off(network):
    _, ranks = start_through_a_relay(network, "change", 30, encrypt="off")
    assert re.search("payload|byte", ranks[0].finish(status=1).err)


@pytest.mark.parametrize("root, other", [("tcp", "off"), ("off", "tcp"), ("tcp", "all")])
def test_a_join_names_both_settings_at_both_ends(hosts, root, other):
    first, second = start_each(hosts, JOIN, {"encrypt": root}, {"encrypt": other})
    assert f"has encrypt={root}, and this process has encrypt={other}" in refusal(
        second, "EPROTONOSUPPORT")
    assert f"has encrypt={other}, and this process has encrypt={root}" in first.err
    late = hosts[1].start_rank(1, 2, *JOIN,
                               settings={"root": hosts[0].root, "key": "k", "encrypt": root})
    assert places("".join(rank.out for rank in finish_all([first, late]))) == joined(2)


def test_a_pair_names_both_settings_after_a_join_through_an_allgather(hosts):
    ranks = [host.start(*scenario("try_to_join_with", rank, 2, "none", f"encrypt={value}",
                                  "peer_timeout=0.3"))
             for rank, (host, value) in enumerate(zip(hosts, ["tcp", "off"]))]
    first, second = finish_all(ranks, status=1)
    assert "has encrypt=off, and this process has encrypt=tcp" in first.err
    assert "has encrypt=tcp, and this process has encrypt=off" in second.err


def test_an_attached_peer_is_encrypted_and_told_of_another_setting(hosts, scratch):
    server = hosts[0].start(*scenario("an_echo_server"), settings={"key": "k"})
    wait_until((scratch / "address").exists, "the server to listen")
    attach = scenario("try_to_attach", (scratch / "address").read_text())
    refused = hosts[1].run(*attach, settings={"key": "k", "encrypt": "off"})
    assert "has encrypt=tcp, and this process has encrypt=off" in refused.out
    assert "has encrypt=off, and this process has encrypt=tcp" in server.err
    client = hosts[1].run(*scenario("report_an_attached_peer", attach[-1]), settings={"key": "k"})
    assert re.search(ENCRYPTED, client.out)


@pytest.mark.parametrize("lacking", [0, 1])
def test_a_host_without_the_module_is_refused_unless_encrypt_is_off(hosts, lacking):
    hosts[lacking].configure(f"mount --no-mtab -t tmpfs none {BUILD}/lib/wireup")
    first, second = start_across(hosts, *JOIN)
    assert re.search("cannot encrypt.*install OpenSSL 3.*encrypt=off",
                     refusal(second, "EPROTONOSUPPORT"))
    assert ("cannot encrypt" in first.err) == (lacking == 0)
    ranks = start_across(hosts, *REPORT, settings={"encrypt": "off", "root": "10.77.0.1:7001"})
    assert all(PLAIN in rank.out for rank in finish_all(ranks))


@pytest.mark.parametrize("root", ["127.0.0.1:7000", "10.77.0.1:7000"])
def test_tcp_within_a_host_loads_no_openssl_whatever_the_settings(network, root):
    host = network.add_host()
    common = {"root": root, "transports": "tcp"}
    ranks = start_each([host, host], REPORT, common, {**common, "encrypt": "off"})
    assert all(PLAIN in rank.out for rank in finish_all(ranks))


@pytest.mark.unsanitized
@pytest.mark.parametrize("other", [False, True], ids=["system", "conda-forge"])
def test_a_program_with_openssl_of_its_own_talks_in_its_exit_handler(hosts, scratch, other):
    libraries = sorted(PEERS.glob("*/lib/libssl.so.3"))
    if other and not libraries:
        pytest.skip(f"there is no other OpenSSL in {PEERS}")
    for name in ["libssl.so.3", "libcrypto.so.3"] * other:
        (scratch / name).symlink_to(libraries[0].with_name(name))
    ranks = start_across(hosts, *scenario("share_openssl"), env={"LD_LIBRARY_PATH": scratch})
    assert all(re.search(f"{ENCRYPTED}\nleft", rank.out) for rank in finish_all(ranks))


@pytest.mark.quick
@pytest.mark.parametrize("setting, words", [
    ({"transports": "verbs,fabric"}, "refuses RDMA"), ({"broadcast": "multicast"}, "multicast")])
def test_encrypt_all_refuses_settings_that_leave_nothing_encrypted(here, setting, words):
    rank = here.start(*JOIN, settings={"encrypt": "all", **setting})
    assert re.search(f"encrypt=all.*{words}", refusal(rank, "EINVAL"))


@pytest.mark.quick
def test_encrypt_all_refuses_a_group(here):
    here.run_ranks(2, *scenario("open_a_group_with_encrypt_all"))


def test_encrypt_all_takes_tcp_in_place_of_rdma_and_says_why(double):
    settings = {"encrypt": "all", "transports": "verbs,tcp"}
    route = routes(finish_all(double.start_ranks(2, *scenario("talk"), settings=settings)), 2)[0, 1]
    assert route.transport == "tcp" and "encrypt=all" in route.reason
    ranks = double.start_ranks(2, BUILD / "examples/verbs_ring", settings=settings)
    assert all("encrypt=all refuses" in rank.err for rank in finish_all(ranks, status=1))


@pytest.mark.plain
@pytest.mark.parametrize("value, words", [("", "Not encrypted"), ("tcp", "Encrypted")])
def test_a_measurement_says_whether_it_was_encrypted(hosts, scratch, value, words):
    command = [WIREUP, "perf", "lat", "-s", 8, "--duration", 0.01, "--json=out.json"]
    first, _ = finish_all(start_across(hosts, *command, settings={"encrypt": value}))
    assert words in first.out
    assert json.loads((scratch / "out.json").read_text())["encrypt"] == (value or "off")


@pytest.mark.lab
def test_the_kernel_encrypts_where_it_can_and_rdma_has_an_encrypted_link(rxe):
    """The first host has kernel TLS."""
    hosts = rxe.hosts[:2]
    hosts[0].run("/sbin/modprobe", "tls")
    ranks = finish_all(start_across(hosts, *scenario("tell_secrets"),
                                    settings={"transports": "tcp"}))
    assert re.search(ENCRYPTED, ranks[1].out) and "(kernel TLS)" in ranks[0].out
    assert re.search(r"TlsTxSw\s+[1-9]", hosts[0].run("cat", "/proc/net/tls_stat").out)
    ranks = finish_all(start_across(hosts, *REPORT, settings={"transports": "verbs"}))
    assert all("encrypted=control cipher=TLS" in rank.out for rank in ranks)
