"""Saves the packets on a port of a test's own bridge, until its standard input ends.

usage: capture.py PORT FILE
"""
import select
import socket
import sys
from pathlib import Path

ALL_PROTOCOLS = 3

assert socket.gethostname() == "switch", "run this in a private network"
with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ALL_PROTOCOLS)) as tap:
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
    tap.bind((sys.argv[1], 0))
    print("capturing", flush=True)
    packets = []
    while tap in select.select([tap, sys.stdin], [], [])[0]:
        packets.append(tap.recv(1 << 17))
Path(sys.argv[2]).write_bytes(b"".join(packets))
