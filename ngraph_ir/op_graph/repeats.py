"""Repeating elements by counts, and dropping those that are repeated."""

from __future__ import annotations

from typing import Any, Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.control.carries import named, tagging
from ngraph_ir.op_graph.control.scan import scan
from ngraph_ir.op_graph.counts import MAX_COUNT
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import maximum, minimum
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.counting import as_integers, counted_axis, picked
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Scatter
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER_EQUAL, NOT_EQUAL, OR
from ngraph_ir.op_graph.ops.nonzero import listed
from ngraph_ir.op_graph.ops.operands import converted, valued
from ngraph_ir.op_graph.ops.positions import as_positions
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.views import Broadcast, relabelled
from ngraph_ir.op_graph.ops.windows import count, spare_axis


@constructor
def repeat(x: Op, counts: Op | int, axis: AxisPick, **_: Unpack[Tags]) -> Op:
    """Each position of `x` along `axis` so many times in a row.

    `counts` is an integer, an integer scalar op, or one with that axis alone.
    """
    along = pick_axis(valued(x), axis, "repeat along")
    if isinstance(counts, Op) and counts.axes:
        return picked(x, along, _sources(as_integers(counts, "a count"), along, x))
    name = spare_axis("copy", x.axes).name
    times = (
        counted_axis(counts, name)
        if isinstance(counts, Op)
        else Axis(count(counts, "a count", 0), name)
    )
    after = x.axes.index(along) + 1
    spread = Op(Broadcast(x.axes[:after] + times + x.axes[after:]), x)
    namesake = along._namesake if isinstance(along, DerivedAxis) else along
    return Op(Merge(along + times, Axis(name=namesake.name)), spread)


def _sources(counts: Op, along: Axis, x: Op) -> Op:
    """The position that each element of the result comes from."""
    if counts.axes != along:
        raise AxisError.at_source(
            f"the counts to repeat by may only have the axis {along.name!r}", [x, counts]
        )
    counts = Op(Broadcast(Axes(along)), counts)
    counts = required(counts, GREATER_EQUAL(counts, 0), "a count to repeat by is negative")
    # So that their sum is past the limit, and does not wrap round.
    counts = minimum(counts, MAX_COUNT + 1)
    found = counted_axis(total(counts, Axes(along)), along.name)
    slots = DerivedAxis(spare_axis("slot", x.axes), Total(1), [found])
    zeros, one = filled(0, INT64, Axes(slots)), filled(1, INT64)
    ends = Op(Scatter(slots, adds=True), zeros, cumsum(counts, along), one)
    return relabelled(cumsum(slice_along_axis(ends, slots, slice(-1)), slots.name), [found])


@intercepted
def unique(
    x: Op,
    axis: AxisPick,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    sorted: bool = True,
    **tags: Unpack[Tags],
) -> Any:
    """The distinct slices of `x` along `axis`: in ascending order, or else as they first occur.

    As in NumPy, all NaNs are one value, and the flags add int32 results: each one's first position
    in `x`, each position's place among them, and how often each occurs.
    """
    with tagging(unique, tags):
        along = pick_axis(valued(x), axis, "search along")
        keys = stop_gradient(x)
        order, steps = _order(keys, along), Op(Iota(along))
        ordered = picked(keys, along, order)
        previous = picked(ordered, along, maximum(steps - 1, 0))
        is_new = OR(EQUAL(steps, 0), _differ(ordered, previous, x.axes - along))
        first = picked(order, along, listed(is_new, along))
        (found,) = first.axes
        groups = _placed(cumsum(converted(is_new, INT64), along) - 1, order)
        if not sorted:
            earliest = Op(ArgSort(found, False), first)
            groups = picked(_placed(Op(Iota(found)), earliest), found, groups)
            first = picked(first, found, earliest)
        slots = renamed_axis(found, spare_axis("slot", x.axes))
        zeros, one = filled(0, INT64, Axes(slots)), filled(1, INT64)
        counts = relabelled(Op(Scatter(slots, adds=True), zeros, groups, one), [found])
        reach = Axes(DerivedAxis(along, Total(1), [along]))
        extras = zip(
            (first, groups, counts), (return_index, return_inverse, return_counts), strict=True
        )
        results = [picked(x, along, first), *(as_positions(op, reach) for op, on in extras if on)]
    results = named(results, tags)
    return tuple(results) if results[1:] else results[0]


def _order(x: Op, along: Axis) -> Op:
    """The positions that sort the slices, by their first elements first. It is stable."""
    if not (others := x.axes - along):
        return Op(ArgSort(along, False), x)
    columns = spare_axis("column", x.axes)

    def by_column(order: Op, column: Op) -> tuple[Op, None]:
        return picked(order, along, Op(ArgSort(along, False), picked(column, along, order))), None

    merged = Op(Merge(others, columns), x)
    order: Op = scan(by_column, Op(Iota(along)), merged, columns.name, reverse=True)[0]
    return order


def _differ(x: Op, y: Op, over: Axes) -> Op:
    unequal = NOT_EQUAL(x, y)
    if dtypes.is_float(x.dtype):
        unequal = AND(unequal, OR(EQUAL(x, x), EQUAL(y, y)))
    return NOT_EQUAL(total(converted(unequal, INT64), over), 0) if over else unequal


def _placed(values: Op, order: Op) -> Op:
    """Element i of `values` at the position `order[i]`, for a permutation."""
    (axis,) = values.axes
    slots = renamed_axis(axis, spare_axis("slot", values.axes))
    written = Op(Scatter(slots, adds=False), filled(0, INT64, Axes(slots)), order, values)
    return relabelled(written, [axis])
