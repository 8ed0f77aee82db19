"""Makes the two ends of one handshake each see another release.

usage: version_relay.py LISTEN_PATH TARGET_PATH VERSION
"""
import socket
import sys

listen_path, target_path, version = sys.argv[1:]
start = b"wireup" + int(version).to_bytes(2, "little")
socket.setdefaulttimeout(60)

with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as target:
    listener.bind(listen_path)
    listener.listen()
    print("listening", flush=True)
    dialler, _ = listener.accept()
    hello = dialler.recv(4096)
    target.connect(target_path)
    target.sendall(start + hello[len(start):])
    answer = target.recv(4096)
    print("answer", answer, flush=True)
    dialler.sendall(start + answer[len(start):])
