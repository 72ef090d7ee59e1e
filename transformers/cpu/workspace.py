"""The memory that a call needs: the arena with the threads' scratch, and the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.transformers.cpu.executable import Tensor
from ngraph_ir.transformers.memory import aligned_empty, cannot_allocate

# Below this, starting a result on a cache line costs more than it saves.
_SMALL_BYTES = 2**16
# A block that has to grow grows by this much at least, since a cache's length grows with each call.
_GROWTH = 1.25


class Workspace:
    """One block for all of a transformer's programs, since they take turns. It may move."""

    def __init__(self) -> None:
        self._block: Array = np.empty(0, np.uint8)
        self.words = np.zeros(1, INT64)

    def reserve(self, nbytes: int) -> None:
        if nbytes > self._block.nbytes:
            self._block = aligned_empty(
                (max(nbytes, int(self._block.nbytes * _GROWTH)),), self._block.dtype
            )
            self.words[0] = self._block.ctypes.data


def result_maker(result: Tensor, shape: Sequence[int]) -> Callable[[], Array]:
    if math.prod(shape) * result.dtype.itemsize < _SMALL_BYTES:
        return partial(np.empty, tuple(shape), result.dtype)
    return partial(_large_result, result, tuple(shape))


def _large_result(result: Tensor, shape: tuple[int, ...]) -> Array:
    try:
        return aligned_empty(shape, result.dtype)
    except MemoryError:
        nbytes = math.prod(shape) * result.dtype.itemsize
        raise cannot_allocate(nbytes, result.description) from None
