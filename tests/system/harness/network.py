"""Private networks and test hosts. Nothing in them can reach a real network."""
import functools
import os
import re
import subprocess

from .process import Place, wait_until

AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
ENTER_AS_ROOT = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
SBIN = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


@functools.cache
def namespaces_refused():
    """Why this user cannot make namespaces, or an empty string."""
    trial = subprocess.run("unshare -Urnmpf --mount-proc true".split(), capture_output=True,
                           text=True)
    return trial.stderr.strip() if trial.returncode else ""


class Configurable(Place):
    """A place whose network the test may change."""

    def configure(self, *lines):
        """Runs shell lines, such as ip, tc or nft commands."""
        return self.run("sh", "-ec", "\n".join(lines), env=SBIN)

    def filter_input(self, *rules):
        """Each is a rule of nft, such as "tcp dport 22 drop"."""
        self.configure("nft add table inet test",
                       "nft add chain inet test input '{ type filter hook input priority 0; }'",
                       *(f"nft add rule inet test input '{rule}'" for rule in rules))

    def sent_bytes(self, interface="eth0"):
        return int(self.run("cat", f"/sys/class/net/{interface}/statistics/tx_bytes").out)


class Namespace(Configurable):
    """Network, mount and UTS namespaces. They have no name, so they vanish with their holder."""

    def __init__(self, parent, name, unshare_flags=()):
        script = (f"hostname {name} && mount --no-mtab -t sysfs sysfs /sys && ip link set lo up"
                  " && echo ready && read -r _")
        holder = parent.start("unshare", *unshare_flags, "--net", "--mount", "--uts",
                              "sh", "-c", script, env=SBIN)
        holder.expect("ready")
        self.name = name
        self.pid = holder.pid
        super().__init__(parent.processes, ["nsenter", "--target", self.pid, *ENTER_AS_ROOT,
                                            "--net", "--mount", "--uts", "--wd=."])

    def ip(self, *commands):
        """Runs these commands of `ip` in one process, and returns what they print."""
        batch = self.start("ip", "-batch", "-", env=SBIN)
        batch.tell("\n".join(commands))
        batch.popen.stdin.close()
        return batch.finish().out


class Host(Namespace):
    """Test host hN, whose eth0 has `address` and `address6`. `port` is its port on the bridge,
    and `root` is the setting for a job whose rank 0 runs there."""

    def __init__(self, network, number, ipv4):
        super().__init__(network, f"h{number}")
        self.address = f"10.77.0.{number}"
        self.address6 = f"fd77::{number}"
        self.port = f"port{number}"
        self.root = f"{self.address}:7000" if ipv4 else f"[{self.address6}]:7000"

    def set_names(self, *lines):
        """Makes these lines of /etc/hosts all the names that it knows."""
        directory = self.processes.directory
        names, first = directory / f"{self.name}.hosts", directory / f"{self.name}.nsswitch"
        names.write_text("".join(f"{line}\n" for line in lines))
        if not first.exists():
            first.write_text("hosts: files\n")
            self.configure(f"mount --no-mtab --bind {names} /etc/hosts",
                           f"mount --no-mtab --bind {first} /etc/nsswitch.conf")

    def listeners(self):
        """The (address, port) of each listening TCP socket."""
        return [(address, int(port)) for address, port in
                re.findall(r"(\S+):(\d+) ", self.run("ss", "-Hltn").out)]


class Network(Namespace):
    """The namespace that holds the bridge. Commands can run in it too, on its loopback."""

    def __init__(self, here):
        super().__init__(here, "switch", AS_ROOT)
        self.hosts = []
        self.bridges = set()

    def add_hosts(self, count, **families):
        return [self.add_host(**families) for _ in range(count)]

    def add_host(self, ipv4=True, ipv6=False):
        host = Host(self, len(self.hosts) + 1, ipv4)
        self.hosts.append(host)
        addresses = [f"{host.address}/24"] * ipv4 + [f"{host.address6}/64 nodad"] * ipv6
        self._connect(host, "eth0", addresses, "br0", host.port, "mcast_snooping 0")
        return host

    def add_interface(self, host, name, address, bridge):
        """Gives a host one more interface, on a bridge that is made if need be."""
        self._connect(host, name, [address], bridge, f"{host.name}{name}")

    def _connect(self, host, name, addresses, bridge, port, bridge_options=""):
        new_bridge = [f"link add {bridge} up type bridge {bridge_options}"]
        self.ip(*new_bridge * (bridge not in self.bridges),
                f"link add {port} up master {bridge} type veth peer name {name} netns {host.pid}")
        self.bridges.add(bridge)
        state = host.ip(f"link set {name} addrgenmode none",
                        *(f"addr add {address} dev {name}" for address in addresses),
                        f"link set {name} up", f"link show {name}")
        # The kernel passes packets only once it has noticed the carrier, at both ends.
        wait_until(lambda: "state UP" in state or "state UP" in host.ip(f"link show {name}"),
                   f"the carrier of {name}")
        wait_until(lambda: "forwarding" in self.run("bridge", "link", "show", "dev", port,
                                                    env=SBIN).out, f"{port} to forward")


def start_across(hosts, *command, settings=None, **options):
    """Starts one rank by hand on each host. A host may be named more than once."""
    settings = {"root": hosts[0].root, "key": "test", **(settings or {})}
    return [host.start_rank(rank, len(hosts), *command, settings=settings, **options)
            for rank, host in enumerate(hosts)]
