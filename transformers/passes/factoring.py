"""Takes a sum over a broadcast product apart, so that no loop runs over all the axes at once."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.contraction_order import cheapest_order, plain_cost
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import ADD, DIVIDE, MULTIPLY, NEGATIVE
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import Size, filled, scalar_value
from ngraph_ir.op_graph.ops.logic import select
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.symbolic import hint, is_at_most
from ngraph_ir.transformers.passes.rewriting import placement_key, rule

# A sum of products, each a list of factors.
Terms = list[list[Op]]

# A sum with fewer points is quicker as one fused loop than as several kernels.
_MIN_POINTS = 4096
_MIN_GAIN = 2
_MOST_OPS, _MOST_TERMS = 256, 16


@rule(Reduce)
def sum_of_product_in_pairs(op: Op) -> Op | None:
    """sum(a * b * c) -> dot(dot(a, b), c), or the order that is cheapest, if it saves much.

    As with any regrouping, the rounding changes, and an infinite factor may leave a sum.
    """
    (x,), primitive = op.args, op._primitive
    assert isinstance(primitive, Reduce)
    if primitive.kind != "sum" or op.dtype == dtypes.BOOL or "reduce_func" in op.metadata:
        return None
    if hint(x.axes._size) < _MIN_POINTS or 0 in x.axes._lengths:
        return None
    terms = _terms(x, op, iter(range(_MOST_OPS)))
    # The outer product of two vectors is no larger than a matrix, and so keeps its NaNs.
    if terms == [[x]] or (len(x.axes) <= 2 and len(terms[0]) > 1):
        return None
    sums = [_summed(term, x.axes - op.axes, dtypes.widened(op.dtype)) for term in terms]
    if _MIN_GAIN * sum(cost for _, cost in sums) > plain_cost(x.axes):
        return None
    return converted(reduce(operator.add, (value for value, _ in sums)), op.dtype)


def _terms(op: Op, root: Op, budget: Iterator[int]) -> Terms:
    """`op` is taken apart only if it has more axes than any one of its factors."""
    primitive, whole = op._primitive, [[op]]
    if not op.axes or next(budget, None) is None or placement_key(op) != placement_key(root):
        return whole
    if isinstance(primitive, Broadcast):
        return _terms(op.args[0], root, budget)
    if _is_widening(op):
        found = _terms(op.args[0], root, budget)
    elif (scale := _scale(op)) is not None:
        found = [[*term, scale] for term in _terms(op.args[0], root, budget)]
    elif primitive is MULTIPLY:
        left, right = (_terms(arg, root, budget) for arg in op.args)
        # To multiply out two sums, as in a square, could cancel digits that they have kept.
        if len(left) > 1 and len(right) > 1:
            return whole
        found = [a + b for a, b in itertools.product(left, right)]
    elif primitive is ADD:
        # The gradients of one product, from its several uses.
        found = [term for arg in op.args for term in _terms(arg, root, budget)]
        if len(found) > _MOST_TERMS or any(len(term) == 1 for term in found):
            return whole
    else:
        return whole
    is_outer = all(len(factor.axes) < len(op.axes) for term in found for factor in term)
    return found if is_outer else whole


def _is_widening(op: Op) -> bool:
    """Of floats alone, since narrow integers may have wrapped round."""
    if not (isinstance(op._primitive, Cast) and dtypes.is_float(op.args[0].dtype)):
        return False
    return dtypes.is_float(op.dtype) and op.dtype.itemsize > op.args[0].dtype.itemsize


def _scale(op: Op) -> Op | None:
    """The number by which `op` multiplies its first argument, if that is all that it does."""
    if not dtypes.is_float(op.dtype):
        return None
    if op._primitive is NEGATIVE:
        return filled(-1, op.dtype)
    divisor = scalar_value(op.args[1]) if op._primitive is DIVIDE else None
    return filled(1 / divisor, dtypes.FLOAT64) if divisor and 1e-30 < abs(divisor) < 1e30 else None


def _summed(factors: Sequence[Op], over: Axes, dtype: DType) -> tuple[Op, int]:
    """The sum of their product, and its cost."""
    once, shared = NO_AXES, NO_AXES
    for factor in factors:
        once, shared = once | factor.axes, shared | (once & factor.axes)
    values = [total(converted(x, dtype), x.axes & (over - shared)) for x in factors]
    if repeated := over - once:
        values.append(converted(Op(Size(repeated)), dtype))
    steps, cost = cheapest_order([x.axes for x in values], over & shared)
    for left, right, summed in steps:
        pair = values[left], values[right]
        values.append(Op(Dot(summed) if summed else MULTIPLY, *pair))
    cost += sum(plain_cost(x.axes) for x in factors if x.axes & (over - shared))
    if is_at_most(1, over._size) or all(x.axes.is_super_set(over) for x in factors):
        return values[-1], cost
    return _or_zero(Op(Size(over)) > 0, values[-1]), cost


def _or_zero(has_terms: Op, value: Op) -> Op:
    """An empty sum is 0, even beside an infinite factor. A product stays one, for the next sum."""
    if value._primitive is MULTIPLY and all(len(x.axes) < len(value.axes) for x in value.args):
        return Op(MULTIPLY, *(_or_zero(has_terms, x) for x in value.args))
    return select(has_terms, value, 0)
