"""Computes, while compiling, what follows from constants alone."""

from __future__ import annotations

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Region
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.host_call import is_users_function
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, Size
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce, positions
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.transformers.passes.decoding import is_narrow_constant
from ngraph_ir.transformers.passes.rewriting import rule

# A folded constant may have this many elements, or as many as its largest argument.
_FOLDED_SIZE = 1024
# Beyond this, a renamed constant stays a view, and a narrow vector stays narrow as a matrix does.
_COPIED_SIZE = 2**18


@rule(Primitive)
def fold_constants(op: Op) -> Op | None:
    """f(constants) -> a constant, unless that would take more memory."""
    if isinstance(op._primitive, Broadcast | Region) or is_users_function(op):
        return None
    if not (op.args or isinstance(op._primitive, Size)):
        return None
    sources = [x.args[0] if isinstance(x._primitive, Broadcast) else x for x in op.args]
    if not all(source.is_constant or is_narrow_constant(source) for source in sources):
        return None
    counted = [each.axes for each in (op, *op.args, *sources)] + [
        x for x in vars(op._primitive).values() if isinstance(x, Axis | Axes)
    ]
    if not all(isinstance(Axes(each)._size, int) for each in counted) or _stays_narrow(op):
        return None
    largest = max([_FOLDED_SIZE, *(source.axes.size for source in sources)])
    if any(each.axes.size > largest for each in (op, *op.args)):
        return None
    try:
        with np.errstate(all="ignore"):
            value = _value(op)
    except GraphError:
        return None  # It is for the call to raise, since the op may lie in a branch.
    # A large weight under other names stays a view, even if it is transposed.
    is_view = isinstance(op._primitive, Relabel) and op.axes.size > _COPIED_SIZE
    return Op(Constant(np.asarray(value, order="K" if is_view else "C"), op.axes))


def _stays_narrow(op: Op) -> bool:
    size = op.axes.size
    is_vector = size <= _COPIED_SIZE and size in op.axes._lengths
    return size > _FOLDED_SIZE and not is_vector and is_narrow_constant(op)


def _value(op: Op) -> Array:
    primitive = op._primitive
    if isinstance(primitive, Reduce) and primitive.kind == "sum" and dtypes.is_integer(op.dtype):
        (x,) = op.args
        if isinstance(x._primitive, Cast) and x.args[0].dtype.itemsize == 1:
            # The column sums of 8-bit weights need no wide copy.
            return _value(x.args[0]).sum(positions(x, primitive.over), op.dtype)
    return primitive.reference(op, *map(_value, op.args))
