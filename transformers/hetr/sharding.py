"""For each kind of op, what follows when one of its axes is cut among the devices of a group.

An op that treats the positions of that axis alike runs on each shard. One that reduces the axis
gives partial results. One that acts along it (`Primitive.acts_along`) runs on whole values.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.errors import DeviceError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Scatter
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Constant, Size, filled, length_value, scalar_value
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.resizing import Clamped
from ngraph_ir.op_graph.ops.sparse import SparseDot
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.rebuild import rebuilt
from ngraph_ir.op_graph.symbolic import is_at_most
from ngraph_ir.transformers.hetr.layouts import (
    SUMMANDS,
    Choice,
    Cut,
    Layout,
    Partial,
    Stretch,
    shrunk,
)

_RESHAPES = Relabel | Merge | Split


def on_whole_values(op: Op) -> Choice:
    return Choice([None] * len(op.args), None, lambda member, args: rebuilt(op, args))


def along(op: Op, cut: Cut, layouts: Sequence[Layout]) -> Choice | None:
    """How to compute `op` with that cut, or None if it needs the whole axis."""
    if isinstance(op._primitive, _RESHAPES):
        # The view of a whole value is free, and its users can still take a slice.
        return _reshaped(op, cut) if layouts[0] == cut else None
    needed = op._primitive.acts_along(op)
    if needed is None or cut.key in needed._keys:
        return None
    needs = [cut if cut.key in arg.axes._keys else None for arg in op.args]
    if cut.key in op.axes._keys:
        return Choice(needs, cut, lambda member, args: _on_shard(op, cut, member, args))
    gives = Partial(op._primitive.kind) if isinstance(op._primitive, Reduce) else SUMMANDS
    return Choice(needs, gives, lambda member, args: _partial(op, cut, member, args))


def _on_shard(op: Op, cut: Cut, member: int, args: Sequence[Op]) -> Op:
    primitive, stretch = op._primitive, cut[member]
    if isinstance(primitive, CheckedIndex | Clamped):
        return rebuilt(op, args)  # Their axis is a bound on the values.
    if isinstance(primitive, SparseDot) and primitive.axes[0]._key == cut.key:
        # Some rows of a CSR matrix are the same three arrays, with fewer of the row starts.
        one_row = Op(Constant(np.array([dtypes.INT64.itemsize, 0, 0], dtypes.INT64), args[0].axes))
        args = [args[0] + length_value(stretch.start) * one_row, args[1]]
    return rebuilt(op, args, stretch.shrink)


def _partial(op: Op, cut: Cut, member: int, args: Sequence[Op]) -> Op:
    primitive, wide = op._primitive, dtypes.widened(op.dtype)
    args = [converted(x, wide) if x.dtype == op.dtype else x for x in args]
    kind = primitive.kind if isinstance(primitive, Reduce) else "sum"
    if kind in ("max", "min") and not is_at_most(1, cut[member].length):
        # An empty shard has no extreme, so it gets one more position, which never wins.
        (x,) = args
        loser = filled(
            dtypes.extremes(wide)[kind == "min"], wide, shrunk(x.axes, Stretch(cut.key, 0, 1))
        )
        return rebuilt(op, [Op(Concat(x.axes[x.axes._keys.index(cut.key)]), x, loser)])
    if isinstance(primitive, Scatter) and member:
        args[0] = filled(0, wide, op.axes)
    part = _on_shard(op, cut, member, args)
    if kind != "sum" or op.metadata.get("reduce_func") != "mean":
        return part
    if not dtypes.is_float(wide):
        raise DeviceError.at_source(
            f"reduce_func='mean' cannot average partial sums of type {wide}",
            [op],
            "cast the operands to a float type",
        )
    return part / (len(cut.bounds) - 1)


def _reshaped(op: Op, cut: Cut) -> Choice | None:
    """A cut follows its axis to another name, and into or out of a merged axis that it leads."""
    (x,), primitive = op.args, op._primitive
    gives = cut
    if isinstance(primitive, Relabel):
        gives = Cut(op.axes[x.axes._keys.index(cut.key)]._key, cut.bounds)
    elif isinstance(primitive, Merge) and cut.key in primitive.parts._keys:
        if cut.key != primitive.parts[0]._key:
            return None
        inner = (x.axes & primitive.parts[1:])._size
        gives = Cut(primitive.into._key, tuple(bound * inner for bound in cut.bounds))
    elif isinstance(primitive, Split) and cut.key == primitive.axis._key:
        inner = (op.axes & primitive.parts[1:])._size
        if not (primitive.parts and inner) or any(bound % inner for bound in cut.bounds):
            return None
        gives = Cut(primitive.parts[0]._key, tuple(bound // inner for bound in cut.bounds))

    def local(member: int, args: Sequence[Op]) -> Op:
        axes = shrunk(op.axes, gives[member])
        if isinstance(primitive, Merge):
            return Op(Merge(primitive.parts, axes[axes.index(primitive.into)]), *args)
        if isinstance(primitive, Split):
            return Op(Split(primitive.axis, axes & primitive.parts), *args)
        return Op(Relabel(axes), *args)

    return Choice([cut], gives, local)


def _is_average(op: Op) -> bool:
    """Of floats that were summed in float64. Its parts can travel in their own, narrower type."""
    if op._primitive not in (DIVIDE, MULTIPLY) or op.dtype != dtypes.FLOAT64:
        return False
    total, count = op.args
    if not (isinstance(total._primitive, Reduce) and isinstance(total.args[0]._primitive, Cast)):
        return False
    if (number := scalar_value(count)) is not None:
        return bool(0 < number < np.inf)
    size = count.args[0]._primitive if isinstance(count._primitive, Cast) else None
    return isinstance(size, Size) and size.axes == total._primitive.over


def on_summands(op: Op, layouts: Sequence[Layout]) -> Choice | None:
    """A linear op of partial sums is a partial sum, so one all-reduce serves for several."""
    primitive = op._primitive
    if list(layouts) == [SUMMANDS, None] and _is_average(op):
        return Choice(layouts, SUMMANDS, lambda member, args: rebuilt(op, args))
    if not layouts or any(layout != SUMMANDS for layout in layouts):
        return None
    if any(arg.axes._size != op.axes._size for arg in op.args):
        return None
    if isinstance(primitive, Cast):
        if not (dtypes.is_float(op.dtype) and dtypes.is_float(op.args[0].dtype)):
            return None
        wide = dtypes.widened(op.dtype)
        return Choice(layouts, SUMMANDS, lambda member, args: converted(args[0], wide))
    if primitive in (ADD, SUBTRACT, NEGATIVE) or isinstance(primitive, Broadcast | _RESHAPES):
        return Choice(layouts, SUMMANDS, lambda member, args: rebuilt(op, args))
    return None
