"""The positions of the elements that are not zero."""

from __future__ import annotations

from typing import Unpack

from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import BOOL, INT64
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import Iota, Size
from ngraph_ir.op_graph.ops.logic import AND, LESS, select
from ngraph_ir.op_graph.ops.operands import converted, operand_as, valued
from ngraph_ir.op_graph.ops.positions import as_positions, position_dtype
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.views import broadcast_to, relabelled
from ngraph_ir.op_graph.ops.windows import count, sized, spare_axis


@intercepted
def nonzero(
    x: Op, axis: AxisPick, length: int | Axis | None = None, fill: int = -1, **tags: Unpack[Tags]
) -> tuple[Op, Op]:
    """The int32 positions along `axis` at which `x` is not zero, in order, and their count.

    They are cut, or padded with `fill`, to `length`: an integer, an Axis that replaces `axis`, or
    by default the length of `axis`. The count is of all of them, also those that were cut.
    """
    positions = _nonzero(x, axis, length, fill, **tags)
    with positions._origin():
        along = pick_axis(x, axis, "search along")
        return positions, total(_flags(x, along), Axes(along))


def _flags(x: Op, along: Axis) -> Op:
    return converted(converted(x, BOOL), position_dtype(_counts(along)))


def _counts(along: Axis) -> Axes:
    return Axes(DerivedAxis(along, Total(1), [along]))


@constructor
def _nonzero(x: Op, axis: AxisPick, length: int | Axis | None, fill: int, **_: Unpack[Tags]) -> Op:
    along = pick_axis(valued(x), axis, "search along")
    flags = _flags(x, along)
    found = along if length is None else length
    if not isinstance(found, Axis):
        found = sized(along, count(found, "length", least=0))
    if found in x.axes - along:
        raise AxisError.at_source(
            f"cannot list the positions along {found.name!r}: the operand has that axis", [x]
        )
    # Zeros, and positions beyond the length, go to one more slot, which is then dropped.
    slots = DerivedAxis(spare_axis("slot", x.axes), Total(1), [found])
    rank, last = converted(cumsum(flags, along), INT64) - 1, Op(Size(Axes(found)))
    slot = select(AND(converted(flags, BOOL), LESS(rank, last)), rank, last)
    padding = operand_as(fill, flags.dtype)
    base = broadcast_to(padding, Axes(slots if own is along else own for own in x.axes))
    places = as_positions(Op(Iota(along)), _counts(along))
    listed = Op(Scatter(slots, adds=True), base, slot, places - padding)
    kept = slice_along_axis(listed, slots, slice(-1))
    return relabelled(kept, [found if own is along else own for own in x.axes])
