"""The axes, dtype and device of a tensor, as one object that is compared by identity."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NoReturn

from ngraph_ir.functional.devices import Device
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis, FlattenedAxis
from ngraph_ir.op_graph.dtypes import DType, short_name
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.lengths import Total


class FixedAxis(Axis):
    """An axis of data that exists already, and that many tensors share."""

    def _rename(self, name: str) -> NoReturn:
        raise AxisError.at_source(
            f"cannot rename {self}, which is an axis of a tensor", hint="use ng.rename"
        )

    def _resize(self, length: int | None) -> None:
        if length != self.length:
            raise AxisError.at_source(f"cannot resize {self}, which is an axis of a tensor")


@dataclass(frozen=True, eq=False)
class ValueType:
    axes: Axes
    dtype: DType
    device: Device

    def __str__(self) -> str:
        return f"{short_name(self.dtype)}{self.axes} on {self.device.name}"


_in_use: weakref.WeakValueDictionary[Hashable, ValueType] = weakref.WeakValueDictionary()


def value_type(axes: Axes, dtype: DType, device: Device) -> ValueType:
    """The type with the names and lengths that `axes` have now."""
    key = dtype, device, *map(axis_key, axes)
    known = _in_use.get(key)
    if known is None:
        known = _in_use[key] = ValueType(Axes._distinct(map(_fixed, axes)), dtype, device)
    return known


def axis_key(axis: Axis) -> Hashable:
    """Unlike the axis itself, it tells lengths apart."""
    if isinstance(axis, FlattenedAxis):
        return tuple(map(axis_key, axis.axes))
    return axis._key, axis.length


def _fixed(axis: Axis) -> Axis:
    if isinstance(axis, FlattenedAxis):
        return FlattenedAxis(map(_fixed, axis.axes))
    if isinstance(axis, DerivedAxis) and axis._namesake.is_flattened:
        return DerivedAxis(_fixed(axis._namesake), Total(axis._extent), ())
    return FixedAxis(axis.length, axis.name)
