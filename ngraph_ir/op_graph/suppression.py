"""Non-maximum suppression: of boxes that overlap, only the one with the best score stays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis, renamed_axis
from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.control.carries import named, tagging
from ngraph_ir.op_graph.control.while_loop import while_loop
from ngraph_ir.op_graph.dtypes import INT32, INT64
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import maximum, minimum
from ngraph_ir.op_graph.ops.counting import counted_axis, integer_scalar
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Gather, Scatter
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER, LESS, NOT, NOT_EQUAL, select
from ngraph_ir.op_graph.ops.nonzero import listed, listing_axis
from ngraph_ir.op_graph.ops.operands import converted, operand_as, valued
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.slicing import bordered, slice_along_axis
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.views import broadcast_to, relabelled
from ngraph_ir.op_graph.ops.windows import spare_axis


@intercepted
def non_max_suppression(
    boxes: Op,
    scores: Op,
    axis: AxisPick,
    max_overlap: Operand = 0.5,
    max_count: Op | int | None = None,
    min_score: Operand | None = None,
    length: int | Axis | None = None,
    fill: int = -1,
    **tags: Unpack[Tags],
) -> tuple[Op, Op]:
    """The int32 positions along `axis` of the boxes that stay, the best first, and their count.

    `boxes` has one axis that `scores` lacks, with the four coordinates of two opposite corners.
    A box goes if its intersection over union with a better one that stays exceeds `max_overlap`,
    or if its score is not above `min_score`. `length` and `fill` are as for `nonzero`.
    """
    with tagging(non_max_suppression, tags):
        along = pick_axis(valued(scores), axis, "suppress along")
        found = listing_axis(scores, along, length)
        kept, count = surviving(boxes, scores, along, max_overlap, max_count, min_score)
        if found is None:
            found = counted_axis(count, along.name)
        ranks = Op(Iota(renamed_axis(found, spare_axis("rank", scores.axes))))
        padded = bordered(kept, [(0, int(own == along)) for own in kept.axes], fill)
        taken = Op(Gather(along), padded, minimum(ranks, count))
        positions = select(LESS(ranks, count), taken, operand_as(fill, INT32))
        axes = [ranks.axes[0] if own == along else own for own in scores.axes]
        listing = [found if own == along else own for own in scores.axes]
        results = relabelled(broadcast_to(positions, Axes(axes)), listing), converted(count, INT32)
    first, second = named(results, tags)
    return first, second


def surviving(
    boxes: Op,
    scores: Op,
    along: Axis,
    max_overlap: Operand,
    max_count: Op | int | None,
    min_score: Operand | None,
) -> tuple[Op, Op]:
    """The positions, along an axis named as `along` that has room for all, and their counts."""
    corners = _corners(boxes, scores, along)
    scores = stop_gradient(converted(scores, dtypes.as_float(scores.dtype)))
    is_good = EQUAL(scores, scores)
    if min_score is not None:
        is_good = GREATER(scores, operand_as(min_score, scores.dtype))
    counts, rows = total(converted(is_good, INT64), Axes(along)), scores.axes - along
    # Only the candidates are sorted and visited. One more keeps the axis from being empty.
    most = Op(Reduce("max", rows), bordered(counts, [(0, 1)] * len(rows), 0)) if rows else counts
    ranked = DerivedAxis(
        spare_axis("ranked", boxes.axes | scores.axes), Total(1), [counted_axis(most)]
    )
    ranks, candidates = Op(Iota(ranked)), converted(listed(is_good, along, ranked), INT64)

    def of_candidates(x: Op, positions: Op) -> Op:
        padded = bordered(x, [(0, int(own == along)) for own in x.axes], 0)
        return broadcast_to(Op(Gather(along), padded, positions), rows + ranked)

    keys = select(LESS(ranks, counts), of_candidates(scores, candidates), -np.inf)
    order = _within(candidates, ranked, Op(ArgSort(ranked, True), keys))
    limit = integer_scalar(2**31 if max_count is None else max_count, "max_count")
    sides = [of_candidates(side, order) for side in corners]
    picks, count = _greedy(
        sides, LESS(ranks, counts), operand_as(max_overlap, sides[0].dtype), limit
    )
    kept = converted(_within(order, ranked, picks), INT32)
    return relabelled(
        kept, [renamed_axis(a, along) if a == ranked else a for a in kept.axes]
    ), count


def _corners(boxes: Op, scores: Op, along: Axis) -> list[Op]:
    """The least and then the greatest of each coordinate."""
    own = valued(boxes).axes - scores.axes
    if along not in boxes.axes or len(own) != 1 or own[0]._differs(4):
        raise AxisError.at_source(
            f"boxes need the axis {along.name!r}, and one of length 4 that the scores lack",
            [boxes, scores],
        )
    refine(boxes.axes, scores.axes, "suppress", [boxes, scores])
    four = relabelled(boxes, [Axis(4, a.name) if a is own[0] else a for a in boxes.axes])
    wide = stop_gradient(converted(four, dtypes.widened(dtypes.as_float(boxes.dtype))))
    a, b, c, d = (slice_along_axis(wide, own[0].name, place) for place in range(4))
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]


def _within(x: Op, ranked: Axis, positions: Op) -> Op:
    """Each row of `x` at its own `positions`, which also lie along `ranked`."""
    spare = spare_axis("source", x.axes)
    source = relabelled(x, [spare if own == ranked else own for own in x.axes])
    return broadcast_to(Op(Gather(source.axes[spare.name]), source, positions), positions.axes)


def _greedy(sides: Sequence[Op], alive: Op, max_overlap: Op, limit: Op) -> tuple[Op, Op]:
    """Each trip keeps every row's first box that is alive, and ends those that it overlaps."""
    axes = sides[0].axes
    rows, ranked = axes[:-1], axes[-1]
    ranks, last = converted(Op(Iota(ranked)), INT32), converted(Op(Size(axes[-1:])), INT32) - 1
    left, top, right, bottom = sides
    areas = (right - left) * (bottom - top)

    def first_of(waiting: Op) -> Op:
        return converted(Op(Reduce("min", axes[-1:]), waiting), INT64)

    def goes_on(state: list[Op]) -> Op:
        trip, _, first, *_ = state
        busy = total(converted(LESS(first, converted(last, INT64)), INT64), rows)
        return AND(LESS(trip, limit), GREATER(busy, 0))

    def advance(state: list[Op]) -> list[Op]:
        trip, waiting, first, picks, count = state
        l, t, r, b, area = (Op(Gather(ranked), each, first) for each in (*sides, areas))  # noqa: E741
        common = maximum(minimum(right, r) - maximum(left, l), 0) * maximum(
            minimum(bottom, b) - maximum(top, t), 0
        )
        is_covered = GREATER(common / (area + areas - common), max_overlap)
        stays = AND(NOT(is_covered), NOT_EQUAL(ranks, converted(first, INT32)))
        waiting = broadcast_to(select(stays, waiting, last), axes)
        picks = Op(Scatter(ranked, adds=False), picks, trip, first)
        count = count + converted(LESS(first, converted(last, INT64)), INT64)
        return [trip + 1, waiting, first_of(waiting), picks, count]

    # A box that is alive holds its own rank, and the others that of the one that was added.
    waiting = broadcast_to(select(alive, ranks, last), axes)
    zero = filled(0, INT64)
    start = [zero, waiting, first_of(waiting), filled(0, INT64, axes), filled(0, INT64, rows)]
    *_, picks, count = while_loop(goes_on, advance, start)
    return picks, count
