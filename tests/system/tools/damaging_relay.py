"""Relays TCP between a test's own hosts, and damages one piece of what a dialler sends.

usage: damaging_relay.py PORT TARGET_ADDRESS change|replay|inject PIECE
"""
import contextlib
import itertools
import select
import socket
import struct
import sys

port, target_address, damage, piece = sys.argv[1:]
assert target_address.startswith("10.77.0."), "run this between test hosts"
pieces = itertools.count(1)


def damaged(data: bytes, previous: bytes) -> bytes:
    print("damaged", flush=True)
    head, tail = data[:-20], data[-20:]
    return {"change": head + bytes([tail[0] ^ 1]) + tail[1:], "replay": previous + data,
            "inject": head + bytes([tail[0] ^ 1]) + tail}[damage]


def relay(dialler: socket.socket, target: socket.socket) -> None:
    """Passes an orderly end on as one, and a reset as a reset."""
    previous = b""
    try:
        while True:
            for source in select.select([dialler, target], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                if source is target:
                    dialler.sendall(data)
                else:
                    target.sendall(damaged(data, previous) if next(pieces) == int(piece) else data)
                    previous = data
    except ConnectionError:
        for end in dialler, target:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


with socket.create_server(("", int(port))) as server:
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print("listening", flush=True)
    while True:
        with server.accept()[0] as accepted, contextlib.suppress(ConnectionError):
            with socket.create_connection((target_address, int(port))) as onward:
                onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                relay(accepted, onward)
