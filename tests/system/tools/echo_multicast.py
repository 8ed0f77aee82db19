"""Stands in for a network that delivers datagrams late and twice, and for other users of a group.

It keeps what multicast it sees on a test host's interface, and sends old datagrams again, to the
group that is in use now, whole or cut short.
"""
import random
import socket
import sys

PORT = 18600
IP, IP_HEADER, UDP_HEADER = 0x0800, 20, 8

tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(IP))
tap.bind((sys.argv[1], IP))
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, sys.argv[1].encode())
out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
print("listening", flush=True)

seen = []
while True:
    packet, (_, _, kind, *_) = tap.recvfrom(65536)
    if kind != socket.PACKET_MULTICAST or packet[9] != socket.IPPROTO_UDP:
        continue
    seen.append(packet[IP_HEADER + UDP_HEADER:])
    old = random.choice(seen)
    out.sendto(old[:random.choice([len(old), len(old), 7])],
               (socket.inet_ntoa(packet[16:20]), PORT))
    if len(seen) == 100:
        print("echoed 100", flush=True)
