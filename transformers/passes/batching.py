"""One op for all the trips of a loop at once. Most need no change: they match axes by name."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Gather, Scatter
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.pooling import MaxPool
from ngraph_ir.op_graph.ops.reductions import ArgReduce, Reduce, Variance
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice, Update
from ngraph_ir.op_graph.ops.softmax import LogSoftmax, Softmax
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt_as

Contraction = Dot | Correlation

_BY_NAME = (
    *(Elementwise, Cast, Dot, Correlation, Reduce, ArgReduce, Softmax, LogSoftmax),
    *(CheckedIndex, Gather, Scatter, Concat, Window, Merge, Split, Variance, MaxPool),
)
_BY_POSITION = (Broadcast, Relabel, Slice, Update)


def can_batch(op: Op) -> bool:
    return isinstance(op._primitive, _BY_NAME + _BY_POSITION)


def along(axis: Axis, x: Op) -> Op:
    """`x` with `axis` first, repeated if it lacks it."""
    return broadcast_to(x, axis + (x.axes - axis))


def batched(op: Op, args: Sequence[Op], axis: Axis) -> Op:
    """`op` for each position of `axis`, which comes first in the result and in some of `args`."""
    primitive = op._primitive
    with op._origin():
        if isinstance(primitive, Concat):
            args = [along(axis, arg) for arg in args]
        elif isinstance(primitive, Scatter | Update):
            args = [along(axis, args[0]), *args[1:]]
        if isinstance(primitive, Broadcast | Relabel):
            primitive = type(primitive)(axis + op.axes)
        elif isinstance(primitive, Slice | Update):
            primitive = type(primitive)((WHOLE, *primitive.items))
        return broadcast_to(rebuilt_as(op, primitive, args), axis + op.axes)
