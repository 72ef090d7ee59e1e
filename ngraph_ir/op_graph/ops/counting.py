"""Axes whose lengths are computed, and slices with computed bounds."""

from __future__ import annotations

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, CountedAxis
from ngraph_ir.op_graph.dtypes import INT64, UINT64
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import maximum, minimum
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled, scalar_value
from ngraph_ir.op_graph.ops.logic import LESS, NOT_EQUAL, select
from ngraph_ir.op_graph.ops.operands import converted, valued
from ngraph_ir.op_graph.ops.views import relabelled
from ngraph_ir.op_graph.ops.windows import spare_axis
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.primitive import IDENTITY

_INT64_MAX = 2**63 - 1


def as_integers(x: Op, role: str) -> Op:
    """As int64. An unsigned number that this cannot hold becomes the greatest that it can."""
    if dtypes.is_float(valued(x).dtype) or x.dtype == dtypes.BOOL:
        raise GraphError.at_source(
            f"{role} must be an integer, not {x.dtype}", [x], "convert it with ng.cast"
        )
    return converted(minimum(x, filled(_INT64_MAX, UINT64)) if x.dtype == UINT64 else x, INT64)


def integer_scalar(x: Op | int, role: str) -> Op:
    if not isinstance(x, Op):
        return filled(max(min(x, _INT64_MAX), -_INT64_MAX), INT64)
    if valued(x).axes:
        raise GraphError.at_source(
            f"{role} must be a scalar, but has the axes {x.axes}",
            [x],
            "reduce it, or pick an element",
        )
    return as_integers(x, role)


def counted_axis(count: Op, name: str | None = None) -> Axis:
    """An axis as long as the value of `count`."""
    if count.is_constant and not count.axes and count.dtype.kind in "iu":
        return Axis(scalar_value(count), name)
    origin = current_origin()
    with Origin(origin.line, origin.metadata):
        # An op of its own reads a variable once, at this point.
        return CountedAxis(Op(IDENTITY, integer_scalar(count, "a length")), name)


def picked(x: Op, axis: Axis, positions: Op) -> Op:
    """`x` at valid `positions`, whose one axis replaces `axis` and may have its name."""
    (found,) = positions.axes
    spare = spare_axis("picked", x.axes)
    taken = Op(Gather(axis), x, relabelled(converted(positions, INT64), [spare]))
    return relabelled(taken, [found if own == spare else own for own in taken.axes])


def first_positions(x: Op, axis: Axis, count: Axis) -> Op:
    """A view of as many as `count` has, which must not be more than `axis` has."""
    return picked(x, axis, Op(Iota(count)))


def computed_slice(x: Op, axis: Axis, item: slice) -> Op:
    """A Python slice of one axis, of which any part may be an op."""
    length = Op(Size(Axes(axis)))
    step = integer_scalar(1 if item.step is None else item.step, "the step of a slice")
    if scalar_value(step) == 0:
        raise GraphError.at_source("a slice's step cannot be zero")
    if scalar_value(step) is None:
        step = required(step, NOT_EQUAL(step, 0), "a slice's step cannot be zero")
    is_backwards = LESS(step, 0)
    low = -converted(is_backwards, INT64)
    high = length + low

    def place(bound: Op | int | None, default: Op) -> Op:
        if bound is None:
            return default
        given = integer_scalar(bound, "the bound of a slice")
        return minimum(maximum(select(LESS(given, 0), given + length, given), low), high)

    start = place(item.start, select(is_backwards, high, low))
    stop = place(item.stop, select(is_backwards, low, high))
    reach, stride = (
        select(is_backwards, start - stop, stop - start),
        abs(maximum(step, -_INT64_MAX)),
    )
    found = counted_axis(maximum((reach - 1) // maximum(stride, 1) + 1, 0), axis.name)
    if item.start is None and scalar_value(step) == 1:
        return first_positions(x, axis, found)
    return picked(x, axis, start + step * Op(Iota(found)))
