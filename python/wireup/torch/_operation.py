"""One call of the backend: its requests, its tensors, and what is left to do when they end."""
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

from .._core import Memory, Request, Status, memory_at
from .._errors import Error, Timeout


def check_dense_cpu(tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"wireup moves only CPU tensors, but this one is on {tensor.device}. Give "
                         'each device its own backend: init_process_group("cpu:wireup,cuda:nccl")')
    if tensor.layout is not torch.strided:
        raise ValueError(f"wireup cannot take a tensor of layout {tensor.layout} here: only "
                         "all_reduce takes a sparse one, in COO form. Use to_dense()")


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or else a copy, whose bytes are its elements in order."""
    check_dense_cpu(tensor)
    return tensor if tensor.is_contiguous() else tensor.detach().contiguous()


def memory_of(tensor: torch.Tensor) -> Memory:
    """It holds the storage, since a program may give the tensor another meanwhile."""
    return memory_at(tensor.data_ptr(), tensor.nbytes, tensor.untyped_storage())


def source(tensor: torch.Tensor) -> Memory:
    return memory_of(plain(tensor))


def as_torch_error(error: Exception) -> Exception:
    """Programs expect a RuntimeError of a backend."""
    if not isinstance(error, Error):
        return error
    converted: Exception = dist.DistBackendError(f"wireup: {error.strerror}")
    converted.__cause__ = error
    return converted


class Operation:
    __slots__ = ("name", "rank", "timeout", "results", "requests", "last_steps", "statuses",
                 "error", "has_ended", "lock", "on_end")

    def __init__(self, name: str, rank: int, timeout: float,
                 results: Sequence[torch.Tensor]) -> None:
        self.name, self.rank, self.timeout, self.results = name, rank, timeout, results
        self.requests: list[Request] = []
        self.last_steps: list[Callable[[], object]] = []
        self.statuses: list[Status] = []  # once it has succeeded
        self.error: Exception | None = None
        self.has_ended = False
        self.lock = threading.Lock()
        self.on_end: Callable[[Operation], object] | None = None

    def target(self, tensor: torch.Tensor) -> Memory:
        """Memory with the tensor's elements, whose changes will reach the tensor."""
        staged = plain(tensor)
        if staged is not tensor:
            self.last_steps.append(lambda: tensor.copy_(staged))
        return memory_of(staged)

    def wait_for(self, request: Request, seconds: float) -> Status:
        return request.wait(seconds)

    def try_to_end(self, seconds: float) -> bool:
        """Waits up to that long, and returns whether it has ended."""
        if self.has_ended:
            return True
        deadline, statuses = time.monotonic() + seconds, []
        try:
            for request in self.requests:
                statuses.append(self.wait_for(request, seconds))
                seconds = max(deadline - time.monotonic(), 0)
        except Timeout:
            return False
        except Error as error:
            self.fail(error)
            return True
        self.succeed(statuses)
        return True

    def succeed(self, statuses: list[Status]) -> None:
        with self.lock:
            if self.has_ended:
                return
            self.statuses = statuses
            try:
                if self.last_steps:
                    self.take_last_steps()
            except Exception as error:
                self.end(error)
            else:
                self.end(None)

    def end(self, error: Exception | None) -> None:
        """Needs the lock."""
        self.error, self.has_ended = error, True
        if self.on_end:
            self.on_end(self)

    def take_last_steps(self) -> None:
        """This may be another thread than the one that made the tensors, in another mode."""
        with torch.inference_mode(any(tensor.is_inference() for tensor in self.results)):
            with torch.no_grad():
                while self.last_steps:
                    self.last_steps.pop(0)()

    def fail(self, error: Exception) -> None:
        with self.lock:
            if self.has_ended:
                return
            self.end(as_torch_error(error))
        for request in self.requests:
            request.abort()

    def timeout_error(self, seconds: float, awaited: int | None = None) -> Exception:
        who = "the other ranks make" if awaited is None else f"rank {awaited} makes"
        error: Exception = dist.DistBackendError(
            f"wireup: rank {self.rank} reached its timeout of {seconds:g} s in {self.name}. Check "
            f"that {who} the matching call")
        return error

    def end_within(self, seconds: float) -> None:
        """Or else it has timed out."""
        if self.try_to_end(seconds):
            return
        with self.lock:
            if not self.has_ended and (aborted := [each for each in self.requests if each.abort()]):
                try:
                    aborted[0].wait()
                except Error as error:
                    self.end(self.timeout_error(self.timeout, error.rank))
        self.try_to_end(math.inf)  # at once: all of its requests have ended

    def wait(self) -> None:
        self.end_within(self.timeout)
        if self.error:
            raise self.error


class ReceiveFromAny(Operation):
    """No death ends such a request, so this looks at a watch of each other rank."""

    __slots__ = ("watches",)
    watches: list[Request]
    SECONDS_BETWEEN_LOOKS = 0.05

    def wait_for(self, request: Request, seconds: float) -> Status:
        deadline = time.monotonic() + seconds
        while True:
            gone = [watch for watch in self.watches if watch.done()]
            try:
                return request.wait(0 if gone and len(gone) == len(self.watches)
                                    else min(seconds, self.SECONDS_BETWEEN_LOOKS))
            except Timeout:
                self.check_senders(gone)
                if (seconds := deadline - time.monotonic()) <= 0:
                    raise

    def check_senders(self, gone: list[Request]) -> None:
        for watch in gone:
            watch.wait()  # raises unless that rank left
        if gone and len(gone) == len(self.watches):
            raise Error(0, f"rank {self.rank} can receive nothing: every other rank has left")


class Running:
    """A group's collectives that have not ended, oldest first."""

    def __init__(self) -> None:
        self.operations: OrderedDict[Operation, None] = OrderedDict()
        self.lock = threading.RLock()

    def oldest(self) -> Operation | None:
        with self.lock:
            return next(iter(self.operations), None)

    def add(self, operation: Operation) -> None:
        while (oldest := self.oldest()) and oldest.try_to_end(0):  # nobody need wait for them
            self.remove(oldest)
        operation.on_end = self.remove
        with self.lock:
            self.operations[operation] = None

    def remove(self, operation: Operation) -> None:
        with self.lock:
            self.operations.pop(operation, None)

    def take_all(self) -> list[Operation]:
        with self.lock:
            taken, self.operations = self.operations, OrderedDict()
        return list(taken)
