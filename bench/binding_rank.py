"""One of two ranks that time a message of 8 bytes, one way. usage: binding_rank.py wireup|mpi4py"""
import sys
import time
from collections.abc import Callable

WARM_UP, TRIPS = 20_000, 200_000
buffer = bytearray(8)


def with_wireup() -> tuple[int, Callable[[int], None]]:
    import wireup
    job = wireup.join()
    send, recv, other = job.send, job.recv, 1 - job.rank

    def ping_pong(trips: int) -> None:
        for _ in range(trips):
            if other:
                send(other, 0, buffer)
                recv(other, 0, buffer)
            else:
                recv(other, 0, buffer)
                send(other, 0, buffer)

    return job.rank, ping_pong


def with_mpi4py() -> tuple[int, Callable[[int], None]]:
    from mpi4py import MPI
    world = MPI.COMM_WORLD
    send, recv, other = world.Send, world.Recv, 1 - world.rank
    message = [buffer, MPI.BYTE]  # naming the type saves mpi4py a look-up

    def ping_pong(trips: int) -> None:
        for _ in range(trips):
            if other:
                send(message, other, 0)
                recv(message, other, 0)
            else:
                recv(message, other, 0)
                send(message, other, 0)

    return world.rank, ping_pong


rank, run = with_wireup() if sys.argv[1] == "wireup" else with_mpi4py()
run(WARM_UP)
began = time.perf_counter()
run(TRIPS)
if rank == 0:
    print(f"size={len(buffer)} us={(time.perf_counter() - began) / TRIPS / 2 * 1e6:.4f}")
