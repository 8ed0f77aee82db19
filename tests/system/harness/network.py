"""Private networks and test hosts. Nothing in them can reach a real network."""
import functools
import os
import re
import subprocess

from .process import Place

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
        script = (f"hostname {name} && mount -t sysfs sysfs /sys && ip link set lo up"
                  " && echo ready && exec cat")
        holder = parent.start("unshare", *unshare_flags, "--net", "--mount", "--uts",
                              "sh", "-c", script, env=SBIN)
        holder.expect("ready")
        self.name = name
        self.pid = holder.pid
        super().__init__(parent.processes, ["nsenter", "--target", self.pid, *ENTER_AS_ROOT,
                                            "--net", "--mount", "--uts", "--wd=."])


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

    def add_hosts(self, count, **families):
        return [self.add_host(**families) for _ in range(count)]

    def add_host(self, ipv4=True, ipv6=False):
        if not self.hosts:
            self.configure("ip link add br0 up type bridge mcast_snooping 0")
        host = Host(self, len(self.hosts) + 1, ipv4)
        self.hosts.append(host)
        self.configure(f"ip link add {host.port} up master br0 type veth"
                       f" peer name eth0 netns {host.pid}")
        host.configure("ip link set eth0 addrgenmode none",
                       f"ip addr add {host.address}/24 dev eth0" if ipv4 else "",
                       f"ip addr add {host.address6}/64 dev eth0 nodad" if ipv6 else "",
                       "ip link set eth0 up",
                       # The kernel passes packets only once it has noticed the carrier.
                       "until ip link show eth0 | grep -q 'state UP'; do sleep 0.01; done")
        self.configure(f"until bridge link show dev {host.port} | grep -q forwarding;"
                       " do sleep 0.01; done")
        return host

    def add_interface(self, host, name, address, bridge):
        """Gives a host one more interface, on a bridge that is made if need be."""
        port = f"{host.name}{name}"
        self.configure(f"ip link show {bridge} || ip link add {bridge} up type bridge",
                       f"ip link add {port} up master {bridge} type veth"
                       f" peer name {name} netns {host.pid}")
        host.configure(f"ip link set {name} addrgenmode none", f"ip addr add {address} dev {name}",
                       f"ip link set {name} up",
                       f"until ip link show {name} | grep -q 'state UP'; do sleep 0.01; done")
        self.configure(f"until bridge link show dev {port} | grep -q forwarding;"
                       " do sleep 0.01; done")


def start_across(hosts, *command, settings=None, **options):
    """Starts one rank by hand on each host. A host may be named more than once."""
    settings = {"root": hosts[0].root, "key": "test", **(settings or {})}
    return [host.start_rank(rank, len(hosts), *command, settings=settings, **options)
            for rank, host in enumerate(hosts)]
