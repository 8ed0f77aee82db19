"""What each rank does in the tests of the Python package. usage: binding_cases.py CASE"""
import array
import asyncio
import errno
import gc
import logging
import os
import queue
import select
import signal
import sys
import threading
import time
import unittest
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import wireup
from wireup import ANY_RANK, ANY_TAG

raises = unittest.TestCase().assertRaisesRegex
LARGE = 1 << 20  # bytes, which no send delivers before its receive


def pattern(rank, size=LARGE):
    return (np.arange(size) * 7 + rank).astype(np.uint8)


def fields(status):
    return status.rank, status.tag, status.size, status.data


def until(condition):
    while not condition():
        time.sleep(0.001)


def messages(job):
    me, other = job.rank, 1 - job.rank
    job.connect(other)
    assert job.peer_info(other, "transport") == "shm" and job.peer_info(other, "none") is None
    for data in b"bytes", array.array("d", [1.5]), np.eye(3), memoryview(b"abc")[1:], pattern(0):
        expected = memoryview(data).tobytes()
        send, buffer = job.isend(other, 7, data), bytearray(len(expected) + 1)
        assert fields(job.probe(ANY_RANK, ANY_TAG)) == (other, 7, len(expected), None)
        assert job.recv(other, 7, buffer).size == len(expected) and buffer[:-1] == expected
        send.wait()
    assert job.probe(other, 99, timeout=0) is None

    head, tail = bytearray(2), np.zeros(LARGE + 1, np.uint8)
    receive = job.irecv(other, 1, [head, None, tail])
    job.send(rank=other, tag=1, data=(b"abc", pattern(me)))
    assert fields(receive.wait()) == fields(receive.wait()) == (other, 1, LARGE + 3, None)
    assert head + tail.tobytes() == b"abc" + pattern(other).tobytes()

    for size in 0, 5, LARGE:
        send = job.isend(other, 2, pattern(me, size))
        assert job.recv_alloc(other, 2, LARGE).data == pattern(other, size).tobytes()
        send.wait()
    for receive in lambda: job.recv_alloc(other, 3, 4), lambda: job.recv(other, 3, bytearray(4)):
        job.send(other, 3, b"12345")
        with raises(wireup.TooLarge, "5") as caught:
            receive()
        assert (caught.exception.errno, caught.exception.rank) == (errno.EMSGSIZE, other)

    never, soon = job.irecv(other, 4, None), job.irecv(other, 5, None)
    job.send(other, 5, None)
    assert wireup.wait_any([never, soon]) is soon
    with raises(wireup.Timeout, "time limit"):
        wireup.wait_any([never], 0.01)
    with raises(TimeoutError, "still running"):
        never.wait(0)
    assert never.cancel() and not soon.cancel()
    with raises(wireup.Cancelled, ""):
        never.wait()

    with raises(wireup.Timeout, f"rank {me} reached its timeout of 0.06 s in recv, waiting for"):
        job.recv(other, 6, bytearray(1), timeout=0.06)
    job.barrier()
    job.send(other, 6, b"x")
    assert job.recv(other, 6, bytearray(1)).size == 1  # the receive that timed out did not take it


