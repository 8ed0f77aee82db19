"""Our own tests of the torch backend. usage: torch_cases.py CASE...

Each case runs on three ranks, which are forks of this process, and prints its outcome.
"""
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import unittest
import weakref
from datetime import timedelta
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import torch  # noqa: E402
import torch._dynamo  # noqa: E402, F401: or else many ranks would each take seconds to import it
import torch.distributed as dist  # noqa: E402
import torch.distributed._functional_collectives as functional  # noqa: E402
from torch.distributed import ReduceOp  # noqa: E402
from torch.multiprocessing.reductions import StorageWeakRef  # noqa: E402
from torch.nn.parallel import DistributedDataParallel  # noqa: E402

SIZE = 3
raises = unittest.TestCase().assertRaisesRegex
SHORT = timedelta(seconds=0.2)


def init(backend="wireup", **options):
    dist.init_process_group(backend, store=store, rank=me, world_size=SIZE, **options)


def everyone_is_at(name):
    """A barrier that does not use the backend."""
    store.set(f"{name}/{me}", "here")
    store.wait([f"{name}/{rank}" for rank in range(SIZE)])


def values(shape, dtype=torch.float32, seed=0):
    """Small whole numbers, so that no order of additions rounds."""
    generator = torch.Generator().manual_seed(100 * seed + me)
    return torch.randint(0, 4, shape, generator=generator).to(dtype)


def strided(shape, dtype=torch.float32, seed=0):
    return torch.empty(*shape, 2, dtype=dtype)[..., 1].copy_(values(shape, dtype, seed))


def reductions(make, dtype, op):
    """Each makes a call with these options, and returns its work and the tensors that it sets."""
    def all_reduce(**options):
        return dist.all_reduce(tensor := make((2, 3), dtype), op, **options), [tensor]

    def coalesced(**options):
        tensors = [make((2, 3), dtype), make((), dtype), make((0,), dtype)]
        return dist.all_reduce_coalesced(tensors, op, **options), tensors

    def reduce(**options):
        return dist.reduce(tensor := make((5,), dtype), 1, op, **options), [tensor] * (me == 1)

    def reduce_scatter(**options):
        parts, out = [make((2,), dtype, rank) for rank in range(SIZE)], make((2,), dtype)
        return dist.reduce_scatter(out, parts, op, **options), [out]

    def unevenly(**options):
        parts, out = [make((rank + 1,), dtype) for rank in range(SIZE)], make((me + 1,), dtype)
        return dist.reduce_scatter(out, parts, op, **options), [out]

    def single(**options):
        out = make((2, 2), dtype)
        return dist.reduce_scatter_single(out, make((2 * SIZE, 2), dtype), op, **options), [out]

    return all_reduce, coalesced, reduce, reduce_scatter, unevenly, single


def movements(make, dtype):
    def for_each_rank(shape):
        return [make(shape, dtype, rank + 1) for rank in range(SIZE)]

    def broadcast(**options):
        return dist.broadcast(tensor := make((2, 3), dtype), 2, **options), [tensor]

    def all_gather(**options):
        return dist.all_gather(out := for_each_rank((2, 2)), make((2, 2), dtype), **options), out

    def coalesced(**options):
        out = [list(pair) for pair in zip(for_each_rank((2,)), for_each_rank((3, 1)))]
        mine = [make((2,), dtype), make((3, 1), dtype)]
        return dist.all_gather_coalesced(out, mine, **options), sum(out, [])

    def single(**options):
        out = make((2 * SIZE, 2), dtype)
        return dist.all_gather_single(out, make((2, 2), dtype), **options), [out]

    def gather(**options):
        out = for_each_rank((4,)) * (me == 1)
        return dist.gather(make((4,), dtype), out, 1, **options), out

    def scatter(**options):
        out = make((4,), dtype)
        return dist.scatter(out, for_each_rank((4,)) * (me == 2), 2, **options), [out]

    def all_to_all(**options):
        out = [make((3,), dtype) for _ in range(SIZE)]
        return dist.all_to_all(out, for_each_rank((3,)), **options), out

    def all_to_all_single(**options):
        out, mine = make((SIZE * me, 2), dtype), make((sum(range(SIZE)), 2), dtype)
        return dist.all_to_all_single(out, mine, [me] * SIZE, list(range(SIZE)), **options), [out]

    return broadcast, all_gather, coalesced, single, gather, scatter, all_to_all, all_to_all_single


