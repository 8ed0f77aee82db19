"""The exceptions for the library's errors."""
import errno


class Error(OSError):
    """`errno` and `strerror` are the library's. `rank` is the other rank, if there is one."""

    rank: int | None = None


class PeerLost(Error, ConnectionResetError):
    """The rank died, left the job, or its path broke."""


class Unreachable(Error, ConnectionError):
    """No path to the rank could be opened."""


class Timeout(Error, TimeoutError):
    """The time limit passed. The rank may still be alive."""


class TooLarge(Error):
    """The data is larger than the buffer, or than a stated limit."""


class Denied(Error, PermissionError):
    """The key is wrong, or an access is outside a region."""


class Cancelled(Error):
    """The request was cancelled or aborted."""


class Interrupted(Error, InterruptedError):
    """job.wake() ended the wait."""


class Closed(Error):
    """The job has been left, the object closed, or this process forked from its owner."""


CLASSES = {errno.ECONNRESET: PeerLost, errno.EHOSTUNREACH: Unreachable, errno.ETIMEDOUT: Timeout,
           errno.EMSGSIZE: TooLarge, errno.EACCES: Denied, errno.ECANCELED: Cancelled,
           errno.EINTR: Interrupted, errno.EBADF: Closed}

for public in Error, *CLASSES.values():
    public.__module__ = "wireup"


def make_error(number: int, words: str, rank: int) -> Error:
    error = CLASSES.get(number, Error)(number, words)
    error.rank = rank if rank >= 0 else None
    return error
