"""The memory that a call needs: the arena with the threads' scratch, and the results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ngraph_ir.runtime.executable import Tensor
from ngraph_ir.runtime.memory import Array, aligned_empty, cannot_allocate

# Below this, starting a result on a cache line costs more than it saves.
_SMALL_BYTES = 2**16
# A block that has to grow grows by this much at least, since a cache's length grows with each call.
_GROWTH = 1.25


class Arena:
    """`word` is the address of a word that has the address of its block."""

    def __init__(self) -> None:
        self.block, self.nbytes = np.empty(0, np.uint8), 0
        self._words = np.zeros(1, np.int64)
        self.word = self._words.ctypes.data

    def grow(self, nbytes: int) -> None:
        self.block = aligned_empty((max(nbytes, int(self.nbytes * _GROWTH)),), np.dtype(np.uint8))
        self._words[0], self.nbytes = self.block.ctypes.data, self.block.nbytes


class Workspace:
    """The arenas of a transformer's programs: as many as there have been calls at one time."""

    def __init__(self) -> None:
        self.idle: list[Arena] = []

    def take(self, nbytes: int) -> Arena:
        """The caller puts it back among the `idle`."""
        try:
            arena = self.idle.pop()
        except IndexError:
            arena = Arena()
        if nbytes > arena.nbytes:
            arena.grow(nbytes)
        return arena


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
