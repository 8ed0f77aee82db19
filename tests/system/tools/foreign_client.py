"""A foreign client for every listener of a private network, where only the test's job listens.

usage: foreign_client.py close|silent|junk|half|hold LISTENERS [PART]
It waits for that many listeners with PART in their address, connects to all and prints
"connected". Then it prints "dropped" once none of its connections to those is left open.
"""
import contextlib
import random
import re
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

PROJECT = (Path(__file__).parents[3] / "CMakeLists.txt").read_text()
MAJOR, MINOR, PATCH = map(int, re.search(r"wireup VERSION (\S+)", PROJECT)[1].split("."))
RELEASE = MAJOR * 10000 + MINOR * 100 + PATCH
TALK = {"junk": random.Random(1).randbytes(4096),
        "half": b"wireup" + RELEASE.to_bytes(2, "little") + b"..."}


def listeners():
    """Sockets that `ss` lists for this network namespace, as (family, address)."""
    found = []
    for line in subprocess.check_output(["ss", "-Hlntx"], text=True).splitlines():
        kind, _, _, _, address = line.split()[:5]
        if kind == "tcp":
            host, _, port = address.rpartition(":")
            assert host in ("127.0.0.1", "[::1]"), line
            found.append((socket.AF_INET6 if ":" in host else socket.AF_INET,
                          (host.strip("[]"), int(port))))
        elif kind == "u_str":
            found.append((socket.AF_UNIX, address.replace("@", "\0")))
    return found


def connect(family, address):
    client = socket.socket(family)
    client.connect(address)
    client.settimeout(60)
    return client


def main(how, count, part=""):
    assert socket.gethostname() == "switch", "run this in a private network"
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    while sum(part in str(address) for _, address in listeners()) < int(count):
        time.sleep(0.01)
    clients = {connect(family, address): part in str(address) for family, address in listeners()
               for _ in range(1000 if how == "hold" else 3)}
    for client in clients:
        with contextlib.suppress(ConnectionError):
            client.sendall(TALK.get(how, b""))
            if how == "close":
                client.shutdown(socket.SHUT_WR)
    print("connected", flush=True)
    for client in filter(clients.get, clients):
        with contextlib.suppress(ConnectionError):
            while client.recv(4096):
                pass
    print("dropped", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
