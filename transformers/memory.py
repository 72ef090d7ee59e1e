"""Host memory for tensors, with an error that names the one that does not fit."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.runtime.memory import MAX_BYTES, aligned_empty, cannot_allocate


def described(op: Op) -> str:
    return f"{op._primitive.label} {op._describe()}"


def out_of_memory(op: Op, context: str = "") -> MemoryError:
    return cannot_allocate(op.axes.size * op.dtype.itemsize, described(op) + context)


def require_addressable(op: Op) -> None:
    if isinstance(size := op.axes._size, int) and size * op.dtype.itemsize >= MAX_BYTES:
        raise out_of_memory(op)


def allocate(op: Op) -> Array:
    """Room for the value of `op`."""
    try:
        return aligned_empty(op.axes._extents, op.dtype)
    except MemoryError:
        raise out_of_memory(op) from None
