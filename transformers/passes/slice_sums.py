"""Adds up the gradients of slices by placing them side by side."""

from __future__ import annotations

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.slicing import Update, sliced_axes
from ngraph_ir.op_graph.ops.strided import Mosaic, Walk, place
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to
from ngraph_ir.transformers.passes.rewriting import rule

# Each further piece is compared with all the others.
_MAX_PIECES = 64

Piece = tuple[Op, list[Walk]]


@rule(ADD)
def sum_of_separate_slices(op: Op) -> Op | None:
    """Zeros but for one slice + zeros but for another -> one tensor with both, if apart."""
    left, right = (_pieces(term) if term.axes == op.axes else [] for term in op.args)
    if not (left and right) or len(left + right) > _MAX_PIECES:
        return None
    if not all(_are_apart(a, b) for _, a in left for _, b in right):
        return None
    pieces = [(_plus_zero(x), dict(zip(op.axes, w, strict=True))) for x, w in left + right]
    return place(op.axes, pieces, filled(0, op.dtype))


def _is_zero(op: Op) -> bool:
    source = op.args[0] if isinstance(op._primitive, Broadcast) else op
    return repr(scalar_value(source)) in ("0", "0.0")


def _pieces(op: Op) -> list[Piece]:
    primitive = op._primitive
    if not (isinstance(primitive, Mosaic | Update) and _is_zero(op.args[0])):
        return []
    if isinstance(primitive, Mosaic):
        return primitive.pieces(op)
    window = sliced_axes(op, op.axes, primitive.items)
    walks = []
    for axis, item in zip(op.axes, primitive.items, strict=True):
        if isinstance(item, int):
            walks.append(Walk(item % axis._extent, ()))
        else:
            chosen = item.positions(axis._extent)
            walks.append(Walk(chosen.start, ((window[window.index(axis)], chosen.step),)))
    return [(broadcast_to(op.args[1], Axes(window)), walks)] if window.size else []


def _are_apart(a: list[Walk], b: list[Walk]) -> bool:
    bounds = zip(map(Walk.bounds, a), map(Walk.bounds, b), strict=True)
    return any(first[1] <= second[0] or second[1] <= first[0] for first, second in bounds)


def _plus_zero(x: Op) -> Op:
    """The sum would have turned -0.0 into 0.0."""
    source = x.args[0] if isinstance(x._primitive, Broadcast) else x
    is_done = source._primitive is ADD and _is_zero(source.args[1])
    return x + 0.0 if dtypes.is_float(x.dtype) and not is_done else x
