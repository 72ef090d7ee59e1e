"""What tensors of all lengths have in common, as one object that is compared by identity."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from ngraph_ir.functional.devices import Device
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis, FlattenedAxis
from ngraph_ir.op_graph.dtypes import DType, short_name
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.lengths import Total

# One for each of some axes' `components`.
Lengths: TypeAlias = tuple[int, ...]


class FixedAxis(Axis):
    """An axis of data that exists already. In a trace its length may be free."""

    def _rename(self, name: str) -> NoReturn:
        raise AxisError.at_source(
            f"cannot rename {self}, which is an axis of a tensor", hint="use ng.rename"
        )

    def _resize(self, length: Any) -> None:
        if length != self.length:
            raise AxisError.at_source(f"cannot resize {self}, which is an axis of a tensor")

    # To copy or print the axis is to read its length.
    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_given": self.length}

    def __str__(self) -> str:
        return f"{self.name}={'?' if self.length is None else self.length}"


@dataclass(frozen=True, eq=False)
class ValueType:
    """The lengths of `unset_axes` are a tensor's own."""

    unset_axes: Axes
    dtype: DType
    device: Device

    def is_like(self, other: ValueType) -> bool:
        """Whether they differ at most in which names were made up."""
        own = self.unset_axes, self.dtype, self.device
        return own == (other.unset_axes, other.dtype, other.device)

    def describe(self, lengths: Lengths) -> str:
        return f"{short_name(self.dtype)}{axes_of(self, lengths)} on {self.device.name}"


_in_use: weakref.WeakValueDictionary[Hashable, ValueType] = weakref.WeakValueDictionary()


def value_type(axes: Axes, dtype: DType, device: Device) -> ValueType:
    key = dtype, device, *map(name_key, axes)
    known = _in_use.get(key)
    if known is None:
        known = _in_use[key] = ValueType(Axes._distinct(map(_unset, axes)), dtype, device)
    return known


@functools.lru_cache(256)
def axes_of(kind: ValueType, lengths: Lengths) -> Axes:
    rest = iter(lengths)
    return Axes._distinct([with_lengths(axis, rest) for axis in kind.unset_axes])


def name_key(axis: Axis) -> Hashable:
    """All of an axis but its lengths. A name's type tells whether it was made up."""
    if isinstance(axis, FlattenedAxis):
        return tuple(map(name_key, axis.axes))
    return type(axis.name), axis._key


def components(axes: Iterable[Axis]) -> list[Axis]:
    """`axes`, with the parts of each flattened one in its place."""
    found = []
    for axis in axes:
        found += components(axis.axes) if isinstance(axis, FlattenedAxis) else [axis]
    return found


def lengths_of(axes: Axes) -> Lengths:
    return tuple([axis._extent for axis in components(axes)])


def with_lengths(axis: Axis, lengths: Iterator[Any]) -> Axis:
    """A tensor's axis with the names of `axis`, and the next of `lengths` for each component."""
    if isinstance(axis, FlattenedAxis):
        return FlattenedAxis([with_lengths(part, lengths) for part in axis.axes])
    if isinstance(axis, DerivedAxis) and axis._namesake.is_flattened:
        return DerivedAxis(_unset(axis._namesake), Total(), [FixedAxis(next(lengths), axis.name)])
    return FixedAxis(next(lengths), axis.name)


def _unset(axis: Axis) -> Axis:
    return with_lengths(axis, itertools.repeat(None))
