"""Sorting along a named axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT64, Array, widened
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.counting import counted_axis, first_positions, integer_scalar
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.ops.logic import LESS_EQUAL
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.ops.positions import as_positions
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.views import relabelled
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class ArgSort(Primitive):
    """The positions that sort `axis`. NaN is the largest value, and ties keep their order."""

    axis: Axis
    descending: bool

    saved_as = SavedForm("argsort", axis=Axis, descending=bool)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes, INT64

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=Axes(self.axis))]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def reference(self, op: Op, *values: Array) -> Array:
        position, keys = op.axes.index(self.axis), values[0].astype(widened(values[0].dtype))
        if not self.descending:
            return np.argsort(keys, position, kind="stable")
        backwards = np.argsort(np.flip(keys, position), position, kind="stable")
        return keys.shape[position] - 1 - np.flip(backwards, position)


def _order(x: Op, axis: AxisPick, descending: bool) -> tuple[Axis, Op]:
    along = pick_axis(valued(x), axis, "sort along")
    return along, Op(ArgSort(along, bool(descending)), x)


@constructor
def argsort(x: Op, axis: AxisPick, descending: bool = False, **_: Unpack[Tags]) -> Op:
    """The int32 positions that sort `x` along `axis`. It is stable, and NaN is the largest."""
    along, order = _order(x, axis, descending)
    return as_positions(order, Axes(along))


@constructor
def sort(x: Op, axis: AxisPick, descending: bool = False, **_: Unpack[Tags]) -> Op:
    """`x` sorted along `axis`. NaN is the largest."""
    along, order = _order(x, axis, descending)
    return Op(Gather(along), x, order)


@intercepted
def top_k(x: Op, axis: AxisPick, k: int | Op, **tags: Unpack[Tags]) -> tuple[Op, Op]:
    """The `k` largest elements along `axis`, largest first, and their int32 positions.

    `k` may be an integer scalar op.
    """
    values = _top_k(x, axis, k, **tags)
    with values._origin():
        return values, as_positions(values.args[1], Axes(pick_axis(x, axis, "sort along")))


@constructor
def _top_k(x: Op, axis: AxisPick, k: int | Op, **_: Unpack[Tags]) -> Op:
    along, order = _order(x, axis, descending=True)
    if isinstance(k, Op):
        k = integer_scalar(k, "k")
        k = required(k, LESS_EQUAL(k, Op(Size(Axes(along)))), "k exceeds the length of the axis")
        return Op(Gather(along), x, first_positions(order, along, counted_axis(k, along.name)))
    k = operator.index(k)
    if k < 0 or along._is_below(k):
        raise AxisError.at_source(f"cannot take the top {k} along {along}", [x])
    # The fixed length is checked against the slice's once the axis is bound.
    axes = [DerivedAxis(own, Total(k), ()) if own is along else own for own in x.axes]
    return Op(Gather(along), x, relabelled(slice_along_axis(order, along, slice(k)), axes))
