"""Host memory for tensors, with an error that names the one that does not fit."""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.op import Op

ALIGNMENT = 64
# From here on, sums of byte offsets would overflow 64 bits.
_MAX_BYTES = 2**62


def out_of_memory(op: Op, context: str = "") -> MemoryError:
    gibibytes = op.axes.size * op.dtype.itemsize / 2**30
    what = f"{op._primitive.label} {op._describe()}"
    return MemoryError(f"cannot allocate {gibibytes:,.1f} GiB for the {what}{context}")


def require_addressable(op: Op) -> None:
    if isinstance(size := op.axes._size, int) and size * op.dtype.itemsize >= _MAX_BYTES:
        raise out_of_memory(op)


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _MAX_BYTES:
        raise MemoryError
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -block.ctypes.data % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def allocate(op: Op) -> Array:
    """Room for the value of `op`."""
    try:
        return aligned_empty(op.axes._extents, op.dtype)
    except MemoryError:
        raise out_of_memory(op) from None
