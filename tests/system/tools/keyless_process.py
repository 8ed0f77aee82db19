"""A process without the key, for a private network where only the test's job listens.

usage: keyless_process.py UID forge COUNT PATTERN      signs at random for the listeners that match
       keyless_process.py UID replay FILE PATTERN      sends them a recorded hello and proof
       keyless_process.py UID welcome PORT             poses as rank 0 on loopback
       keyless_process.py UID peek PID...              opens what /proc shows of these processes
Each prints what it got. docs/dev/protocol.md has the layout of the handshake.
"""
import contextlib
import os
import re
import socket
import struct
import sys
import time
from pathlib import Path

from foreign_client import RELEASE, connect, listeners

GREETING = struct.Struct("<6sHIIiiB16s16s")
MESSAGE = struct.pack("<BBHIQ", 1, 0, 0, 0, 1000)


def greeting(first, second):
    return GREETING.pack(b"wireup", RELEASE, 0, 0, first, second, 0, os.urandom(16),
                         os.urandom(16))


def hear_out(client):
    """All that comes until the other end hangs up, and how many descriptors came with it."""
    heard, descriptors = b"", 0
    with contextlib.suppress(ConnectionError):
        while (part := socket.recv_fds(client, 4096, 4))[0]:
            heard += part[0]
            descriptors += len(part[1])
    return heard, descriptors


def say(listener, words):
    """Returns the reply's verdict and detail, and a line about the whole answer."""
    with connect(*listener) as client:
        client.sendall(words)
        heard, descriptors = hear_out(client)
    *_, verdict, detail, _, _, signature = GREETING.unpack_from(heard)
    return verdict, detail, (f"verdict={verdict} signed={any(signature)} descriptors={descriptors}"
                             f" beyond={len(heard) - GREETING.size}")


def await_listeners(count, pattern):
    while len(found := [each for each in listeners() if re.search(pattern, str(each))]) < count:
        time.sleep(0.01)
    return found


def forge(count, pattern):
    """Messages follow the handshake, in case that is taken on trust."""
    for listener in await_listeners(int(count), pattern):
        _, rank, _ = say(listener, greeting(0, 1 << 30))  # it says which rank it is
        claimed = rank if rank < 0 else 1 - rank
        print(say(listener, greeting(claimed, rank) + os.urandom(16) + MESSAGE * 8)[2])


def replay(path, pattern):
    for listener in await_listeners(1, pattern):
        print(say(listener, Path(path).read_bytes())[2])


def welcome(port):
    with socket.create_server(("127.0.0.1", int(port))) as server:
        print("listening", flush=True)
        while True:
            with server.accept()[0] as client, contextlib.suppress(ConnectionError):
                client.recv(GREETING.size, socket.MSG_WAITALL)
                client.sendall(greeting(0, 0))
                print(f"then came {len(hear_out(client)[0])} bytes", flush=True)


def peek(*pids):
    for process in (Path("/proc", pid) for pid in pids):
        found = [process / "environ", process / "mem"]
        for folder in ("fd", "map_files"):
            with contextlib.suppress(PermissionError):
                found += [each for each in (process / folder).iterdir()
                          if "memfd:wireup" in os.readlink(each)]
        for path in found:
            with contextlib.suppress(PermissionError), open(path, "rb"):
                print("opened", os.readlink(path) if path.is_symlink() else path.name)


def main(uid, act, *arguments):
    assert socket.gethostname() == "switch", "run this in a private network"
    if int(uid) != os.getuid():
        os.setgroups([])
        os.setgid(int(uid))
        os.setuid(int(uid))
    {"forge": forge, "replay": replay, "welcome": welcome, "peek": peek}[act](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
