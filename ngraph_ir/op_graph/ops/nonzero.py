"""Selecting by a mask: the positions that are not zero, and the elements that stand there."""

from __future__ import annotations

from typing import Unpack

from ngraph_ir.op_graph.axes import Axes, AxesPick, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import BOOL, INT64
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axes, pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.counting import counted_axis, picked
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import Iota, Size
from ngraph_ir.op_graph.ops.logic import AND, LESS, select
from ngraph_ir.op_graph.ops.operands import converted, operand_as, valued
from ngraph_ir.op_graph.ops.positions import as_positions, position_dtype
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to, relabelled
from ngraph_ir.op_graph.ops.windows import count, sized, spare_axis


@intercepted
def nonzero(
    x: Op, axis: AxisPick, length: int | Axis | None = None, fill: int = -1, **tags: Unpack[Tags]
) -> tuple[Op, Op]:
    """The int32 positions along `axis` at which `x` is not zero, in order, and their count.

    With `length`, an integer or an Axis that replaces `axis`, they are cut to it or padded with
    `fill`, and `x` may have other axes. The count is of all of them, also those that were cut.
    """
    positions = _nonzero(x, axis, length, fill, **tags)
    with positions._origin():
        along = pick_axis(x, axis, "search along")
        return positions, total(_flags(x, along), Axes(along))


def _flags(x: Op, along: Axis) -> Op:
    return converted(converted(x, BOOL), position_dtype(_counts(along)))


def _counts(along: Axis) -> Axes:
    return Axes(DerivedAxis(along, Total(1), [along]))


def listing_axis(x: Op, along: Axis, length: int | Axis | None) -> Axis | None:
    """The axis that positions in `x` are listed along, or None if their count decides it."""
    if length is None:
        if others := x.axes - along:
            raise AxisError.at_source(
                f"cannot list exactly the positions along {along.name!r}: their count may differ "
                f"along {others}",
                [x],
                "pass length= to pad each list, or merge the axes first with ng.merge_axes",
            )
        return None
    found = length if isinstance(length, Axis) else sized(along, count(length, "length", least=0))
    if found in x.axes - along:
        raise AxisError.at_source(
            f"cannot list the positions along {found.name!r}: the operand has that axis", [x]
        )
    return found


@constructor
def _nonzero(x: Op, axis: AxisPick, length: int | Axis | None, fill: int, **_: Unpack[Tags]) -> Op:
    along = pick_axis(valued(x), axis, "search along")
    return listed(x, along, listing_axis(x, along, length), fill)


def listed(x: Op, along: Axis, found: Axis | None = None, fill: int = 0) -> Op:
    flags = _flags(x, along)
    if found is None:
        found = counted_axis(total(flags, Axes(along)), along.name)
    # Zeros, and positions beyond the length, go to one more slot, which is then dropped.
    slots = DerivedAxis(spare_axis("slot", x.axes), Total(1), [found])
    rank, last = converted(cumsum(flags, along), INT64) - 1, Op(Size(Axes(found)))
    slot = select(AND(converted(flags, BOOL), LESS(rank, last)), rank, last)
    padding = operand_as(fill, flags.dtype)
    base = broadcast_to(padding, Axes(slots if own == along else own for own in x.axes))
    places = as_positions(Op(Iota(along)), _counts(along))
    written = Op(Scatter(slots, adds=False), base, slot, places)
    kept = slice_along_axis(written, slots, slice(-1))
    return relabelled(kept, [found if own == along else own for own in x.axes])


@constructor
def compress(x: Op, mask: Op, axis: AxesPick | None = None, **_: Unpack[Tags]) -> Op:
    """`x` where `mask` is not zero, along `axis`, which by default is the mask's; `x[mask]`.

    A mask with several axes picks elements in row-major order, along one axis in their place
    that has their names joined by "_".
    """
    x, mask = valued(x), valued(mask)
    over = pick_axes(x, mask.axes if axis is None else axis, "select along", [x, mask])
    if not over or mask.axes - over:
        raise AxisError.at_source(
            f"cannot select along {over} by a mask with the axes {mask.axes}",
            [x, mask],
            "a mask has the axes that it selects along; ng.where keeps the shape",
        )
    over = x.axes & over
    mask = Op(Broadcast(over), mask)
    if len(over) > 1:
        line = spare_axis("_".join(over.names), x.axes)
        x, mask = (Op(Merge(over, line), each) for each in (x, mask))
    return picked(x, pick_axis(x, mask.axes[0], "select along"), listed(mask, mask.axes[0]))
