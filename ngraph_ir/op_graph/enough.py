"""Counts that only save work: the results would be the same on the whole axis."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis, CountedAxis
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import minimum
from ngraph_ir.op_graph.ops.counting import first_positions, integer_scalar
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Enough(Primitive):
    """A count of positions of `axis`, in whose place all of them would give the same results."""

    axis: Axis

    saved_as = SavedForm("enough", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes, INT64

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(INT64)]

    def reference(self, op: Op, *values: Array) -> Array:
        return np.minimum(values[0], self.axis._extent)

    def expand(self, *args: Op) -> Op | None:
        return minimum(args[0], Op(Size(Axes(self.axis))))


def enough_of(axis: Axis, count: Op) -> Axis:
    """The first `count` positions of `axis`, or all of them where counting would cost more."""
    return CountedAxis(Op(Enough(axis), integer_scalar(count, "a length")), axis.name)


def cut_to(x: Op, used: Axis) -> Op:
    """`x` on the first positions of the axis that `used` is enough of, or is."""
    axis = x.axes[x.axes.index(used)]
    return first_positions(x, axis, used) if used._counts else x
