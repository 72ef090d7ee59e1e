"""Finds a few largest elements without sorting them all."""

from __future__ import annotations

import math

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.ops.strided import Walk, read_along
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.transformers.passes.rewriting import rule

_MIN_GROUP = 8


@rule(Slice)
def top_of_best_groups(op: Op) -> Op | None:
    """The first k of a descending order lie in the k groups whose maxima come first."""
    (order,) = op.args
    sort = order._primitive
    if not (isinstance(sort, ArgSort) and sort.descending):
        return None
    assert isinstance(op._primitive, Slice)
    axis = order.axes[order.axes.index(sort.axis)]
    items = dict(zip(order.axes, op._primitive.items, strict=True))
    wanted = items.pop(axis)
    if isinstance(wanted, int) or any(item != WHOLE for item in items.values()):
        return None
    if not isinstance(length := axis._length, int):
        return None
    start, count, step = map(int, wanted.positions(length))
    size = math.isqrt(length // count)
    if start or (step != 1 and count > 1) or size < _MIN_GROUP:
        return None
    (x,) = order.args
    groups, member, line = Axis(-(-length // size)), Axis(size), Axis(count * size)
    # Padding is as low as can be and comes last, so it loses every tie.
    grouped = read_along(
        x, {axis: Walk(0, ((groups, size), (member, 1)))}, dtypes.extremes(x.dtype)[0]
    )
    best, rank = _first(Op(Reduce("max", Axes(member)), grouped), groups, count)
    # In their original order, ties among the candidates fall as they would have.
    best = Op(
        Gather(rank), best, _renamed(Op(ArgSort(rank, False), best), rank, pick := Axis(count))
    )
    joined = Merge(pick + member, line)
    candidates = Op(joined, Op(Gather(groups), grouped, best))
    winners, place = _first(candidates, line, count)
    found = Op(Gather(line), Op(joined, best * size + Op(Iota(member))), winners)
    return _renamed(found, place, op.axes[op.axes.index(axis)])


def _first(x: Op, axis: Axis, count: int) -> tuple[Op, Axis]:
    """The positions of the largest elements, along a new axis."""
    rank = Axis(count)
    return read_along(Op(ArgSort(axis, True), x), {axis: Walk(0, ((rank, 1),))}), rank


def _renamed(x: Op, old: Axis, new: Axis) -> Op:
    return Op(Relabel(Axes(new if axis == old else axis for axis in x.axes)), x)
