"""Ops that repeat, reorder or relabel axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ngraph_ir.op_graph.axes import (
    NO_AXES,
    Axes,
    AxesLike,
    AxesPick,
    Axis,
    AxisPick,
    make_axes,
    renamed_axis,
)
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, IncompatibleAxesError
from ngraph_ir.op_graph.matching import aligned, meet, pick_axes, pick_axis, require_within
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import one_axis
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Broadcast(Primitive):
    """The argument repeated along the axes that it lacks, in the order of `axes`."""

    axes: Axes

    saved_as = SavedForm("broadcast", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        wanted = require_within(x, self.axes, "broadcast", args)
        own = [x.axes[x.axes.index(axis)] if axis in x.axes else axis for axis in wanted]
        known = [a if a._is_set else b for a, b in zip(wanted, own, strict=True)]
        return Axes._distinct(known), x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return Broadcast(axis + op.axes), args

    def reference(self, op: Op, *values: Array) -> Array:
        return np.broadcast_to(aligned(values[0], op.args[0].axes, op.axes), op.axes._extents)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return dy


@dataclass(frozen=True, eq=False)
class Relabel(Primitive):
    """The same elements under other axes, by position."""

    axes: Axes

    saved_as = SavedForm("relabel", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        _require_rank(x, self.axes)
        axes = []
        for old, new in zip(x.axes, self.axes, strict=True):
            if old._differs(new):
                raise IncompatibleAxesError.at_source(
                    f"cannot relabel {x.axes} as {self.axes}: {old} and {new} differ in length",
                    args,
                    "axes are relabelled by position; to reorder them use ng.axes_with_order",
                )
            is_given = new is old or new._is_set or new._counts
            axes.append(new if is_given else renamed_axis(old, new))
        return Axes._distinct(axes), x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        before = op.args[0].axes
        kept = [old for old, new in zip(before, op.axes, strict=True) if old == new]
        return (before | op.axes) - kept

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return Relabel(axis + op.axes), args

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Relabel(args[0].axes), dy)


def _require_rank(x: Op, axes: Axes) -> None:
    if len(x.axes) != len(axes):
        raise IncompatibleAxesError.at_source(
            f"cannot relabel {len(x.axes)} axes as the {len(axes)} axes {axes}",
            [x],
            "give one axis for each of the operand's",
        )


def broadcast_to(x: Op, axes: Axes) -> Op:
    """`x` with exactly `axes`, whose lengths are trusted if the names already match."""
    return x if x.axes is axes or x.axes == axes else Op(Broadcast(axes), x)


def along(axis: Axis, x: Op) -> Op:
    """`x` with `axis` first, repeated if it lacks it."""
    return broadcast_to(x, axis + (x.axes - axis))


def spelt_out(axes: AxesPick, axis_named: Callable[[str], Axis]) -> Axes:
    """An `axes` argument in which plain names may stand for axes, in nested groups too."""
    if isinstance(axes, str):
        return Axes(axis_named(axes))
    if isinstance(axes, Axes | Mapping) or not isinstance(axes, Iterable):
        return make_axes(axes)
    groups = [(item, spelt_out(item, axis_named)) for item in axes]
    return Axes(group[0] if isinstance(item, str | Axis) else group for item, group in groups)


def _new_axis(name: str) -> Axis:
    return Axis(name=name)


def relabelled(x: Op, axes: AxesPick | None) -> Op:
    return x if axes is None else Op(Relabel(spelt_out(axes, _new_axis)), x)


def with_names(x: Op, namesakes: Sequence[AxisPick]) -> Op:
    pairs = zip(x.axes, namesakes, strict=True)
    return relabelled(x, [old if new is old else renamed_axis(old, new) for old, new in pairs])


@constructor
def broadcast(x: Operand, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` repeated over `axes`, a superset of its own in any order."""
    op = valued(x)
    target = spelt_out(axes, lambda name: pick_axis(op, name, "find the length of"))
    return Op(Broadcast(target), op)


@constructor
def axes_with_order(x: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` with its axes in another order."""
    x = valued(x)
    order = pick_axes(x, axes, "order the axes by")
    if missing := x.axes - order:
        raise IncompatibleAxesError.at_source(
            f"cannot order the axes as {order}: that leaves out {missing}", [x], "list every axis"
        )
    return Op(Broadcast(order), x)


@constructor
def expand_dims(x: Operand, axis: AxesLike, dim: int, **_: Unpack[Tags]) -> Op:
    """`x` repeated along a new axis at position `dim`."""
    op = valued(x)
    return Op(Broadcast(inserted(op, one_axis(axis, "expand_dims"), dim)), op)


def inserted(x: Op, axis: Axis, position: int) -> Axes:
    """The axes of `x` with a new one; -1 puts it last."""
    rank = len(x.axes)
    if axis in x.axes:
        raise AxisError.at_source(
            f"cannot add axis {axis.name!r}: the operand already has it", [x], "use a new name"
        )
    if not -rank - 1 <= position <= rank:
        raise AxisError.at_source(f"cannot put a new axis at position {position} of {rank}", [x])
    position %= rank + 1
    return x.axes[:position] + axis + x.axes[position:]


@constructor
def cast_axes(x: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` under other axes of the same lengths, by position."""
    return relabelled(valued(x), axes)


@constructor
def cast_role(x: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` with the names of `axes`, by position; it keeps its lengths."""
    x, names = valued(x), spelt_out(axes, _new_axis)
    _require_rank(x, names)
    return with_names(x, names)


def _renamings(x: Op, names: Mapping[AxisPick, AxisPick]) -> list[tuple[Axis, AxisPick]]:
    is_mapping = isinstance(names, Mapping)
    if not (is_mapping and all(isinstance(new, str | Axis) for new in names.values())):
        raise TypeError(f"axes are renamed by {{old: new}}, with names or axes, not {names!r}")
    return [(pick_axis(x, old, "rename"), new) for old, new in names.items()]


@constructor
def rename(x: Op, names: Mapping[AxisPick, AxisPick], **_: Unpack[Tags]) -> Op:
    """`x` with some axes renamed, as `{old: new}`. A new Axis must have the old one's length."""
    x = valued(x)
    axes = list(x.axes)
    for old, new in _renamings(x, names):
        if isinstance(new, Axis):
            meet(old, new, f"rename {old.name!r} to {new.name!r}", [x])
        axes[x.axes.index(old)] = new if isinstance(new, Axis) else renamed_axis(old, new)
    return relabelled(x, axes)


@constructor
def map_roles(x: Op, axes_map: Mapping[AxisPick, AxisPick], **_: Unpack[Tags]) -> Op:
    """`x` with some axes renamed, as `{old: new}`. Only the names are taken from an Axis."""
    x = valued(x)
    namesakes: list[AxisPick] = list(x.axes)
    for old, new in _renamings(x, axes_map):
        namesakes[x.axes.index(old)] = new
    return with_names(x, namesakes)
