"""Joins a job through torch's store."""
import itertools
import os
import secrets
import time
from datetime import timedelta

import torch.distributed as dist

from .._job import Job, join_with

LONGEST_PAUSE = 0.05  # seconds between rank 0's looks at the store


class Meeting:
    """A store keeps the keys of earlier groups, also of those whose ranks died while they joined.
    So each rank first posts a random name, under which rank 0 tells it a new prefix for keys."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self.store = dist.PrefixStore("wireup", store)
        self.rank, self.size, self.timeout = rank, size, timeout
        self.rounds = itertools.count()
        self.prefix = self.ask_for_prefix() if rank else self.hand_out_prefix()

    def get(self, *keys: str) -> list[bytes]:
        self.store.wait(list(keys), self.timeout)
        return [bytes(self.store.get(key)) for key in keys]

    def ask_for_prefix(self) -> str:
        name = secrets.token_hex(8)
        self.store.set(f"name/{self.rank}", name)
        prefix = self.get(f"prefix/{name}")[0].decode()
        self.store.set(f"{prefix}/present/{self.rank}", "yes")
        return prefix

    def hand_out_prefix(self) -> str:
        prefix, pause = secrets.token_hex(8), 0.001
        deadline = time.monotonic() + self.timeout.total_seconds()
        missing = list(range(1, self.size))
        told: set[str] = set()
        while missing := [rank for rank in missing
                          if not self.store.check([f"{prefix}/present/{rank}"])]:
            if time.monotonic() > deadline:
                raise dist.DistStoreError(
                    f"rank 0 reached its timeout of {self.timeout.total_seconds():g} s while it "
                    f"waited for these ranks to join: {', '.join(map(str, missing))}")
            names = {self.store.get(key).decode() for rank in missing
                     if self.store.check([key := f"name/{rank}"])}
            for name in names - told:
                self.store.set(f"prefix/{name}", prefix)
            told |= names
            time.sleep(pause := min(pause * 1.5, LONGEST_PAUSE))
        return prefix

    def allgather(self, mine: bytes) -> list[bytes]:
        """Through rank 0, so that the store's work grows with the ranks and not their square."""
        key = f"{self.prefix}/{next(self.rounds)}"
        if self.rank:
            self.store.set(f"{key}/{self.rank}", mine)
            return self.get(key)
        parts = [mine, *self.get(*(f"{key}/{rank}" for rank in range(1, self.size)))]
        self.store.set(key, b"".join(parts))
        return parts


def join(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Job:
    job = join_with(rank, size, Meeting(store, rank, size, timeout).allgather,
                    progress=os.environ.get("WIREUP_PROGRESS") or "thread")
    try:
        job.barrier(timeout=timeout.total_seconds())  # the store may end with rank 0
    except BaseException:
        job.leave()
        raise
    return job
