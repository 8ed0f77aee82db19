"""Makes the backend of each process group, and keeps it for as long as the group lasts."""
import atexit
import contextlib
import weakref

import torch
import torch.distributed as dist

from .._errors import Error
from .._job import Job
from .._threads import interruptibly
from . import _meet
from ._backend import Backend, Options, with_torch_errors

DEVICES = ["cpu", "cuda"]  # so that a CUDA tensor gets our advice, and not torch's bare refusal
CUSTOM = dist.ProcessGroup.BackendType.CUSTOM

# torch keeps only the C++ half of a backend alive.
backends: weakref.WeakKeyDictionary[dist.ProcessGroup, Backend] = weakref.WeakKeyDictionary()


class ProcessGroup(dist.ProcessGroup):
    """A group with no other backend. torch's own class would give its name as "custom"."""

    def __init__(self, store: dist.Store, backend: Backend) -> None:
        super().__init__(store, backend.job.rank, backend.job.size)
        self._set_default_backend(CUSTOM)
        for device in DEVICES:
            self._register_backend(torch.device(device), CUSTOM, backend)

    def getBackendName(self) -> str:
        return "wireup"


def make_backend(options: Options) -> Backend:
    """A group becomes a sub-job of the default group, if that uses wireup too."""
    if options.global_ranks_in_group and dist.group.WORLD in backends:
        return backends[dist.group.WORLD].subgroup(options.global_ranks_in_group, options.timeout)
    job = interruptibly(lambda: _meet.join(options.store, options.group_rank, options.group_size,
                                           options.timeout), Job.leave)
    return Backend(job, options.timeout)


@with_torch_errors
def create(options: Options, backend_options: object) -> Backend | ProcessGroup:
    backend, group = make_backend(options), options.process_group
    if group.name() != "custom":  # it has another backend too, such as NCCL
        backends[group] = backend
        return backend
    own = ProcessGroup(group.get_group_store(), backend)
    backends[own] = backend
    return own


@atexit.register
def leave_all() -> None:
    """So that the other ranks do not take a program that never destroys its groups for dead."""
    for backend in list(backends.values()):
        with contextlib.suppress(Error):
            backend.abort()