def results(call, **options):
    work, tensors = call(**options)
    if work:
        work.wait()
    return [tensor.tolist() for tensor in tensors]


def same_results_as_gloo():
    init()
    gloo = dist.new_group(backend="gloo")
    integers = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64]
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    ordered = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
    pairs = [*itertools.product(integers, [*ordered, ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]),
             *itertools.product(floats, [*ordered, ReduceOp.AVG]),
             *itertools.product([torch.cfloat, torch.cdouble], [ReduceOp.SUM, ReduceOp.AVG])]
    families = [*((reductions, pair) for pair in pairs),
                *((movements, [dtype]) for dtype in [*integers, *floats])]
    for family, terms in families:
        for plain, scattered in zip(family(values, *terms), family(strided, *terms)):
            expected = results(plain, group=gloo)
            found = results(plain), results(scattered, async_op=True)
            assert found == (expected, expected), (plain, terms, expected, found)


def sparse_sums():
    init()
    for sparse_dimensions, scale in (1, 1), (2, 1), (2, me), (1, 0):
        tensor = (values((4, 3)) // 2 * scale).to_sparse(sparse_dimensions)
        dist.all_reduce(expected := tensor.to_dense())
        dist.all_reduce(tensor, async_op=True).get_future().wait()
        assert tensor.is_sparse and torch.equal(tensor.to_dense(), expected)
    with raises(RuntimeError, r"has torch.float32 \[\d\] with 1 sparse dimensions, but rank"):
        dist.all_reduce(torch.ones(2 + me).to_sparse())


def works_and_futures():
    init()
    tensor = torch.ones(1000, 2)[:, 0]
    if me == 0:
        work = dist.all_reduce(tensor, async_op=True)
        future = work.get_future().then(lambda done: done.value()[0].sum())
        assert not work.is_completed() and not future.done()
        with raises(RuntimeError, "timeout of 0.01 s in all_reduce"):
            work.wait(timedelta(seconds=0.01))
    everyone_is_at("started")
    if me:
        work = dist.all_reduce(tensor, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    assert work.is_success() and work.result()[0].sum() == 3000 and (me or future.wait() == 3000)

    dist.all_reduce(tensor, ReduceOp.AVG, async_op=True)  # never waited for
    dist.all_reduce(large := torch.ones(1 << 20), async_op=True)
    dist.barrier()
    assert tensor.sum() == 3000 and large.sum() == 3 << 20

    with torch.inference_mode():
        future = dist.all_reduce(tensor := strided((2,)).fill_(1), async_op=True).get_future()
    dist.all_reduce(parameter := torch.ones(2, requires_grad=True), ReduceOp.AVG)
    assert future.wait()[0].tolist() == [3, 3] and parameter.tolist() == [1, 1]
    assert functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD).tolist() == [3]
    outs = [torch.zeros(SIZE), torch.zeros(2 * SIZE)]
    with dist._coalescing_manager():
        for out in outs:
            dist.all_gather_single(out, torch.ones(len(out) // SIZE))
    assert torch.cat(outs).sum() == 3 * SIZE

    gloos = dist.barrier(dist.new_group(backend="gloo"), async_op=True)
    assert gloos.wait() and gloos.is_completed()  # another backend's Work is as it was


def storage_outlives_its_tensor():
    init()
    tensor = torch.ones(1000)
    storage = StorageWeakRef(tensor.untyped_storage())
    if me == 0:
        work = dist.all_reduce(tensor, async_op=True)
        tensor.data = torch.zeros(1)
        assert not storage.expired()
    everyone_is_at("replaced")
    if me:
        work = dist.all_reduce(tensor, async_op=True)
    assert work.wait() and tensor.sum() == (3000 if me else 0)


def callbacks_wait_for_futures():
    init()
    time.sleep(0.05 * me)  # so that rank 0's callback runs in the background

    def again(first):
        time.sleep(0.05 * me)
        return dist.all_reduce(first.value()[0], async_op=True).get_future().wait()

    tensor = torch.ones(1)
    dist.all_reduce(tensor, async_op=True).get_future().then(again).wait()
    assert tensor == SIZE * SIZE
    alive = weakref.ref(tensor)
    dist.all_reduce(tensor, async_op=True).wait()
    del tensor
    while gc.collect() or alive() is not None:  # the backend keeps no tensor
        time.sleep(0.01)


def transfers_go_on_without_calls():
    init()
    tensor = torch.full([1 << 20], float(me == 1))
    if me < 2:
        work = dist.isend(tensor, 0) if me else dist.irecv(tensor)
        while not tensor.all():
            time.sleep(0.001)
    everyone_is_at("arrived")
    assert me == 2 or (work.wait() and (me or work._source_rank() == 1))


def groups():
    init()
    descriptors = len(os.listdir("/proc/self/fd"))
    turned = dist.new_group([2, 0], sort_ranks=False)
    pair = dist.new_group([0, 1], use_local_synchronization=True)
    halves = dist.group.WORLD.split_group([0] if me == 0 else [1, 2])
    halves.allreduce([tensor := torch.ones(1)]).wait()
    assert tensor == (2 if me else 1)
    if me != 1:
        dist.all_gather_object(ranks := [None, None], me, turned)
        assert ranks == [2, 0]
        dist.destroy_process_group(turned)
    if me == 0:
        send = dist.isend(torch.ones(1 << 18), 1, pair)
    dist.barrier()
    if me < 2:
        assert dist.recv(torch.zeros(1 << 18), group=pair) == 0 if me else send.wait()
    assert len(os.listdir("/proc/self/fd")) <= descriptors + SIZE  # no group has its own sockets


def init_again():
    """On one store, which also holds the keys of ranks that gave up."""
    if me == 1:
        with raises(RuntimeError, ""):
            init(timeout=SHORT)
    everyone_is_at("one gave up")
    if me == 0:
        with raises(RuntimeError, "waited for these ranks to join: 1, 2"):
            init(timeout=SHORT)
    everyone_is_at("another gave up")
    dist.distributed_c10d._world.group_count = 0  # as in a new process
    counts = set()
    for backend in "wireup", "cpu:wireup", "cpu:wireup,cuda:gloo":
        init(backend)
        group = dist.new_group()
        gc.collect()
        assert group._get_backend(torch.device("cpu")).name() == "wireup"
        assert group.name() == ("gloo" if "gloo" in backend else "wireup")
        work = dist.all_reduce(tensor := torch.ones(1), group=group, async_op=True)
        assert work.wait() and work.is_completed() and tensor == SIZE
        dist.destroy_process_group()
        with raises(RuntimeError, "has left the job"):
            group.allreduce([tensor])
        counts.add(Path("/proc/self/maps").read_text().count("memfd:wireup"))
    assert counts == {0}
    init("gloo")
    dist.all_reduce(tensor, group=dist.new_group(backend="wireup"))
    assert tensor == SIZE * SIZE
    dist.barrier()


def stands_in_for_gloo():
    import wireup.torch

    wireup.torch.replace_gloo()
    os.environ["GLOO_SOCKET_IFNAME"] = "missing"  # with which the real one cannot start
    for backend in "gloo", None:
        init(backend)
        model = DistributedDataParallel(torch.nn.Linear(1, 1), process_group=dist.new_group(
            backend="gloo"))
        model(torch.tensor([float(me)])).backward()
        assert model.module.weight.grad.item() == 1
        assert not backend or dist.get_backend() == "gloo"
        dist.monitored_barrier()
        dist.destroy_process_group()


def refusals():
    init()
    with torch._subclasses.FakeTensorMode():
        on_gpu = torch.ones(1, device="cuda")
    backend = dist.group.WORLD._get_backend(torch.device("cuda"))
    one, two = torch.ones(1), torch.ones(2)
    for words, call in [
            ("cuda:0.*cpu:wireup,cuda:nccl",
             lambda: backend.allreduce([on_gpu], dist.AllreduceOptions())),
            ("ReduceOp.BAND to torch.float32", lambda: dist.all_reduce(one, ReduceOp.BAND)),
            ("ReduceOp.AVG to torch.int64", lambda: dist.all_reduce(one.long(), ReduceOp.AVG)),
            ("only ReduceOp.SUM", lambda: dist.all_reduce(one.to_sparse(), ReduceOp.MAX)),
            ("with 3 elements", lambda: dist.all_gather_single(two, one)),
            ("needs 3 tensors", lambda: dist.all_gather([one], one)),
            ("cannot split 2 rows", lambda: dist.all_to_all_single(two, two)),
            ("tag is -1", lambda: dist.irecv(one, tag=-1))]:
        with raises(ValueError, words):
            call()
    dist.all_reduce(one)
    assert one == SIZE
    swapped = (torch.arange(SIZE) + 10 * me).repeat_interleave(100000)
    dist.all_to_all_single(swapped, swapped)  # which the library would refuse
    assert swapped.unique().tolist() == [10 * rank + me for rank in range(SIZE)]
    other_op = ReduceOp.SUM if me else ReduceOp.MAX
    for words, call in [
            ("count", lambda group: dist.all_reduce(two if me else one, group=group)),
            ("type", lambda group: dist.all_reduce(one if me else one.int(), group=group)),
            ("op", lambda group: dist.all_reduce(one, other_op, group))]:
        with raises(dist.DistBackendError, f"disagree on the {words}"):
            call(dist.new_group())
    dist.barrier()  # the default group is unharmed


def timeouts():
    init()
    groups = [dist.new_group() for _ in range(3)]
    for group in groups:
        dist.set_timeout(SHORT, group)
    tensor = torch.ones(1)
    if me == 0:
        for call in (lambda: dist.all_reduce(tensor, group=groups[0]),
                     lambda: dist.all_reduce(tensor, group=groups[1], async_op=True).get_future()
                     .wait(),
                     lambda: dist.recv(tensor, 1, groups[2]),
                     lambda: dist.recv(tensor, None, groups[2])):
            with raises(RuntimeError, "rank 0 reached its timeout of 0.2 s"):
                call()
    everyone_is_at("timed out")
    dist.set_timeout(timedelta(hours=1), groups[2])
    dist.barrier(groups[2])  # messages that timed out have not harmed it
    if me == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with raises(KeyboardInterrupt, ""):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            dist.barrier(groups[2])
        with raises(RuntimeError, r"timeout of 0.2 s in new_group.*\[0, 1\]"):
            dist.new_group([0, 1], SHORT)
    everyone_is_at("the end")


def a_rank_dies():
    init()
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    everyone_is_at("ready")
    if me == 1:
        os._exit(0)
    for call in (lambda: dist.recv(torch.ones(1)), lambda: model(torch.ones(1)).backward(),
                 dist.barrier):
        with raises(RuntimeError, "rank 1"):
            call()
    store.set(f"done/{me}", "yes")
    store.wait(["done/0", "done/2"])


def be_rank(case, rank, file):
    global me, store
    me, store = rank, dist.FileStore(file)
    globals()[case]()
    if dist.is_initialized():
        dist.destroy_process_group()


def run(case):
    with tempfile.TemporaryDirectory() as directory:
        ranks = [multiprocessing.get_context("fork").Process(
            target=be_rank, args=(case, rank, f"{directory}/store")) for rank in range(SIZE)]
        for rank in ranks:
            rank.start()
        while (living := [rank.sentinel for rank in ranks if rank.is_alive()]) and \
                not any(rank.exitcode for rank in ranks):
            multiprocessing.connection.wait(living)
        for rank in ranks:
            rank.kill()
            rank.join()
    return "failed" if any(rank.exitcode for rank in ranks) else "passed"


if __name__ == "__main__":
    gc.freeze()  # so that the forks do not copy the heap
    for name in sys.argv[1:]:
        print("outcome:", name, run(name), flush=True)
