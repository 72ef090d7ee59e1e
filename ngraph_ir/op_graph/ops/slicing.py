"""Slices, and their transpose: writing into a slice."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeGuard, Unpack

import numpy as np

from ngraph_ir.op_graph.axes import (
    Axes,
    AxesLike,
    AxesPick,
    Axis,
    AxisPick,
    DerivedAxis,
    as_span,
)
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, OutOfRangeError
from ngraph_ir.op_graph.lengths import Span, Total
from ngraph_ir.op_graph.matching import aligned, pick_axes, pick_axis, require_within
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import operand_as, valued
from ngraph_ir.op_graph.ops.views import Broadcast, along, relabelled
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

Items: TypeAlias = tuple[int | Span, ...]
WHOLE = Span()


@dataclass(frozen=True, eq=False)
class Slice(Primitive):
    """One integer or span for each axis. An integer drops its axis."""

    items: Items

    saved_as = SavedForm("slice", items=Items)

    def result_type(self, *args: Op) -> TensorType:
        return sliced_axes(args[0], args[0].axes, self.items), args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return _not_whole(op.args[0].axes, self.items)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return Slice((WHOLE, *self.items)), args

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0][_numpy_index(self.items)]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Update(self.items), filled(0, dy.dtype, args[0].axes), dy)


@dataclass(frozen=True, eq=False)
class Update(Primitive):
    """The first argument, with a slice replaced by the second, which is broadcast by name."""

    items: Items

    saved_as = SavedForm("update", items=Items)

    def result_type(self, *args: Op) -> TensorType:
        base, value = args
        require_within(value, sliced_axes(base, base.axes, self.items), "write a slice", args)
        return base.axes, base.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(), Argument(op.dtype)]

    def acts_along(self, op: Op) -> Axes:
        return _not_whole(op.args[0].axes, self.items)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return Update((WHOLE, *self.items)), [along(axis, args[0]), args[1]]

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.array(values[0])
        window = sliced_axes(op, op.axes, self.items)
        result[_numpy_index(self.items)] = aligned(values[1], op.args[1].axes, window)
        return result

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(self, dy, filled(0, dy.dtype)) if position == 0 else Op(Slice(self.items), dy)


def sliced_axes(x: Op, axes: Axes, items: Items) -> Axes:
    kept = []
    for axis, item in zip(axes, items, strict=True):
        if isinstance(item, Span):
            kept.append(axis if item == WHOLE else DerivedAxis(axis, item, [axis]))
        elif axis._is_below(max(-item, item + 1)):
            raise OutOfRangeError.at_source(f"index {item} is out of range for axis {axis}", [x])
    return Axes._distinct(kept)


def _not_whole(axes: Axes, items: Items) -> Axes:
    return Axes._distinct(axis for axis, item in zip(axes, items, strict=True) if item != WHOLE)


def _numpy_index(items: Items) -> tuple[Any, ...]:
    return (*(item.as_slice() if isinstance(item, Span) else item for item in items), ...)


def as_items(x: Op, slices: Sequence[Any]) -> Items:
    if len(slices) != len(x.axes):
        raise AxisError.at_source(
            f"cannot slice {len(x.axes)} axes with {len(slices)} indices",
            [x],
            "give one integer or slice for each axis",
        )
    for item in slices:
        is_integer = hasattr(item, "__index__") and not getattr(item, "ndim", 0)
        if isinstance(item, bool) or not (isinstance(item, slice) or is_integer):
            raise TypeError(
                f"an index is an integer or a slice, not {item!r}; "
                "ng.take takes computed indices, and ng.compress a mask"
            )
    return tuple(as_span(i) if isinstance(i, slice) else operator.index(i) for i in slices)


def items_along(axes: Axes, chosen: Axes, item: int | Span) -> Items:
    return tuple(item if axis in chosen else WHOLE for axis in axes)


def padded_axes(axes: Axes, widths: Sequence[tuple[int, int]]) -> Axes:
    return Axes(
        DerivedAxis(axis, Total(sum(width)), [axis]) if any(width) else axis
        for axis, width in zip(axes, widths, strict=True)
    )


def bordered(x: Op, widths: Sequence[tuple[int, int]], value: Operand) -> Op:
    """`x` with so many positions of `value` before and after each axis."""
    inside = tuple(Span(before or None, -after or None) for before, after in widths)
    border = Op(Broadcast(padded_axes(x.axes, widths)), operand_as(value, x.dtype))
    return Op(Update(inside), border, x)


def _is_computed(item: Any) -> TypeGuard[slice]:
    return isinstance(item, slice) and any(
        isinstance(part, Op) for part in (item.start, item.stop, item.step)
    )


@constructor
def tensor_slice(
    x: Op, slices: Sequence[int | slice], axes: AxesLike | None = None, **_: Unpack[Tags]
) -> Op:
    """One integer or slice for each axis, as in NumPy. `axes` relabels the result.

    The bounds and the step of a slice may be integer scalar ops.
    """
    x = valued(x)
    listed = list(slices) if isinstance(slices, Iterable) else [slices]
    computed = {at: item for at, item in enumerate(listed) if _is_computed(item)}
    items = as_items(x, [slice(None) if at in computed else item for at, item in enumerate(listed)])
    for at, item in computed.items():
        x = x._computed_slice(x.axes[at], item)
    return relabelled(Op(Slice(items), x), axes)


@constructor
def slice_along_axis(x: Op, axis: AxisPick, idx: int | slice, **_: Unpack[Tags]) -> Op:
    """An integer or a slice along one named axis."""
    x = valued(x)
    chosen = pick_axis(x, axis, "slice along")
    return tensor_slice(x, [idx if own is chosen else slice(None) for own in x.axes])


@constructor
def flip(x: Op, axis: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` reversed along one or several axes."""
    x = valued(x)
    items = items_along(x.axes, pick_axes(x, axis, "flip"), Span(step=-1))
    return relabelled(Op(Slice(items), x), x.axes)
