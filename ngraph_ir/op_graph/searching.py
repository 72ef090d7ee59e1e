"""Binary search in a sorted axis."""

from __future__ import annotations

from typing import Literal, Unpack

from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.control.while_loop import while_loop
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Gather, taken_axes
from ngraph_ir.op_graph.ops.leaves import Size, filled
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, NOT, NOT_EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import common_dtype, comparable, unified, valued
from ngraph_ir.op_graph.ops.positions import as_positions


def _comes_before(element: Op, value: Op, side: str) -> Op:
    """NaN is the largest value, as in `sort`."""
    if not dtypes.is_float(value.dtype):
        return element < value if side == "left" else element <= value
    if side == "left":
        return AND(NOT(element >= value), EQUAL(element, element))
    return OR(element <= value, NOT_EQUAL(value, value))


@constructor
def searchsorted(
    x: Op,
    axis: AxisPick,
    values: Operand,
    side: Literal["left", "right"] = "left",
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The int32 positions at which `values` would go into `x`, which is sorted along `axis`.

    A value goes on that `side` of its equals, and NaN is the largest. As in `take`, the axes of
    `values` replace `axis`, and those that both have are matched.
    """
    if isinstance(axis, Op):
        raise TypeError('the axis comes before the values, as in ng.searchsorted(x, "T", values)')
    if side not in ("left", "right"):
        raise GraphError.at_source(f"the side is 'left' or 'right', not {side!r}")
    along = pick_axis(valued(x), axis, "search along")
    operands = comparable([x, values])
    sought = unified(operands, common_dtype(operands))[1]

    def halve(window: tuple[Op, Op]) -> tuple[Op, Op]:
        """Each answer lies from `first` to `first + width`. All share one width."""
        first, width = window
        middle = first + (width - 1) // 2
        is_past = _comes_before(Op(Gather(along), x, middle), sought, side)
        return select(is_past, middle + 1, first), width // 2

    axes = taken_axes(x, along, values if isinstance(values, Op) else sought)
    whole = filled(0, INT64, axes), Op(Size(Axes(along)))
    found, _width = while_loop(lambda window: window[1] > 0, halve, whole)
    return as_positions(stop_gradient(found), Axes(DerivedAxis(along, Total(1), [along])), dtype)