def bad_arguments(job):
    for error, words, call in [
            (TypeError, "bytes-like", lambda: job.send(0, 0, "text")),
            (TypeError, "'float'.*np.array", lambda: job.allreduce(1.0)),
            (TypeError, "Python objects", lambda: job.recv(0, 0, np.array([None]))),
            (TypeError, "Python objects", lambda: job.send(0, 0, np.zeros(1, "i4,O"))),
            (BufferError, "not writable.*bytearray", lambda: job.recv(0, 0, b"fixed")),
            (ValueError, "read-only.*np.empty", lambda: job.recv(0, 0, np.frombuffer(bytes(8)))),
            (TypeError, "'float'.*np.empty", lambda: job.recv(0, 0, 1.0)),
            (TypeError, "rank, tag, data", lambda: job.send(np.ones(6), 1, 0)),
            (TypeError, "rank, tag, buffer", lambda: job.recv(np.ones(6), source=1)),
            (ValueError, "contiguous", lambda: job.send(0, 0, np.zeros(4)[::2])),
            (ValueError, "timeout is -1", lambda: job.barrier(timeout=-1)),
            (ValueError, "timeout is nan", lambda: job.barrier(timeout=float("nan"))),
            (OverflowError, "", lambda: job.send(0, 1 << 63, None)),
            (wireup.Error, "rank 5|is 5", lambda: job.send(5, 0, None)),
            (wireup.Error, "1,?024", lambda: job.send(0, 0, [b"x"] * 1025)),
            (ValueError, "op is 'mean'", lambda: job.allreduce(np.zeros(1), op="mean")),
            (ValueError, "dtype is 'x'", lambda: job.allreduce(np.zeros(1), dtype="x")),
            (TypeError, "format '>d'", lambda: job.allreduce(np.zeros(1, ">f8"))),
            (TypeError, "float64.*int64", lambda: job.allreduce(np.zeros(1), np.zeros(1, int))),
            (ValueError, "has 8 bytes.*16", lambda: job.allreduce(np.zeros(2), np.zeros(1))),
            (ValueError, "multiple of 4", lambda: job.allreduce(bytearray(5), dtype="int32")),
            (ValueError, "`out` has 1 bytes", lambda: job.allgather(b"ab", bytearray(1))),
            (ValueError, "one for each rank", lambda: job.alltoall([], [None])),
            (ValueError, "scope", lambda: job.publish("key", b"", "rack")),
            (TypeError, "not a request", lambda: wireup.wait_any([None])),
            (TypeError, "cannot create", lambda: wireup.Job()),
            (wireup.Error, "peer_timeout", lambda: wireup.join(peer_timeout="soon")),
            (wireup.Error, "colour", lambda: wireup.join(colour="red"))]:
        with raises(error, words):
            call()
    job.barrier()  # nothing above has harmed the job
    job.isend(0, 0, np.zeros(1, [("Odd", "i4")]))
    assert job.recv(0, 0, bytearray(4)).size == 4


