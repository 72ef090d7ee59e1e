"""Host memory for tensors, with an error that names the one that does not fit."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.op import Op

ALIGNMENT = 64
# From here on, sums of byte offsets would overflow 64 bits.
MAX_BYTES = 2**62


def described(op: Op) -> str:
    return f"{op._primitive.label} {op._describe()}"


def cannot_allocate(nbytes: int, description: str) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes / 2**30:,.1f} GiB for the {description}")


def out_of_memory(op: Op, context: str = "") -> MemoryError:
    return cannot_allocate(op.axes.size * op.dtype.itemsize, described(op) + context)


def require_addressable(op: Op) -> None:
    if isinstance(size := op.axes._size, int) and size * op.dtype.itemsize >= MAX_BYTES:
        raise out_of_memory(op)


def address_of(array: Array) -> int:
    """Of a writable, contiguous array with elements. `ctypes.data` takes several times as long."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size >= MAX_BYTES:
        raise MemoryError
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -address_of(block) % ALIGNMENT
    return np.ndarray(shape, dtype, block, start)


def allocate(op: Op) -> Array:
    """Room for the value of `op`."""
    try:
        return aligned_empty(op.axes._extents, op.dtype)
    except MemoryError:
        raise out_of_memory(op) from None
