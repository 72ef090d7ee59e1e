"""Shifting elements along an axis, with those that leave one end coming in at the other."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.matching import aligned, pick_axes, require_within
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.counting import as_integers
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Iota, Size, scalar_value
from ngraph_ir.op_graph.ops.logic import select
from ngraph_ir.op_graph.ops.operands import operand_as, valued
from ngraph_ir.op_graph.ops.slicing import Slice, items_along
from ngraph_ir.op_graph.ops.views import along, broadcast_to, relabelled
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import greatest, positive_part


@dataclass(frozen=True, eq=False)
class Roll(Primitive):
    """Of (x, shifts): each line of x along `axis`, moved on by its shift."""

    axis: Axis

    saved_as = SavedForm("roll", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        x, shifts = args
        require_within(shifts, x.axes - self.axis, "roll by these shifts", args)
        return x.axes, x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=Axes(self.axis)), Argument(INT64)]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return self, [along(axis, args[0]), args[1]]

    def reference(self, op: Op, *values: Array) -> Array:
        position = op.axes.index(self.axis)
        length = values[0].shape[position]
        shifts = aligned(values[1], op.args[1].axes, op.axes) % max(length, 1)
        sources = aligned(np.arange(length), Axes(self.axis), op.axes) - shifts
        return np.take_along_axis(values[0], sources, position)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None if position else Op(self, dy, -args[1])

    def expand(self, *args: Op) -> Op | None:
        x, shifts = args
        axis, shift = x.axes[x.axes.index(self.axis)], scalar_value(shifts)
        if shift is not None:
            # Two straight copies.
            length = axis._length
            rest = abs(shift) % greatest(length, 1)
            cut = positive_part(length - rest if shift > 0 else rest)
            spans = Span(cut, None), Span(None, cut)
            pieces = [Op(Slice(items_along(x.axes, Axes(axis), span)), x) for span in spans]
            return relabelled(Op(Concat(axis), *pieces), x.axes)
        size = Op(Size(Axes(axis)))
        sources = Op(Iota(axis)) - shifts % size
        taken = Op(Gather(axis), x, select(sources < 0, sources + size, sources))
        return broadcast_to(taken, x.axes)


def _as_shift(shift: object) -> Op:
    if isinstance(shift, Op):
        return as_integers(shift, "a shift")
    if isinstance(shift, bool) or not hasattr(shift, "__index__"):
        raise TypeError(f"a shift is an integer, not {shift!r}; write ng.roll(x, shift, axis)")
    return operand_as(operator.index(shift), INT64)


@constructor
def roll(x: Op, shift: int | Op | Sequence[int | Op], axis: AxesPick, **_: Unpack[Tags]) -> Op:
    """`x` moved `shift` positions on along `axis`, wrapping round. A negative shift moves it back.

    Several axes take one shift, or one each. A shift may be an integer op, with other axes of `x`.
    """
    is_several = isinstance(shift, list | tuple)
    shifts = list(map(_as_shift, shift if isinstance(shift, list | tuple) else [shift]))
    axes = pick_axes(valued(x), axis, "roll along")
    if is_several and len(shifts) != len(axes):
        raise AxisError.at_source(
            f"cannot roll {axes} by {len(shifts)} shifts", [x], "give one, or one for each axis"
        )
    for place, each in enumerate(axes):
        x = Op(Roll(each), x, shifts[place if is_several else 0])
    return x