def collectives(job):
    me, size = job.rank, job.size
    functions = {"sum": np.add, "product": np.multiply, "min": np.minimum, "max": np.maximum,
                 "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    for code in "bBhHiIlLqQefd":
        every = (np.arange(size * size * 2).reshape(size, size, 2) * 3 % 7).astype(code)
        for op, function in list(functions.items())[:4 if code in "efd" else None]:
            expected = function.reduce(every, dtype=code)
            in_place, out, part = every[me].copy(), np.zeros_like(expected), np.zeros(2, code)
            requests = [job.iallreduce(in_place, op=op), job.ireduce(1, every[me], out, op)]
            job.reduce_scatter(every[me], part, op)
            for request in requests:
                request.wait()
            assert (in_place == expected).all() and (part == expected[me]).all(), (code, op)
            assert (out == (expected if me == 1 else 0)).all(), (code, op)
    halves = np.array([0x3F80], np.uint16)  # 1.0
    job.allreduce(halves, dtype="bfloat16")
    assert (halves.astype(np.uint32) << 16).view(np.float32) == size

    buffer = b"root" if me == 2 else bytearray(4)
    job.broadcast(2, buffer)
    everyone = np.zeros(size, int)
    job.allgather(np.array(me), everyone)
    assert buffer == b"root" and list(everyone) == list(range(size))
    received = [bytearray(rank) for rank in range(size)]
    job.alltoall([bytes([10 * me + rank]) * me for rank in range(size)], received)
    assert received == [bytes([10 * rank + me]) * rank for rank in range(size)]

    job.publish("name", f"rank {me}".encode())
    job.fence()
    assert job.lookup(1, "name") == b"rank 1"
    with raises(wireup.Error, "other") as caught:
        job.lookup(1, "other")
    assert caught.exception.errno == errno.ENOENT

    pair = job.split(-1 if me == 0 else 0, -me)
    assert pair is None if me == 0 else (pair.rank, pair.parent_rank(0)) == (2 - me, 2)
    with job.split(0) as deserted:
        for call in (lambda: deserted.recv(ANY_RANK, 0, None), lambda: deserted.probe(ANY_RANK, 0)):
            if me == 0:
                with raises(wireup.PeerLost, "every other rank has left"):
                    call()
    with job.subset([2, 0, 1]) as turned:
        assert turned.rank == (me + 1) % 3
        with raises(wireup.Error, "disagree on the count"):
            turned.allreduce(np.zeros(1 + (me == 1)))
    job.barrier()


def one_sided(job):
    me, other = job.rank, 1 - job.rank
    own = np.zeros(8, np.uint8)
    with job.alloc(LARGE, read=True, write=True) as region, job.register(own, read=True) as fixed:
        shared = np.frombuffer(region.memory, np.uint8)
        own[:] = me + 1
        job.send(other, 0, region.key)
        job.send(other, 0, fixed.key)
        remote, small = (job.open_remote(job.recv_alloc(other, 0, 999).data) for _ in range(2))
        remote.put(0, pattern(me))
        remote.notify(1).wait()
        job.recv(other, 1, None)
        assert (shared == pattern(other)).all()
        fetched = bytearray(2)
        small.get(6, fetched).wait()
        assert fetched == bytes([other + 1] * 2)
        with raises(PermissionError, ""):
            small.put(0, b"x").wait()
        job.barrier()
        busy = job.irecv(other, 2, shared)
        with raises(wireup.Error, "still uses"):
            region.close()
        busy.cancel()
    small.close()
    for closed in lambda: region.key, lambda: small.get(0, fetched):
        with raises(wireup.Closed, "has been closed"):
            closed()
    job.leave()
    assert (shared == pattern(other)).all()  # an array outlives its region and its job
    del shared
    assert "wireup-region" not in Path("/proc/self/maps").read_text()


def multicast(job):
    with job.open_group(transport="udp") as group:
        assert group.info("transport") == "udp" and group.max_size > 1000
        buffer = bytearray(group.max_size)
        if job.rank == 0:
            group.send(b"onetwo", 3)
            with raises(wireup.Timeout, ""):
                group.recv(buffer, 0.01)
        else:
            assert [(fields(group.recv(buffer)), buffer[:3]) for _ in range(2)] == [
                ((0, 0, 3, None), b"one"), ((0, 1, 3, None), b"two")]
            assert group.count(0, "received") == 2
        job.barrier()
    with raises(wireup.Closed, ""):
        group.send(b"x")


def attaching(job):
    with wireup.join(key="test") as server, wireup.join(key="test", progress="thread") as client:
        server.listen("127.0.0.1:7100")
        attach = client.attach(server.address())
        number = server.accept().wait().rank
        client.send(attach.wait().rank, 3, b"hello")
        assert fields(server.recv_alloc(ANY_RANK, ANY_TAG, 9)) == (number, 3, 5, b"hello")
        watch = client.watch(attach.wait().rank)
        server.forget(number)
        server.poll()
        watch.wait()


def buffers_stay_alive(job):
    if job.rank == 0:
        data = pattern(0)
        alive = weakref.ref(data)
        job.isend(1, 0, data)
        del data
        gc.collect()
        assert alive() is not None
        job.barrier()
        job.barrier()
        until(lambda: job.poll() or alive() is None)
    else:
        job.barrier()
        assert job.recv_alloc(0, 0, LARGE).data == pattern(0).tobytes()
        job.barrier()
    buffer = bytearray(8)
    job.irecv(1 - job.rank, 1, buffer)
    with raises(BufferError, "re-sized"):
        buffer.clear()
    job.barrier()
    job.leave()
    buffer.clear()


def memory_does_not_grow(job):
    def churn():
        for _ in range(2000):
            job.isend(0, 0, b"dropped")
            job.irecv_alloc(0, 0, 99)
            job.irecv(0, 1, [bytearray(1), None])
            job.send(0, 1, b"x", timeout=9)
            job.allreduce(np.zeros(2))
            with raises(wireup.Error, ""):
                job.send(1, 0, None)
        job.poll()
        gc.collect()
        return sys.getallocatedblocks()

    assert -churn() + churn() < 100


def awaiting(job):
    me, other = job.rank, 1 - job.rank

    async def exchange(tag):
        data = pattern(me + tag, LARGE if tag % 50 == 0 else 8)
        got, _ = await asyncio.gather(job.irecv_alloc(other, tag, LARGE),
                                      job.isend(other, tag, data))
        assert got.data == pattern(other + tag, len(data)).tobytes()

    async def main():
        await asyncio.gather(*map(exchange, range(300)))
        total = np.ones(LARGE // 8)
        await job.iallreduce(total)
        assert (total == 2).all()
        buffer = bytearray(1)
        with raises(TimeoutError, ""):
            await asyncio.wait_for(job.irecv(other, 0, buffer), 0.01)
        buffer.clear()  # it is the caller's again
        await job.ibarrier()
        await job.isend(other, 0, b"late")
        with raises(wireup.TooLarge, ""):
            await job.irecv(other, 0, buffer)
        await job.ibarrier()
        asyncio.get_running_loop().call_later(0.01, job.leave)
        with raises(wireup.Closed, "has left"):
            await job.irecv(me, 1, None)

    asyncio.run(main(), debug=False)


def own_event_loop(job):
    if job.rank == 1:
        job.recv(0, 0, None)
        job.send(0, 1, None)
        return
    receive = job.irecv(1, 1, None)
    job.isend(1, 0, None)
    while not receive.done():
        if job.arm():
            select.select([job], [], [])
        job.poll()
    assert receive.wait().tag == 1


def threads(job):
    other = 1 - job.rank

    def exchange(tag):
        for number in range(50):
            send = job.isend(other, tag, bytes([number]))
            assert job.recv_alloc(other, tag, 1).data == bytes([number])
            send.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(exchange, range(4)))
        for has_callback in False, True:
            called = queue.SimpleQueue()
            shared, doomed = job.irecv(job.rank, 8, None), job.irecv(job.rank, 9, None)
            waits = [pool.submit(shared.wait), pool.submit(shared.wait), pool.submit(doomed.wait),
                     pool.submit(wireup.wait_any, [shared, job.irecv(job.rank, 10, None)])]
            time.sleep(0.01)
            if has_callback:
                shared.add_done_callback(called.put)
                doomed.add_done_callback(called.put)
            assert doomed.abort() and isinstance(waits[2].exception(), wireup.Cancelled)
            job.send(job.rank, 8, None)
            assert waits[0].result().tag == waits[1].result().tag == 8
            assert waits[3].result() is shared
            assert not has_callback or {called.get(), called.get()} == {shared, doomed}

        woken = pool.submit(job.recv, other, 11, None)
        job.wake()
        assert isinstance(woken.exception(), wireup.Interrupted)

        part = job.subset([job.rank])
        job.barrier()
        waits = [pool.submit(job.recv, job.rank, 0, None), pool.submit(part.probe, 0, 0)]
        stuck = pool.submit(job.fence) if job.rank == 0 else None
        if job.rank == 1:
            with raises(wireup.PeerLost, "rank 0"):
                job.recv(0, 0, None)
        time.sleep(0.05)
        for leaving in [pool.submit(part.leave), pool.submit(job.leave)]:
            job.leave()
            leaving.result()
        assert all(isinstance(wait.exception(), wireup.Closed) for wait in waits)
        assert not stuck or isinstance(stuck.exception(), wireup.Error)


def use_everything(job):
    """Returns a function that checks that all of it now refuses, with these words."""
    region, part = job.alloc(8, read=True), job.subset([0])
    remote, request = job.open_remote(region.key), job.irecv(0, 0, bytearray(1))

    def check(words):
        for call in (job.barrier, job.fence, job.poll, job.fileno, job.wake, job.shrink,
                     lambda: job.send(0, 0, b""), lambda: job.peer_info(0, "state"),
                     lambda: job.alloc(1), part.barrier, request.wait, lambda: region.memory,
                     lambda: remote.get(0, bytearray(1)), lambda: wireup.wait_any([request])):
            with raises(wireup.Closed, words):
                call()
        assert request.done() and not request.abort() and job.rank == 0
        for close in remote.close, region.close, part.leave, job.leave:
            close()

    return check


def after_fork_and_leave(job):
    check = use_everything(job)
    if (child := os.fork()) == 0:
        check("before a fork")
        del check
        with wireup.join() as own:
            own.barrier()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    job.send(0, 5, None)
    job.leave()
    check("has left the job")


def exit_while_waiting(job):
    class LeavesLate:
        def __del__(self):
            self.job.leave()

    sys.late = LeavesLate()
    sys.late.job = wireup.join()
    sys.late.job.irecv(0, 1, bytearray(8)).add_done_callback(print)
    threading.Thread(target=sys.late.job.recv, args=(0, 0, None), daemon=True).start()
    time.sleep(0.01)


def interrupted(call):
    """The timer's thread could not run if the call kept the GIL."""
    with raises(KeyboardInterrupt, ""):
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        call()


def ctrl_c(job):
    parts = [job.subset([0, 1]) for _ in range(3)]
    if job.rank == 1:
        with raises(wireup.PeerLost, "rank 0"):
            job.recv(0, 0, None)
        return
    for call in (lambda: job.recv(1, 1, None), lambda: job.recv(ANY_RANK, 1, None),
                 lambda: job.send(1, 1, bytes(LARGE)), lambda: job.probe(1, 1),
                 job.irecv(1, 1, None).wait, lambda: parts[0].allreduce(np.zeros(9)),
                 parts[1].fence, lambda: parts[2].split(0),
                 lambda: wireup.join(rank=0, size=2, root="./nobody", key="test")):
        interrupted(call)


def a_rank_dies(job):
    job.barrier()
    if job.rank == 2:
        for rank in 0, 1:
            job.recv(rank, 0, None)
        os.kill(os.getpid(), signal.SIGKILL)
    watch = job.watch(2)
    job.send(2, 0, None)
    for call in (lambda: job.recv(ANY_RANK, 9, None), lambda: job.recv(2, 0, None), watch.wait,
                 lambda: job.allreduce(np.zeros(1))):
        with raises(wireup.PeerLost, "rank 2") as caught:
            call()
        assert isinstance(caught.exception, OSError)
        assert (caught.exception.errno, caught.exception.rank) == (errno.ECONNRESET, 2)
    with job.shrink() as living:
        total = np.ones(1)
        living.allreduce(total)
        assert total == 2
    if job.rank == 0:
        with raises(wireup.PeerLost, "every other rank has left or failed"):
            job.recv(ANY_RANK, 9, None)


def joining(job):
    def allgather(mine):
        every = bytearray(len(mine) * job.size)
        job.allgather(mine, every)
        return [every]

    lines = queue.SimpleQueue()
    logger = logging.Logger("test")
    logger.handle = lines.put
    with wireup.join_with(job.rank, job.size, allgather, logger=logger, log="info",
                          timeout=0.2) as second:
        while "joined as rank" not in (line := lines.get()).getMessage():
            pass
        assert line.levelno == logging.INFO
        with raises(wireup.Timeout, "0.2 s"):
            second.recv(second.rank, 0, None)
    until(lambda: threading.active_count() == 1)
    with raises(ZeroDivisionError, ""):
        wireup.join_with(0, 2, lambda mine: 1 / 0)
    with raises(ValueError, "from each of 2 ranks"):
        wireup.join_with(0, 2, lambda mine: [mine])


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with wireup.join() as joined:
        globals()[sys.argv[1]](joined)
    print("passed")
