"""Arrays that start on a cache line."""

from __future__ import annotations

import ctypes
import math
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"

ALIGNMENT = 64
# Where NumPy's ABI keeps an array's address.
ARRAY_DATA = object.__basicsize__
# From here on, sums of byte offsets would overflow 64 bits.
MAX_BYTES = 2**62


def cannot_allocate(nbytes: int, description: str) -> MemoryError:
    return MemoryError(f"cannot allocate {nbytes / 2**30:,.1f} GiB for the {description}")


def address_of(array: Array) -> int:
    """Of its first element. `array.ctypes.data` takes several times as long."""
    return ctypes.c_size_t.from_address(id(array) + ARRAY_DATA).value


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """An uninitialised array that starts on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size >= MAX_BYTES:
        raise MemoryError
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = -address_of(block) % ALIGNMENT
    return np.ndarray(shape, dtype, block, start)
