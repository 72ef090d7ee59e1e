"""Running sums and products along an axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.matching import aligned, pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.operands import (
    arithmetic_dtype,
    converted,
    unified,
    valued,
    working_dtype,
)
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import bordered, flip, slice_along_axis
from ngraph_ir.op_graph.ops.views import along, broadcast_to, relabelled
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Recurrence(Primitive):
    """Of (terms, factors): h[t] = terms[t] + factors[t] * h[t - 1] along `axis`, from h = 0.

    Its derivative is another recurrence, so sums and products built on it have every order.
    """

    axis: Axis

    saved_as = SavedForm("recurrence", axis=Axis)

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=op.args[-1].axes | Axes(self.axis)), Argument(op.dtype)]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return self, [along(axis, args[0]), args[1]]

    def reference(self, op: Op, *values: Array) -> Array:
        position, wide = op.axes.index(self.axis), running_dtype(op.dtype)
        factors = np.broadcast_to(aligned(values[1], op.args[1].axes, op.axes), values[0].shape)
        if (values[1] == 1).all():
            return np.cumsum(values[0].astype(wide), position, wide).astype(op.dtype)
        result = values[0].astype(wide)
        steps, factors = np.moveaxis(result, position, 0), np.moveaxis(factors, position, 0)
        for t in range(1, len(steps)):
            steps[t] += factors[t].astype(wide) * steps[t - 1]
        return result.astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        axis, factors = self.axis, converted(args[1], dy.dtype)
        if axis in factors.axes:
            factors = _delayed(flip(factors, axis), axis)
        by_term = flip(Op(self, flip(dy, axis), factors), axis)
        return by_term if position == 0 else by_term * _delayed(op, axis)


def running_dtype(dtype: DType) -> DType:
    """A running value is never split into short sums, so floats are carried in float64."""
    return dtypes.FLOAT64 if dtypes.is_float(dtype) else dtype


def _delayed(x: Op, axis: Axis) -> Op:
    """x[t - 1], and 0 at the start."""
    padded = bordered(x, [(int(own == axis), 0) for own in x.axes], 0)
    return relabelled(slice_along_axis(padded, axis, slice(-1)), x.axes)


def product_of_others(x: Op, over: Axes) -> Op:
    """For each element, the product of the rest along `over`; without division, so exact at 0."""
    line = Axis()
    flat = Op(Merge(over, line), x)
    axis = flat.axes[flat.axes.index(line)]
    seed = broadcast_to(converted(EQUAL(Op(Iota(axis)), 0), x.dtype), flat.axes)

    def of_earlier(factors: Op) -> Op:
        return Op(Recurrence(axis), seed, _delayed(factors, axis))

    return Op(Split(axis, over), of_earlier(flat) * flip(of_earlier(flip(flat, axis)), axis))


@constructor
def cumsum(x: Op, axis: AxisPick, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """The running sum along `axis`, each element included."""
    x = valued(x)
    working, result = working_dtype(dtypes.sum_dtype(arithmetic_dtype([x], dtype)), dtype)
    along = pick_axis(x, axis, "sum along")
    (terms,) = unified([x], working)
    return converted(Op(Recurrence(along), terms, filled(1, terms.dtype)), result)


@constructor
def cumprod(x: Op, axis: AxisPick, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """The running product along `axis`, each element included. Gradients are exact at zeros."""
    x = valued(x)
    working, result = working_dtype(dtypes.sum_dtype(arithmetic_dtype([x], dtype)), dtype)
    along = pick_axis(x, axis, "multiply along")
    (factors,) = unified([x], working)
    # To add -0.0 changes nothing, not even the sign of a zero.
    is_first, nothing = EQUAL(Op(Iota(along)), 0), filled(-0.0, factors.dtype)
    start, later = select(is_first, factors, nothing), select(is_first, nothing, factors)
    return converted(Op(Recurrence(along), start, later), result)
