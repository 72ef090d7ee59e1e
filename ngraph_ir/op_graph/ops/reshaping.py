"""Ops that merge several axes into one, or split one into several, in row-major order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from ngraph_ir.op_graph.axes import (
    Axes,
    AxesLike,
    AxesPick,
    Axis,
    AxisPick,
    DerivedAxis,
    FlattenedAxis,
    make_axes,
)
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Product, Quotient
from ngraph_ir.op_graph.matching import aligned, pick_axes, pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import one_axis
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.views import Broadcast, spelt_out
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic.formulas import atoms_under


@dataclass(frozen=True, eq=False)
class Merge(Primitive):
    """`parts` become `into`, which stands where the foremost of them stood."""

    parts: Axes
    into: Axis

    saved_as = SavedForm("merge", parts=Axes, into=Axis)

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        parts = pick_axes(x, self.parts, "merge")
        _require_product(x, parts, self.into)
        into = self.into
        if not into._is_set:
            own = isinstance(into, FlattenedAxis) and into.axes == parts
            into = FlattenedAxis(parts) if own else DerivedAxis(into, Product(), parts)
        return self._around(x, Axes(into)), x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return self.parts | self.into

    def _around(self, x: Op, middle: Axes) -> Axes:
        first = min((x.axes.index(part) for part in self.parts), default=0)
        return x.axes[:first] + middle + (x.axes[first:] - self.parts)

    def reference(self, op: Op, *values: Array) -> Array:
        (x,) = op.args
        return aligned(values[0], x.axes, self._around(x, self.parts)).reshape(op.axes._extents)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Split(self.into, pick_axes(args[0], self.parts, "merge")), dy)


@dataclass(frozen=True, eq=False)
class Split(Primitive):
    """`axis` becomes `parts`, in its place. The length of one part may be left to follow."""

    axis: Axis
    parts: Axes

    saved_as = SavedForm("split", axis=Axis, parts=Axes)

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        axis, parts = pick_axis(x, self.axis, "split"), self.parts
        unset = [part for part in parts if not (part._is_set or part._counts)]
        # A quotient would lose the length beside a part of 0, so it is the last resort.
        is_left = len(unset) == 1 and axis._length != parts._size
        if is_left and (axis._counts or parts._counts):
            # No formula equals a count, so the comparison has shown nothing.
            is_left = not _has_own_length(unset[0], axis)
        if is_left and not isinstance(unset[0], FlattenedAxis):
            rest = DerivedAxis(unset[0], Quotient(), [axis, *(parts - unset)])
            is_known = axis._is_set or not axis.is_flattened
            parts = Axes(rest if is_known and part is unset[0] else part for part in parts)
        _require_product(x, parts, axis)
        position = x.axes.index(axis)
        return x.axes[:position] + parts + x.axes[position + 1 :], x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return self.parts | self.axis

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0].reshape(op.axes._extents)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Merge(self.parts, pick_axis(args[0], self.axis, "split")), dy)


def _has_own_length(part: Axis, whole: Axis) -> bool:
    """Whether `part` follows from other axes, or `whole` follows from it."""
    is_source = any(atom.owner is part for atom in atoms_under([whole._length]))
    return is_source or isinstance(part, DerivedAxis)


def _require_product(x: Op, parts: Axes, whole: Axis) -> None:
    if parts._are_set and whole._differs(parts._size):
        raise IncompatibleAxesError.at_source(
            f"the axes {parts} span {parts.size} positions, but {whole} does not",
            [x],
            "the whole must be as long as the product of its parts",
        )


def _components(axes: Axes) -> list[Axis]:
    """The plain axes within `axes`."""
    found: list[Axis] = []
    for axis in axes:
        found += _components(axis.axes) if isinstance(axis, FlattenedAxis) else [axis]
    return found


def _split_flattened(x: Op, axes: Axes, keep: Axes) -> Op:
    """Split each flattened axis down to its plain components, apart from those in `keep`."""
    for axis in axes - keep:
        if isinstance(axis, FlattenedAxis):
            x = _split_flattened(Op(Split(axis, axis.axes), x), axis.axes, keep)
    return x


def _merge_flattened(x: Op, axes: Axes) -> Op:
    for axis in axes - x.axes:
        if isinstance(axis, FlattenedAxis):
            x = Op(Merge(axis.axes, axis), _merge_flattened(x, axis.axes))
    return x


def _regrouped(x: Op, groups: AxesPick) -> Op:
    """By name if `groups` groups the components of `x` in another way, or else row-major."""
    known = Axes(list(dict.fromkeys([*x.axes, *_components(x.axes)])))
    axes = spelt_out(groups, lambda name: known[known.index(name)])
    if set(_components(x.axes)) == set(_components(axes)):
        merged = _merge_flattened(_split_flattened(x, x.axes, axes), axes)
        return Op(Broadcast(axes), merged)
    whole = Axis()
    return Op(Split(whole, axes), Op(Merge(x.axes, whole), x))


@constructor
def flatten(x: Op, axes: AxesPick | None = None, **_: Unpack[Tags]) -> Op:
    """`x` with its axes grouped as in `axes`; by default into one FlattenedAxis."""
    x = valued(x)
    return Op(Merge(x.axes, x.axes.flatten()), x) if axes is None else _regrouped(x, axes)


@constructor
def flatten_at(x: Op, idx: int, **_: Unpack[Tags]) -> Op:
    """Two axes, the groups `[:idx]` and `[idx:]`. A group of one stays the plain axis."""
    x = valued(x)
    if not -len(x.axes) <= idx <= len(x.axes):
        raise AxisError.at_source(f"cannot flatten at position {idx} of {len(x.axes)} axes", [x])
    groups = [x.axes[:idx], x.axes[idx:]]
    axes = Axes(group[0] if len(group) == 1 else group.flatten() for group in groups)
    return Op(Broadcast(axes), _merge_flattened(x, axes))


@constructor
def unflatten(x: Op, axes: AxesPick | None = None, **_: Unpack[Tags]) -> Op:
    """Undo one level of flattening, or regroup `x` as `axes`."""
    x = valued(x)
    if axes is not None:
        return _regrouped(x, axes)
    for axis in x.axes:
        # A flipped or relabelled axis is no FlattenedAxis, but is still named after one.
        namesake = axis._namesake if isinstance(axis, DerivedAxis) else axis
        if isinstance(namesake, FlattenedAxis):
            x = Op(Split(axis, namesake.axes), x)
    return x


@constructor
def split_axis(x: Op, axis: AxisPick, axes: AxesLike, **_: Unpack[Tags]) -> Op:
    """Split `axis` into `axes`, the last varying fastest. One length may be left unset."""
    x = valued(x)
    return Op(Split(pick_axis(x, axis, "split"), make_axes(axes)), x)


@constructor
def merge_axes(x: Op, axes: AxesPick, axis: AxesLike | str, **_: Unpack[Tags]) -> Op:
    """Merge `axes`, the last varying fastest, into `axis` (an Axis or a name)."""
    x = valued(x)
    into = Axis(name=axis) if isinstance(axis, str) else one_axis(axis, "merge_axes")
    return Op(Merge(pick_axes(x, axes, "merge"), into), x)
