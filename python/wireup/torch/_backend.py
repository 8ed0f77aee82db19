"""The calls that torch makes on a backend. Each starts requests on the group's job."""
import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from .. import ANY_RANK
from .._core import Request
from .._errors import Error
from .._job import Job
from .._threads import in_thread
from . import _monitored_barrier
from ._operation import Operation, ReceiveFromAny, Running, as_torch_error, check_dense_cpu, source
from ._reductions import flatten, start_sparse_sum, translate, unflatten
from ._work import Work, when_ended

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Tensors = list[torch.Tensor]
Options = Any  # torch has a class for each collective
FIRST_OWN_TAG = 1 << 32  # above the program's, which are ints of C
TAGS_PER_CALL = 4
NO_TIMEOUT = timedelta(milliseconds=-1)


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"wireup takes one tensor from each process, not a list of {len(items)}")
    return items[0]


def check_alike(name: str, tensors: Tensors, count: int, model: torch.Tensor) -> None:
    if len(tensors) != count:
        raise ValueError(f"wireup: {name} needs {count} tensors, one for each rank, but has "
                         f"{len(tensors)}")
    for tensor in tensors:
        check_blocks(name, tensor, 1, model)


def check_blocks(name: str, whole: torch.Tensor, count: int, block: torch.Tensor) -> None:
    check_dense_cpu(whole)
    if whole.dtype != block.dtype or whole.numel() != count * block.numel():
        raise ValueError(f"wireup: {name} needs a tensor with {count * block.numel()} elements of "
                         f"{block.dtype}, but has one with {whole.numel()} of {whole.dtype}")


