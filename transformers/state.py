"""The values of variables and persistent tensors, which belong to a transformer."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType
from typing import Protocol, Self, runtime_checkable

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.transformers.memory import allocate

# Tensors that some transformer has changed, so that their initial values are no longer theirs.
changed_tensors: weakref.WeakSet[Op] = weakref.WeakSet()


class Held(Protocol):
    """What is asked of the array of a state tensor, which may be in a device's memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __array__(self) -> Array: ...

    def __setitem__(self, key: EllipsisType, value: Array, /) -> None: ...


@runtime_checkable
class Resident(Protocol):
    """What more is asked of an array in a device's own memory, for passing values between steps."""

    def part(self, start: int, shape: tuple[int, ...], dtype: DType) -> Self:
        """A view that begins `start` bytes in."""

    def all_reduce(self, others: Sequence[Self]) -> None:
        """This array and the others, each on its own device, all become their sum."""


class StateStore:
    """One row-major array for each tensor. It never moves, so programs can hold its address."""

    # Transformers of one class can share a store if theirs are of the same kind.
    kind: Hashable = None

    def __init__(self, allocate: Callable[[Op], Held] = allocate) -> None:
        self._allocate = allocate
        self._arrays: weakref.WeakKeyDictionary[Op, Held] = weakref.WeakKeyDictionary()

    def existing(self, tensor: Op) -> Held | None:
        return self._arrays.get(tensor)

    def snapshot(self, tensor: Op) -> Array | None:
        """A copy of the value, or None if the tensor is not initialised yet."""
        array = self._arrays.get(tensor)
        return None if array is None else np.array(array)

    def restore(self, tensor: Op, snapshot: Array | None) -> None:
        assert isinstance(tensor._primitive, Storage)
        if (array := self._arrays.get(tensor)) is not None:
            axes = Axes(map(Axis, array.shape))
            array[...] = tensor._primitive.first_value(axes) if snapshot is None else snapshot

    def array(self, tensor: Op, bound: Op) -> Held:
        """The value of `tensor`, initialised on first use. `bound` has its axes, with lengths."""
        assert isinstance(tensor._primitive, Storage)
        array = self._arrays.get(tensor)
        with tensor._origin():
            if array is None:
                array = self._room_for(tensor, bound)
                array[...] = tensor._primitive.first_value(bound.axes)
                self._arrays[tensor] = array
            elif array.shape != bound.axes.lengths:
                raise IncompatibleAxesError.at_source(
                    f"this transformer holds the {tensor._primitive.label} with shape "
                    f"{array.shape}, but here it has the axes {bound.axes}",
                    [tensor],
                    "state keeps its shape; use another tensor or another transformer",
                )
        return array

    def _room_for(self, tensor: Op, bound: Op) -> Held:
        return self._allocate(bound)
