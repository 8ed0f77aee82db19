"""Joining, and those calls on a job that need Python's help."""
from __future__ import annotations

import array
import contextlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from . import _core
from ._threads import interruptibly

if TYPE_CHECKING:
    import logging


class Job(_core.Job):
    """This process's endpoint to all ranks. It stays until leave(), or until the process ends."""

    __slots__ = ()
    __module__ = "wireup"

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def __repr__(self) -> str:
        return f"<wireup.Job: rank {self.rank} of {self.size}>"

    def leave(self) -> None:
        """Ends the calls that other threads are in, and frees the job. Not collective."""
        interruptibly(self._leave)

    def fence(self) -> None:
        """Collective. Makes what every rank has published visible."""
        interruptibly(self._fence)

    def split(self, color: int, order: int = 0) -> Job | None:
        """Collective. The sub-job of the ranks with this color, or None if it is negative.
        Its ranks are sorted by `order`, and then as in this job."""
        return interruptibly(lambda: self._split(color, order), leave_if_any)

    def subset(self, ranks: Iterable[int]) -> Job:
        """Collective among those listed. The sub-job of those ranks, in that order."""
        packed = array.array("i", list(ranks)).tobytes()
        return interruptibly(lambda: self._subset(packed), Job.leave)

    def shrink(self) -> Job:
        """Collective among the living. The sub-job without the ranks that have died or left."""
        return interruptibly(self._shrink, Job.leave)

    def open_group(self, **settings: object) -> _core.Group:
        """Collective. Opens a multicast group."""
        return interruptibly(lambda: self._open_group(as_text(settings)), _core.Group.close)


def leave_if_any(job: Job | None) -> None:
    if job:
        job.leave()


def as_text(settings: Mapping[str, object]) -> tuple[str, ...]:
    return tuple(f"{name}={value}" for name, value in settings.items() if value is not None)


def default_timeout(settings: Mapping[str, object]) -> float:
    """The `timeout` setting. The library refuses a bad one, but never sees the blocking calls."""
    value = settings.get("timeout")
    try:
        return float(os.environ.get("WIREUP_TIMEOUT", "") if value is None else str(value))
    except ValueError:
        return math.inf


@contextlib.contextmanager
def log_descriptor(logger: logging.Logger | None) -> Iterator[int]:
    if logger is None:
        yield -1
        return
    from ._log import forward_to  # most programs never import logging or socket
    with forward_to(logger) as connection:
        yield connection.fileno()


def join(*, logger: logging.Logger | None = None, **settings: object) -> Job:
    """Collective. Each keyword is a setting. Without a launcher, the job has one rank."""
    def call() -> Job:
        with log_descriptor(logger) as log:
            return _core.join(Job, as_text(settings), default_timeout(settings), log)

    return interruptibly(call, Job.leave)


def join_with(rank: int, size: int, allgather: Callable[[bytes], Iterable[bytes]], *,
              logger: logging.Logger | None = None, **settings: object) -> Job:
    """As join(), for processes that can already exchange bytes. `allgather` takes this rank's, and
    returns every rank's in order. It is called in this thread."""
    with log_descriptor(logger) as log:
        return _core.join(Job, as_text(settings), default_timeout(settings), log,
                          lambda mine: b"".join(allgather(mine)), rank, size)
