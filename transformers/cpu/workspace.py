"""The memory that a call needs: the arena with the threads' scratch, and the results."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.memory import aligned_empty, allocate, out_of_memory

# Below this, starting a result on a cache line costs more than it saves.
_SMALL_BYTES = 2**16


class Workspace:
    """One block for all of a transformer's programs, since they take turns. It may move."""

    def __init__(self) -> None:
        self._block: Array = np.empty(0, np.uint8)
        self.words = np.zeros(1, INT64)

    def reserve(self, nbytes: int, largest: Op | None) -> None:
        if nbytes <= self._block.nbytes:
            return
        try:
            self._block = aligned_empty((nbytes,), self._block.dtype)
        except MemoryError:
            total = f"{nbytes / 2**30:,.1f} GiB of intermediate values"
            if largest is None:
                raise MemoryError(f"cannot allocate {total}") from None
            raise out_of_memory(largest, f", the largest among {total}") from None
        self.words[0] = self._block.ctypes.data


def result_maker(op: Op) -> Callable[[], Array]:
    if op.axes.size * op.dtype.itemsize < _SMALL_BYTES:
        return partial(np.empty, op.axes._extents, op.dtype)
    return partial(allocate, op)
