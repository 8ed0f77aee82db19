"""A barrier in which rank 0 names the ranks that did not come. Programs match Gloo's words here."""
import time

import torch.distributed as dist

from .._errors import Error, Timeout
from .._job import Job

LONGEST_VERDICT = 1 << 24


def find_missing(job: Job, tag: int, seconds: float, wants_all: bool) -> dict[int, str]:
    """Why each has not come."""
    deadline = time.monotonic() + seconds
    missing: dict[int, str] = {}
    receives = {rank: job.irecv(rank, tag, None) for rank in range(1, job.size)}
    for rank, receive in receives.items():
        try:
            if wants_all or not missing:
                receive.wait(max(deadline - time.monotonic(), 0))
        except Error as error:
            missing[rank] = "" if isinstance(error, Timeout) else f": {error.strerror}"
        receive.abort()
    return missing


def judge(job: Job, tag: int, seconds: float, wants_all: bool) -> str:
    """What went wrong, or nothing."""
    limit = f"{seconds * 1000:.0f} ms"
    if seconds <= 0:
        return f"Rank 0 timed out in monitoredBarrier after {limit}"
    if not (missing := find_missing(job, tag, seconds, wants_all)):
        return ""
    ranks = f"Rank{'s' * wants_all} {', '.join(map(str, missing))}"
    return f"{ranks} failed to pass monitoredBarrier in {limit}{max(missing.values())}"


def lead(job: Job, tag: int, seconds: float, wants_all: bool) -> None:
    verdict = judge(job, tag, seconds, wants_all)
    sends = [job.isend(rank, tag, verdict.encode()) for rank in range(1, job.size)]
    if verdict:
        raise dist.DistBackendError(f"[Rank 0]: {verdict}")
    for send in sends:
        send.wait(seconds)


def follow(job: Job, tag: int, seconds: float) -> None:
    try:
        job.isend(0, tag, None)
        verdict = bytes(job.recv_alloc(0, tag, LONGEST_VERDICT, timeout=seconds).data).decode()
    except Error as error:
        verdict = str(error.strerror)
    if verdict:
        raise dist.DistBackendError(
            f"Rank {job.rank} successfully reached monitoredBarrier, but received errors while "
            f"waiting for send/recv from rank 0: {verdict}")
