"""What the norms of all formats share: sums in float32 at least, and a gradient of 0 at zero."""

from __future__ import annotations

import functools
from typing import Any, cast

from ngraph_ir import language as ng
from ngraph_ir.importers.registry import Function
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, is_half, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, SQUARE
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce, Variance
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.transcendental import POWER
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Identity

_VIEWS = (Identity, Cast, Broadcast, Relabel, Merge, Split)
# How many ops back a sum of powers is looked for.
_REACH = 64


def in_float32(function: Function) -> Function:
    """Gives `function` its 16-bit floats as float32, and rounds its results once."""

    @functools.wraps(function)
    def widely(*inputs: Any, **attributes: Any) -> Any:
        dtype = inputs[0].dtype
        if not is_half(dtype):
            return function(*inputs, **attributes)
        wide = [converted(x, widened(x.dtype)) if isinstance(x, Op) else x for x in inputs]
        results = function(*wide, **attributes)
        if isinstance(results, Op):
            return converted(results, dtype)
        return tuple(converted(each, dtype) for each in results)

    return cast(Function, widely)


def root(total: Op) -> Op:
    """Of a sum of squares. At zero, where a norm has no derivative, the gradient is 0."""
    is_zero = ng.equal(total, 0)
    return ng.where(is_zero, 0, ng.sqrt(ng.where(is_zero, 1, total)))


def power_of_total(total: Op, exponent: Op) -> Op:
    """As `root`, for an exponent between 0 and 1."""
    is_zero = ng.logical_and(ng.equal(total, 0), ng.logical_and(exponent > 0, exponent < 1))
    return ng.where(is_zero, 0, ng.where(is_zero, 1, total) ** exponent)


@in_float32
def euclidean(x: Op, over: Axes) -> Op:
    """Float32 is squared in float64, where it neither overflows nor underflows."""
    if x.dtype == FLOAT32:
        return converted(euclidean(converted(x, FLOAT64), over), FLOAT32)
    return root(ng.sum(ng.square(x), over))


def sqrt(x: Op) -> Op:
    """The square root, as that of a norm if exporters have spelt one out."""
    return root(x) if _is_sum_of_powers(x) else ng.sqrt(x)


def power(x: Op, exponent: Op) -> Op:
    """`x ** exponent`, as the root of a norm if exporters have spelt one out."""
    return power_of_total(x, exponent) if _is_sum_of_powers(x) else x**exponent


def _is_sum_of_powers(x: Op) -> bool:
    """Or a mean of them."""
    pending, adds = [x], False
    for count, op in enumerate(pending):
        primitive = op._primitive
        if count == _REACH:
            return False
        if primitive is ADD or (isinstance(primitive, Reduce) and primitive.kind == "sum"):
            pending += op.args
            adds = True
        elif isinstance(primitive, _VIEWS) or primitive is DIVIDE:
            pending.append(op.args[0 if primitive is DIVIDE else -1])
        elif isinstance(primitive, Variance):
            adds = True
        elif not (primitive is SQUARE or primitive is POWER or _is_own_product(op)):
            return False
    return adds


def _is_own_product(op: Op) -> bool:
    return op._primitive is MULTIPLY and len({*map(_viewed, op.args)}) == 1


def _viewed(op: Op) -> Op:
    while isinstance(op._primitive, _VIEWS):
        op = op.args[-1]
    return op
