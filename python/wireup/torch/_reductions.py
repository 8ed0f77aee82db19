"""torch's reductions in the library's terms."""
from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from .._job import Job
from ._operation import Operation, plain, source

if TYPE_CHECKING:
    from .._core import Op

Kind = dist.ReduceOp.RedOpType
OPS: dict[int, Op] = {int(Kind.SUM): "sum", int(Kind.AVG): "sum", int(Kind.PRODUCT): "product",
                      int(Kind.MIN): "min", int(Kind.MAX): "max", int(Kind.BAND): "and",
                      int(Kind.BOR): "or", int(Kind.BXOR): "xor"}
AVERAGE = int(Kind.AVG)
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}
OPS_OF_BOOL: dict[Op, Op] = {"sum": "or", "max": "or", "product": "and", "min": "and"}


def make_table() -> dict[tuple[torch.dtype, int], tuple[Op, str]]:
    table = {}
    for kind, op in OPS.items():
        if kind != AVERAGE:
            table[torch.bool, kind] = OPS_OF_BOOL.get(op, op), "uint8"
            table.update({(getattr(torch, name), kind): (op, name) for name in INTEGERS})
        if op not in ("and", "or", "xor"):
            table.update({(getattr(torch, name), kind): (op, name) for name in FLOATS})
        if op == "sum":
            table.update({(getattr(torch, name), kind): (op, COMPLEX[name]) for name in COMPLEX})
    return table


TABLE = make_table()


def translate(operation: Operation, reduce_op: dist.ReduceOp, results: list[torch.Tensor],
              size: int) -> tuple[Op, str]:
    """The library's op and dtype. An average adds a last step, after those there already."""
    kind, dtype = int(reduce_op.op), results[0].dtype
    if (found := TABLE.get((dtype, kind))) is None:
        raise ValueError(f"wireup cannot apply ReduceOp.{reduce_op.op.name} to {dtype}")
    if kind == AVERAGE:
        operation.last_steps.append(lambda: [tensor.div_(size) for tensor in results])
    return found


def start_sparse_sum(operation: Operation, job: Job, tag: int, tensor: torch.Tensor) -> None:
    """Each rank sends its indices and values to all, after a description of the tensor."""
    mine = tensor.detach().coalesce()
    indices, values = mine.indices(), mine.values()
    description = f"{mine.dtype} {list(mine.shape)} with {mine.sparse_dim()} sparse dimensions"
    parts = [description.encode(), source(indices), source(values)]
    receives = [job.irecv_alloc(rank, tag + part, sys.maxsize)
                for rank in range(job.size) for part in range(len(parts))]
    operation.requests += receives
    operation.requests += [job.isend(rank, tag + part, data)
                           for rank in range(job.size) for part, data in enumerate(parts)]

    def as_tensor(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
        return torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)

    def part_of(rank: int) -> torch.Tensor:
        theirs, where, what = (status.data for status in operation.statuses[3 * rank:3 * rank + 3])
        if theirs != parts[0]:
            raise dist.DistBackendError(
                f"wireup: in a sparse all_reduce, rank {job.rank} has {description}, but rank "
                f"{rank} has {bytes(theirs).decode(errors='replace')}")
        flat = as_tensor(where, torch.int64), as_tensor(what, values.dtype)
        count = (len(flat[0]) // mine.sparse_dim() if mine.sparse_dim()
                 else len(flat[1]) // max(mine.shape.numel(), 1))
        return torch.sparse_coo_tensor(flat[0].view(mine.sparse_dim(), count),
                                       flat[1].view(count, *values.shape[1:]), mine.shape,
                                       check_invariants=True)

    def add_up() -> None:
        every = [part_of(rank) for rank in range(job.size)]
        tensor.copy_(torch.sparse_coo_tensor(
            torch.cat([part._indices() for part in every], 1),
            torch.cat([part._values() for part in every]), mine.shape,
            check_invariants=False).coalesce())

    operation.last_steps.append(add_up)


def flatten(tensors: list[torch.Tensor]) -> torch.Tensor:
    """A copy of all their elements, in one tensor."""
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise ValueError("wireup: the tensors of one reduction must have one dtype")
    return torch.cat([plain(tensor).detach().reshape(-1) for tensor in tensors])


def unflatten(flat: torch.Tensor, tensors: list[torch.Tensor]) -> None:
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors])):
        tensor.copy_(part.view(tensor.shape))
