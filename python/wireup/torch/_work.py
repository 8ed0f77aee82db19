"""What torch gets for an operation that runs on: a Work, and its future."""
import functools
import math
import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ._operation import Operation


class Work(dist.Work):
    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self.operation = operation
        self.future: torch.futures.Future | None = None

    def wait(self, timeout: timedelta = timedelta()) -> bool:
        """After a timeout of the caller's own, the operation runs on."""
        if timeout and not self.operation.try_to_end(seconds := max(timeout.total_seconds(), 0)):
            raise self.operation.timeout_error(seconds)
        self.operation.wait()
        return True

    def is_completed(self) -> bool:
        return self.operation.try_to_end(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.operation.try_to_end(0)
        return self.operation.error

    def result(self) -> list[torch.Tensor]:
        self.operation.wait()
        return list(self.operation.results)

    def _source_rank(self) -> int:
        if not self.operation.try_to_end(0):
            raise RuntimeError("wireup: the source rank is not known before wait() has returned")
        self.operation.wait()
        return self.operation.statuses[0].rank

    source_rank = _source_rank

    def get_future(self) -> torch.futures.Future:
        if getattr(question, "is_asked", False):
            question.answer = self
            return NO_FUTURE
        if self.future is None:
            self.future = future_of(self.operation)
        return self.future


def when_ended(operation: Operation, callback: Callable[[], object]) -> None:
    """Ends the operation as soon as its requests allow, with nobody waiting for it."""
    left = operation.requests[::-1]

    def look(_: object = None) -> None:
        while left and left[-1].done():
            left.pop()
        if left:
            left[-1].add_done_callback(look)
        else:
            operation.try_to_end(math.inf)
            callback()

    look()


completing = threading.local()  # how many futures this thread is running the callbacks of


def future_of(operation: Operation) -> torch.futures.Future:
    def outcome(_: object) -> list[torch.Tensor]:
        operation.wait()
        return list(operation.results)

    def complete() -> None:
        depth = completing.depth = getattr(completing, "depth", 0) + 1
        try:
            trigger.set_result(None)
        finally:
            completing.depth = depth - 1

    # A callback may wait for a future of its own, as PowerSGD's do. It holds up the thread that
    # would complete that one, so complete it here.
    if getattr(completing, "depth", 0):
        operation.end_within(operation.timeout)
    # C++ sees an error only if it came from a callback, and not from set_exception.
    trigger = torch.futures.Future()
    future = trigger.then(outcome)
    alarms.add(operation, complete)
    when_ended(operation, lambda: alarms.ring(operation))
    return future


class Alarms:
    """Ends the operations that only a future waits for, when their timeouts pass."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.set: dict[Operation, tuple[float, Callable[[], object]]] = {}
        self.next_look = math.inf
        self.thread: threading.Thread | None = None

    def add(self, operation: Operation, callback: Callable[[], object]) -> None:
        deadline = time.monotonic() + operation.timeout
        with self.changed:
            self.set[operation] = deadline, callback
            if not self.thread:
                self.thread = threading.Thread(target=self.run, name="wireup timeouts", daemon=True)
                self.thread.start()
            if deadline < self.next_look:
                self.next_look = deadline
                self.changed.notify()

    def ring(self, operation: Operation) -> None:
        """Calls its callback, unless that has been done."""
        with self.changed:
            alarm = self.set.pop(operation, None)
        if alarm:
            alarm[1]()

    def wait_for_overdue(self) -> list[Operation]:
        with self.changed:
            while (left := self.next_look - time.monotonic()) > 0:
                self.changed.wait(min(left, threading.TIMEOUT_MAX))
            now = time.monotonic()
            self.next_look = min((deadline for deadline, _ in self.set.values() if deadline > now),
                                 default=math.inf)
            return [operation for operation, (deadline, _) in self.set.items() if deadline <= now]

    def run(self) -> None:
        while True:
            for operation in self.wait_for_overdue():
                operation.end_within(0)
                self.ring(operation)


alarms = Alarms()
os.register_at_fork(after_in_child=lambda: Alarms.__init__(alarms))

# torch hands the program a wrapper round a Python Work, which forwards only wait and get_future.
# Through it, is_completed would stay false for ever, and a receive would not know its source. So
# those methods of torch's Work first ask get_future whether one of ours is inside.

question = threading.local()
NO_FUTURE = torch.futures.Future()
NOT_FORWARDED = ["is_completed", "is_success", "exception", "result", "source_rank", "_source_rank"]
TYPE_OF_A_WRAPPER = dist.Work()._get_op_type()  # torch's own backends give a more exact one


def unwrap(wrapper: dist.Work) -> Work | None:
    if type(wrapper) is not dist.Work or wrapper._get_op_type() != TYPE_OF_A_WRAPPER:
        return None
    question.is_asked, question.answer = True, None
    try:
        wrapper.get_future()
    except RuntimeError:  # another backend's, which has none
        pass
    finally:
        question.is_asked = False
    answer: Work | None = vars(question).pop("answer")
    return answer


def forwarding(name: str) -> Callable[[dist.Work], Any]:
    original = getattr(dist.Work, name)

    @functools.wraps(original)
    def method(wrapper: dist.Work) -> Any:
        work = unwrap(wrapper)
        return getattr(work, name)() if work else original(wrapper)

    return method


@functools.cache
def complete_torch_wrapper() -> None:
    for name in NOT_FORWARDED:
        setattr(dist.Work, name, forwarding(name))
