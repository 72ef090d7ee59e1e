"""Arrays that are views of a file which this process cannot write, and so need no copy."""

from __future__ import annotations

import mmap
from typing import Any, BinaryIO

import numpy as np

from ngraph_ir.op_graph.dtypes import Array


class _ReadOnlyMap(mmap.mmap):
    """Other maps are not trusted: their owners may close them, or write the file."""


def mapped_bytes(file: BinaryIO) -> Array:
    """All of a file that is not empty. It stays mapped while any view of this lives."""
    return np.frombuffer(_ReadOnlyMap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def is_mapped(value: object) -> bool:
    """Whether it is a view of `mapped_bytes`. The `writeable` flag would not do: it can be set
    again, and says nothing of other views."""
    if type(value) is not np.ndarray:
        return False
    while isinstance(value, np.ndarray):
        value = value.base
    return isinstance(value, memoryview) and isinstance(value.obj, _ReadOnlyMap)


def release(array: Array) -> None:
    """Lets go of a mapped array's pages, which are read from the file again if they are needed."""
    if not (is_mapped(array) and array.flags.c_contiguous and array.size):
        return
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    start = array.ctypes.data - whole.ctypes.data
    first = start - start % mmap.PAGESIZE
    mapping: Any = whole.base
    mapping.obj.madvise(mmap.MADV_DONTNEED, first, start - first + array.nbytes)
