"""The steps at which a run stops for Python to compute, on views of the run's own memory."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ngraph_ir.runtime.executable import Tensor
from ngraph_ir.runtime.loader import Loaded, Table
from ngraph_ir.runtime.memory import Array
from ngraph_ir.runtime.tables import Header

# The whole address space as one buffer, which cannot begin at 0.
# That is the quickest way to a view at an address.
_FIRST_ADDRESS = 1
_WRITABLE = memoryview((ctypes.c_char * sys.maxsize).from_address(_FIRST_ADDRESS))
_READ_ONLY = _WRITABLE.toreadonly()
# Arenas and the allocator come back to a few addresses.
_KEPT_VIEWS = 8


class Operand(NamedTuple):
    """`view` takes the sum of `offset` and the table's word `slot`."""

    view: Callable[[int], Array]
    slot: int
    offset: int


class BoundCall(NamedTuple):
    """The first operand is the result."""

    function: Callable[..., None]
    operands: Sequence[Operand]


def bound_calls(loaded: Loaded, table: Table) -> dict[int, BoundCall]:
    """For a table that has its lengths, by the offsets of their steps."""
    return {
        step: _bound(loaded.functions[step], tensors, table, step)
        for step, tensors in loaded.executable.host_calls.items()
    }


def _bound(
    function: Callable[..., None], tensors: Sequence[Tensor], table: Table, step: int
) -> BoundCall:
    if 0 in table[tensors[0].shape]:
        return BoundCall(lambda: None, ())
    first, slots = (table[Header.STEPS] + step) // 8 + 2, table[Header.SLOTS] // 8
    operands = []
    for number, tensor in enumerate(tensors):
        slot, offset = table[first + 2 * number : first + 2 * number + 2]
        view = _viewer(tuple(table[tensor.shape]), tensor, _READ_ONLY if number else _WRITABLE)
        operands.append(Operand(view, slots + slot, offset - _FIRST_ADDRESS))
    return BoundCall(function, operands)


def _viewer(shape: tuple[int, ...], tensor: Tensor, memory: memoryview) -> Callable[[int], Array]:
    if 0 in shape:  # It may have no address.
        return lambda _: np.empty(shape, tensor.dtype)
    make: Callable[..., Array] = np.ndarray
    return lru_cache(_KEPT_VIEWS)(partial(make, shape, tensor.dtype, memory))
