"""Connects N processes over the best path between each pair.

    with wireup.join() as job:
        job.allreduce(array)

The calls are those of wireup.h, whose contracts apply. docs/python.md lists the differences.
"""
from ._core import VERSION as __version__
from ._core import Group, Region, Remote, Request, Status, wait_any
from ._errors import (Cancelled, Closed, Denied, Error, Interrupted, PeerLost, Timeout, TooLarge,
                      Unreachable)
from ._job import Job, join, join_with

ANY_RANK = -1
ANY_TAG = -1

__all__ = ["ANY_RANK", "ANY_TAG", "Cancelled", "Closed", "Denied", "Error", "Group", "Interrupted",
           "Job", "PeerLost", "Region", "Remote", "Request", "Status", "Timeout", "TooLarge",
           "Unreachable", "__version__", "join", "join_with", "wait_any"]
