"""Elementwise functions of several tensors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, differ

_Binary = Callable[[Op, Op], Op]


_BINARY: dict[str, _Binary] = {
    "Add": ng.add,
    "Sub": ng.subtract,
    "Mul": ng.multiply,
    "Div": ps.truncated_divide,
    "EQ": ng.equal,
    "NE": ng.not_equal,
    "LT": ng.less,
    "LE": ng.less_equal,
    "GT": ng.greater,
    "GE": ng.greater_equal,
    "And": ng.logical_and,
    "Or": ng.logical_or,
    "Xor": ng.not_equal,
}


def _binary(
    function: _Binary,
    a: Op,
    b: Op,
    *,
    broadcast: int = 0,
    axis: int = -1,
    axis_str: str = "",
    order: str = "NCHW",
) -> Op:
    """As in NumPy; or with `broadcast`, `b` lines up with the dimensions of `a` from `axis` on."""
    if broadcast:
        if axis_str and (axis != -1 or axis_str not in list(order)):
            raise ModelError(f"axis_str must be a letter of {order!r}, in place of axis")
        b = _lined_up(b, a, order.index(axis_str) if axis_str else axis)
    elif axis_str or axis not in (-1, ps.rank(a) - ps.rank(b)):
        raise ModelError("it has an axis to broadcast along, but not broadcast=1")
    return ps.elementwise(function, a, b)


def _stretches(own: Length, other: Length) -> bool:
    return other != 1 and differ(own, other) and differ(other, 1) and not differ(own, 1)


def _lined_up(b: Op, a: Op, axis: int) -> Op:
    if ps.product(ps.shape(b)) == 1:
        return ps.reshape(b, [])
    spare = ps.rank(a) - ps.rank(b)
    start = spare if axis == -1 else axis
    pairs = zip(ps.shape(a)[start:], ps.shape(b), strict=False)
    if not 0 <= start <= spare or any(_stretches(*pair) for pair in pairs):
        raise ModelError(
            f"cannot line the shape {ps.shape(b)} up with {ps.shape(a)} at axis {axis}"
        )
    return ps.unsqueeze(b, range(ps.rank(b), ps.rank(a) - start))


for _op_type, _function in _BINARY.items():
    c2_op(_op_type)(partial(_binary, _function))


@c2_op("Pow")
def power(
    x: Op,
    y: Op | None = None,
    *,
    exponent: float | None = None,
    broadcast: int = 0,
    axis: int = -1,
    axis_str: str = "",
    order: str = "NCHW",
) -> Op:
    if y is not None and exponent is None:
        return _binary(
            norms.power, x, y, broadcast=broadcast, axis=axis, axis_str=axis_str, order=order
        )
    if y is not None or exponent is None:
        raise ModelError("it needs either a second input or the argument exponent")
    return norms.power(x, ps.constant(exponent, x.dtype))


@c2_op("Mod")
def mod(x: Op, *, divisor: int, sign_follow_divisor: int = 0) -> Op:
    if divisor == 0:
        raise ModelError("the divisor is 0")
    function = ng.mod if sign_follow_divisor else ps.truncated_mod
    return function(x, ps.constant(divisor, x.dtype))


def alike(first: Op, *others: Op) -> list[Op]:
    """Tensors of one shape, under the same axis names."""
    for other in others:
        if ps.rank(first) != ps.rank(other) or any(map(differ, ps.shape(first), ps.shape(other))):
            raise ModelError(f"the shapes {ps.shape(first)} and {ps.shape(other)} differ")
    named = max((first, *others), key=lambda x: sum(map(bool, ps.names(x))))
    return [ps.labelled(x, named.axes.names) for x in (first, *others)]


@c2_op("Sum", "SumInt")
def add_all(*terms: Op) -> Op:
    return reduce(ng.add, alike(*terms))


@c2_op("SumRelu")
def sum_relu(*terms: Op) -> Op:
    return ng.relu(add_all(*terms))


@c2_op("Mean")
@norms.in_float32
def mean(*terms: Op) -> Op:
    return add_all(*terms) / len(terms)


@c2_op("Max")
def maximum(*terms: Op) -> Op:
    return reduce(ng.maximum, alike(*terms))


@c2_op("Min")
def minimum(*terms: Op) -> Op:
    return reduce(ng.minimum, alike(*terms))


@c2_op("WeightedSum", learned_if=("grad_on_w", slice(1, None, 2)))
def weighted_sum(*inputs: Op) -> Op:
    """Tensors and their weights alternate."""
    if len(inputs) % 2:
        raise ModelError("its last tensor has no weight")
    weights = [ps.reshape(w, []) for w in inputs[1::2]]
    return add_all(*map(ng.multiply, inputs[::2], weights))


@c2_op("Where")
def where(condition: Op, x: Op, y: Op, *, broadcast_on_rows: int = 0) -> Op:
    if broadcast_on_rows:
        return conditional(condition, x, y)
    return ng.where(*alike(condition, x, y))


@c2_op("Conditional")
def conditional(condition: Op, x: Op, y: Op) -> Op:
    x, y = alike(x, y)
    return ng.where(ps.along(condition, x, 0), x, y)


@c2_op("RowMul")
def row_mul(x: Op, factors: Op) -> Op:
    return x * ps.along(ps.reshape(factors, [-1]), x, 0)


@c2_op("ElementwiseLinear")
def elementwise_linear(x: Op, scale: Op, bias: Op, *, axis: int = 1) -> Op:
    return x * trailing(scale, x, axis) + trailing(bias, x, axis)


def trailing(values: Op, x: Op, axis: int) -> Op:
    """`values` in the shape and under the names of the dimensions of `x` from `axis` on."""
    first = ps.dimension(axis, ps.rank(x))
    return ps.labelled(ps.reshape(values, ps.shape(x)[first:]), x.axes.names[first:])
