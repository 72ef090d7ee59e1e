"""Picks one element of each row, as a label does, by comparing positions and not by address.

The pick and its gradient then join the kernel that normalises the rows, which stores neither a
log-softmax to be picked from nor a gradient that is nearly all zeros.
"""

from __future__ import annotations

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather, Scatter
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice, slice_along_axis
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.transformers.passes.rewriting import rule
from ngraph_ir.transformers.passes.sparse_terms import is_lookup

# How many ops may lie between the pick and the product or the reduction that makes its rows.
_SEARCHED_OPS = 24
_IN_PASSING = Elementwise | Cast | Broadcast | Relabel | Merge | Split | Slice


@rule(Gather)
def pick_as_sum(op: Op) -> Op | None:
    """take(x, labels) -> sum(where(positions == labels, x, -0.0)), if x takes a pass anyway."""
    assert isinstance(op._primitive, Gather)
    x, indices = op.args
    axis = x.axes[x.axes.index(op._primitive.axis)]
    if not (dtypes.is_float(x.dtype) and _is_one_for_each_row(indices, x.axes - axis)):
        return None
    if not _is_made_by_rows(x, axis):
        return None
    mask, rows = _is_picked(indices, x.axes, axis), x.axes - axis
    if isinstance(x._primitive, Relabel):
        # Loops are fused by name, so the sum runs along the axis that the reductions do.
        (source,) = x.args
        mask = Op(Relabel(source.axes), broadcast_to(mask, x.axes))
        x, axis = source, source.axes[x.axes.index(axis)]
    picked = total(broadcast_to(select(mask, x, -0.0), x.axes), Axes(axis))
    return Op(Relabel(rows), picked)


@rule(Scatter)
def spread_as_selection(op: Op) -> Op | None:
    """scatter_add(zeros, labels, y) -> where(positions == labels, y, 0)."""
    assert isinstance(op._primitive, Scatter)
    _, indices, values = op.args
    axis = op.axes[op.axes.index(op._primitive.axis)]
    if not (is_lookup(op) and _is_one_for_each_row(indices, op.axes - axis)):
        return None
    return select(_is_picked(indices, op.axes, axis), _by_row(values, op.axes - axis), 0)


def _is_one_for_each_row(indices: Op, rows: Axes) -> bool:
    return (indices.axes - rows)._size == 1 and (rows - indices.axes)._size == 1


def _by_row(x: Op, rows: Axes) -> Op:
    """Without its other axes, whose lengths are 1."""
    for axis in x.axes - rows:
        x = slice_along_axis(x, axis, 0)
    return x


def _is_picked(indices: Op, axes: Axes, axis: Axis) -> Op:
    return EQUAL(_by_row(indices, axes - axis), Op(Iota(axis)))


def _is_made_by_rows(x: Op, axis: Axis) -> bool:
    """Whether `x` follows from a product of its own size, or from a reduction of its rows."""
    pending = [x]
    for op in pending:
        if isinstance(op._primitive, Dot) and op.axes._size == x.axes._size:
            return True
        if isinstance(op._primitive, Reduce):
            if op is not x and (op.args[0].axes - op.axes)._size == axis._length:
                return True
        elif isinstance(op._primitive, _IN_PASSING) and len(pending) < _SEARCHED_OPS:
            pending += op.args
    return False
