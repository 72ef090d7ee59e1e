"""Broadcasting by position, where only a run can tell whether a length is 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array, widened
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import Length, are_equal


@dataclass(frozen=True)
class Joint:
    """The length that two have when they are broadcast together."""

    saved_as = SavedForm("joint")

    def __call__(self, *lengths: Length) -> Length:
        a, b = lengths
        return a if are_equal(a, b) or not are_equal(a, 1) else b


def may_differ(a: Axis, b: Axis) -> bool:
    """Whether the data decides one of two lengths, and they are not plainly the same."""
    return bool(a._counts or b._counts) and a._length != b._length


@dataclass(frozen=True, eq=False)
class Stretch(Primitive):
    """The argument on exactly `axes`, which have the names of its own. A length of 1 stretches."""

    axes: Axes

    saved_as = SavedForm("stretch", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        _stretched(args[0].axes, self.axes, args)
        return self.axes, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def reference(self, op: Op, *values: Array) -> Array:
        return np.broadcast_to(values[0], op.axes._extents)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Unstretch(args[0].axes), dy)

    def expand(self, *args: Op) -> Op | None:
        stretched = _stretched(args[0].axes, self.axes, args)
        first = Op(Slice(tuple(0 if axis in stretched else WHOLE for axis in self.axes)), *args)
        return Op(Broadcast(self.axes), first)


@dataclass(frozen=True, eq=False)
class Unstretch(Primitive):
    """The transpose of `Stretch`: the sum along each axis that is 1 long among `axes`."""

    axes: Axes

    saved_as = SavedForm("unstretch", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        _stretched(self.axes, args[0].axes, args)
        return self.axes, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def reference(self, op: Op, *values: Array) -> Array:
        over = _stretched(self.axes, op.args[0].axes, op.args)
        places = tuple(map(self.axes.index, over))
        return values[0].sum(places, widened(op.dtype), keepdims=True).astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(Stretch(args[0].axes), dy)

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        summed = total(converted(x, widened(x.dtype)), _stretched(self.axes, x.axes, args))
        return Op(Broadcast(self.axes), converted(summed, x.dtype))


def _stretched(short: Axes, long: Axes, operands: Sequence[Op]) -> Axes:
    """Those of `long` that are known to differ from `short`, where they must be 1 long."""
    differing = [(a, b) for a, b in zip(short, long, strict=False) if a._differs(b)]
    if short != long or any(a._differs(1) for a, _ in differing):
        raise IncompatibleAxesError.at_source(
            f"cannot broadcast the shape {short.lengths} to {long.lengths}", operands
        )
    return Axes(b for _, b in differing)


def on_lengths_of(x: Op, axes: Axes) -> Op:
    """`x`, which has these axes by name, with their lengths in place of other counted ones."""
    return Op(Stretch(axes), x) if any(map(may_differ, x.axes, axes)) else x
