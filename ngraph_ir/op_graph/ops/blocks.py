"""Tensors that are stored shorter than they are read: 4-bit numbers, and a value to a block."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import UINT8, Array
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.matching import aligned, pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.op_graph.ops.windows import replacing, spare_axis
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import ceil_div


@dataclass(frozen=True, eq=False)
class PerBlock(Primitive):
    """Each element repeated `size` times, to fill `axis`. The last block may be shorter.

    The argument's axis of that name has one position for each block.
    """

    axis: Axis
    size: int

    saved_as = SavedForm("per_block", axis=Axis, size=int)

    def result_type(self, *args: Op) -> TensorType:
        return _lengthened(args[0], self.axis, self.size), args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def reference(self, op: Op, *values: Array) -> Array:
        blocks = np.arange(self.axis._extent) // self.size
        return values[0].take(blocks, op.axes.index(self.axis))

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        (x,) = args
        points = spare_axis("point", dy.axes, self.axis._length)
        terms = Op(Relabel(Axes(points if a == self.axis else a for a in dy.axes)), dy)
        sums = Scatter(x.axes[x.axes.index(self.axis)], adds=True)
        return Op(sums, filled(0, dy.dtype, x.axes), Op(Iota(points)) // self.size, terms)


@dataclass(frozen=True, eq=False)
class Nibbles(Primitive):
    """The two 4-bit numbers of each byte, the low one first, to fill `axis`."""

    axis: Axis

    saved_as = SavedForm("nibbles", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        return _lengthened(args[0], self.axis, 2), UINT8

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(UINT8)]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def reference(self, op: Op, *values: Array) -> Array:
        places = np.arange(self.axis._extent)
        shifts = aligned((places % 2 * 4).astype(UINT8), Axes(self.axis), op.axes)
        return (values[0].take(places // 2, op.axes.index(self.axis)) >> shifts) & 15


def _lengthened(x: Op, axis: Axis, size: int) -> Axes:
    short = pick_axis(x, axis.name, "unpack along")
    if size < 1 or not axis._is_set or short._differs(ceil_div(axis._length, size)):
        raise IncompatibleAxesError.at_source(
            f"{short} does not have one position for each {size} of {axis}", [x]
        )
    return replacing(x.axes, [axis])