def rows(tensor: torch.Tensor, counts: list[int], size: int) -> Tensors:
    """Its part for each rank, along the first dimension."""
    length = len(tensor)
    if not counts and length % size == 0:
        counts = [length // size] * size
    if len(counts) != size or sum(counts) != length or min(counts) < 0:
        raise ValueError(f"wireup: all_to_all_single cannot split {length} rows among {size} ranks "
                         f"{f'as {counts}' if counts else 'evenly'}")
    return list(tensor.detach().split(counts))


def with_torch_errors(method: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(method)
    def call(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return method(*args, **keywords)
        except Error as error:
            raise as_torch_error(error)

    return call


class Backend(c10d.Backend):
    supports_splitting = True
    supports_coalescing = supports_time_estimate = supports_shrinking = False
    supports_reconfigure = supports_window = False

    def __init__(self, job: Job, timeout: timedelta) -> None:
        super().__init__(job.rank, job.size)
        self.job = job
        self.own_options = c10d.Backend.Options("wireup", timeout)
        self.timeout = timeout.total_seconds()
        self.own_tags = itertools.count(FIRST_OWN_TAG, TAGS_PER_CALL)
        self.collective_count = 0
        self.running = Running()
        self.subset_lock = threading.Lock()
        self.watches: list[Request] = []

    # ---- The group ----

    def getBackendName(self) -> str:
        return "wireup"

    @property
    def options(self) -> c10d.Backend.Options:
        return self.own_options

    def set_timeout(self, timeout: timedelta) -> None:
        self.own_options._timeout = timeout
        self.timeout = timeout.total_seconds()

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0, so there is nothing to agree on."""

    def _get_sequence_number_for_group(self) -> int:
        return self.collective_count

    def subgroup(self, ranks: list[int], timeout: timedelta) -> "Backend":
        try:
            with self.subset_lock:
                job = in_thread(lambda: self.job.subset(ranks), Job.leave, timeout.total_seconds())
        except Error:
            raise
        except TimeoutError:
            raise dist.DistBackendError(
                f"wireup: rank {self.job.rank} reached its timeout of {timeout.total_seconds():g} "
                f"s in new_group. Check that all of the ranks {ranks} call it") from None
        return Backend(job, timeout)

    @with_torch_errors
    def split(self, store: dist.Store, ranks: list[int], options: Options) -> "Backend":
        if self.job.rank not in ranks:  # torch would crash on None
            raise ValueError("wireup cannot leave a rank out of a split: use new_group")
        return self.subgroup(ranks, options._timeout)

    @with_torch_errors
    def shutdown(self) -> None:
        for operation in self.running.take_all():
            operation.try_to_end(operation.timeout)
        self.abort()

    def abort(self) -> None:
        self.job.leave()

    # ---- What all operations share ----

    def begin(self, name: str, options: Options, results: Sequence[torch.Tensor]) -> Operation:
        timeout = options.timeout
        seconds = self.timeout if timeout == NO_TIMEOUT else timeout.total_seconds()
        return Operation(name, self.job.rank, seconds, results)

    def hand_over(self, operation: Operation, options: Options) -> Work | None:
        """Ends a collective's call."""
        self.collective_count += 1
        if not options.asyncOp:
            operation.wait()
            return None
        self.running.add(operation)
        return self.as_work(operation)

    def as_work(self, operation: Operation) -> Work:
        if operation.last_steps:  # as with Gloo, the results come whether or not anyone waits
            when_ended(operation, lambda: None)
        return Work(operation)

    # ---- Reductions ----

    @with_torch_errors
    def allreduce(self, tensors: Tensors, options: Options) -> Work | None:
        tensor = only(tensors)
        operation = self.begin("all_reduce", options, tensors)
        if tensor.is_sparse and tensor.is_cpu:
            if options.reduceOp != dist.ReduceOp.SUM:
                raise ValueError("wireup: all_reduce of a sparse tensor takes only ReduceOp.SUM")
            start_sparse_sum(operation, self.job, next(self.own_tags), tensor)
        else:
            memory = operation.target(tensor)
            op, dtype = translate(operation, options.reduceOp, tensors, self.job.size)
            operation.requests.append(self.job.iallreduce(memory, None, op, dtype))
        return self.hand_over(operation, options)

    allreduce_sparse = allreduce

    @with_torch_errors
    def allreduce_coalesced(self, tensors: Tensors, options: Options) -> Work | None:
        operation = self.begin("all_reduce_coalesced", options, tensors)
        flat = flatten(tensors)
        operation.last_steps.append(lambda: unflatten(flat, tensors))
        op, dtype = translate(operation, options.reduceOp, tensors, self.job.size)
        operation.requests.append(self.job.iallreduce(source(flat), None, op, dtype))
        return self.hand_over(operation, options)

    @with_torch_errors
    def reduce(self, tensors: Tensors, options: Options) -> Work | None:
        tensor, root = only(tensors), options.rootRank
        operation = self.begin("reduce", options, tensors)
        memory = operation.target(tensor)
        op, dtype = translate(operation, options.reduceOp, tensors, self.job.size)
        if root != self.job.rank:
            operation.last_steps.clear()
        operation.requests.append(self.job.ireduce(root, memory, None, op, dtype))
        return self.hand_over(operation, options)

    @with_torch_errors
    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors],
                       options: Options) -> Work | None:
        output, parts, job = only(outputs), only(inputs), self.job
        if len(parts) == job.size and len({part.numel() for part in parts}) > 1:
            return self.reduce_scatter_unevenly(output, parts, options)
        check_alike("reduce_scatter", parts, job.size, output)
        return self.reduce_scatter_single(output, flatten(parts), options)

    def reduce_scatter_unevenly(self, output: torch.Tensor, parts: Tensors,
                                options: Options) -> Work | None:
        check_blocks("reduce_scatter", output, 1, parts[self.job.rank])
        operation = self.begin("reduce_scatter", options, [output])
        sources, target = [source(part) for part in parts], operation.target(output)
        op, dtype = translate(operation, options.reduceOp, [output], self.job.size)
        operation.requests += [self.job.ireduce(root, memory, target, op, dtype)
                               for root, memory in enumerate(sources)]
        return self.hand_over(operation, options)

    def reduce_scatter_single(self, output: torch.Tensor, whole: torch.Tensor,
                              options: Options) -> Work | None:
        return self.reduce_scatter_single_coalesced([output], [whole], options)

    @with_torch_errors
    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors,
                                        options: Options) -> Work | None:
        operation = self.begin("reduce_scatter", options, outputs)
        calls = []
        for output, whole in zip(outputs, inputs, strict=True):
            check_blocks("reduce_scatter", whole, self.job.size, output)
            calls.append((source(whole), operation.target(output),
                          *translate(operation, options.reduceOp, [output], self.job.size)))
        operation.requests += itertools.starmap(self.job.ireduce_scatter, calls)
        return self.hand_over(operation, options)

    # ---- Collectives that only move data ----

    @with_torch_errors
    def broadcast(self, tensors: Tensors, options: Options) -> Work | None:
        tensor, root = only(tensors), options.rootRank
        operation = self.begin("broadcast", options, tensors)
        memory = source(tensor) if root == self.job.rank else operation.target(tensor)
        operation.requests.append(self.job.ibroadcast(root, memory))
        return self.hand_over(operation, options)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, options: Options) -> Work | None:
        return self.allgather_coalesced([[tensor] for tensor in only(outputs)], [only(inputs)],
                                        options)

    @with_torch_errors
    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors,
                            options: Options) -> Work | None:
        """`outputs` has a list like `inputs` for each rank."""
        operation = self.begin("all_gather", options, list(itertools.chain(*outputs)))
        calls = []
        for tensor, *copies in zip(inputs, *outputs, strict=True):
            check_alike("all_gather", copies, self.job.size, tensor)
            flat = torch.empty(self.job.size * tensor.numel(), dtype=tensor.dtype, device="cpu")
            calls.append((source(tensor), source(flat)))
            operation.last_steps.append(functools.partial(unflatten, flat, copies))
        operation.requests += itertools.starmap(self.job.iallgather, calls)
        return self.hand_over(operation, options)

    def all_gather_single(self, output: torch.Tensor, tensor: torch.Tensor,
                          options: Options) -> Work | None:
        return self.all_gather_single_coalesced([output], [tensor], options)

    @with_torch_errors
    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors,
                                    options: Options) -> Work | None:
        operation = self.begin("all_gather", options, outputs)
        calls = []
        for output, tensor in zip(outputs, inputs, strict=True):
            check_blocks("all_gather", output, self.job.size, tensor)
            calls.append((source(tensor), operation.target(output)))
        operation.requests += itertools.starmap(self.job.iallgather, calls)
        return self.hand_over(operation, options)

    def exchange(self, operation: Operation, to: Sequence[torch.Tensor | None],
                 into: Sequence[torch.Tensor | None], options: Options) -> Work | None:
        sources = [None if tensor is None else source(tensor) for tensor in to]
        targets = [None if tensor is None else operation.target(tensor) for tensor in into]
        operation.requests.append(self.job.ialltoall(sources, targets))
        return self.hand_over(operation, options)

    def only_for(self, root: int, tensor: torch.Tensor) -> list[torch.Tensor | None]:
        if not 0 <= root < self.job.size:
            raise ValueError(f"wireup: the root is {root}, but the group has {self.job.size} ranks")
        return [tensor if rank == root else None for rank in range(self.job.size)]

    def at_root(self, name: str, root: int, lists: list[Tensors],
                model: torch.Tensor) -> Sequence[torch.Tensor | None]:
        if root != self.job.rank:
            return [None] * self.job.size
        check_alike(name, only(lists), self.job.size, model)
        return lists[0]

    @with_torch_errors
    def gather(self, outputs: list[Tensors], inputs: Tensors, options: Options) -> Work | None:
        tensor, root = only(inputs), options.rootRank
        operation = self.begin("gather", options, outputs[0] if outputs else [])
        return self.exchange(operation, self.only_for(root, tensor),
                             self.at_root("gather", root, outputs, tensor), options)

    @with_torch_errors
    def scatter(self, outputs: Tensors, inputs: list[Tensors], options: Options) -> Work | None:
        tensor, root = only(outputs), options.rootRank
        return self.exchange(self.begin("scatter", options, outputs),
                             self.at_root("scatter", root, inputs, tensor),
                             self.only_for(root, tensor), options)

    @with_torch_errors
    def alltoall(self, outputs: Tensors, inputs: Tensors, options: Options) -> Work | None:
        return self.exchange(self.begin("all_to_all", options, outputs), inputs, outputs, options)

    @with_torch_errors
    def all_to_all_single(self, output: torch.Tensor, whole: torch.Tensor, output_counts: list[int],
                          input_counts: list[int], options: Options) -> Work | None:
        check_dense_cpu(whole)
        check_dense_cpu(output)
        if whole.data_ptr() == output.data_ptr():  # the library does not work in place
            whole = whole.detach().clone()
        return self.exchange(self.begin("all_to_all_single", options, [output]),
                             rows(whole, input_counts, self.job.size),
                             rows(output, output_counts, self.job.size), options)

    # ---- Barriers ----

    @with_torch_errors
    def barrier(self, options: Options) -> Work | None:
        """As with Gloo, it ends after the collectives that were started before it."""
        operation = self.begin("barrier", options, [])
        operation.requests.append(self.job.ibarrier())
        for earlier in self.running.take_all():
            operation.requests += earlier.requests
            operation.last_steps.append(earlier.wait)
        return self.hand_over(operation, options)

    @with_torch_errors
    def monitored_barrier(self, options: Options, wait_all_ranks: bool = False) -> None:
        tag, seconds = next(self.own_tags), self.begin("", options, []).timeout
        if self.job.rank == 0:
            _monitored_barrier.lead(self.job, tag, seconds, wait_all_ranks)
        else:
            _monitored_barrier.follow(self.job, tag, max(seconds, self.timeout))

    # ---- Messages ----

    @with_torch_errors
    def send(self, tensors: Tensors, rank: int, tag: int) -> Work:
        operation = Operation("send", self.job.rank, self.timeout, tensors)
        operation.requests.append(self.job.isend(rank, tag, source(only(tensors))))
        return Work(operation)

    @with_torch_errors
    def recv(self, tensors: Tensors, rank: int, tag: int) -> Work:
        operation = Operation("recv", self.job.rank, self.timeout, tensors)
        return self.receive(operation, rank, tag)

    @with_torch_errors
    def recv_anysource(self, tensors: Tensors, tag: int) -> Work:
        job = self.job
        self.watches = self.watches or [job.watch(rank) for rank in range(job.size)
                                        if rank != job.rank]
        operation = ReceiveFromAny("recv from any rank", job.rank, self.timeout, tensors)
        operation.watches = self.watches
        return self.receive(operation, ANY_RANK, tag)

    def receive(self, operation: Operation, rank: int, tag: int) -> Work:
        if tag < 0:  # the library's wildcard would also match the backend's own messages
            raise ValueError(f"wireup: the tag is {tag}, but it takes 0 or more")
        memory = operation.target(only(operation.results))
        operation.requests.append(self.job.irecv(rank, tag, memory))
        return self.as_work(operation)
