"""Arithmetic, logic, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import formulas, norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.bits import reinterpreted
from ngraph_ir.importers.known import Float, Int
from ngraph_ir.importers.onnx import narrow, seeded
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of, stored_dtype
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import (
    BOOL,
    FLOAT64,
    is_float,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted, in_float32_at_least

_UNARY: dict[str, Callable[[Op], Op]] = {
    "Abs": ng.absolute,
    "Ceil": ng.ceil,
    "Cos": ng.cos,
    "Erf": ng.erf,
    "Exp": ng.exp,
    "Expm1": ng.expm1,
    "Floor": ng.floor,
    "Log": ng.log,
    "Log1p": ng.log1p,
    "Neg": ng.negative,
    "Reciprocal": ng.reciprocal,
    "Relu": ng.relu,
    "Round": ng.round,
    "Sigmoid": ng.sigmoid,
    "Sign": ng.sign,
    "Sin": ng.sin,
    "Softplus": ng.softplus,
    "Sqrt": norms.sqrt,
    "Tanh": ng.tanh,
    "BitwiseNot": lambda x: -x - 1,
}
_COMPOSED: dict[str, Callable[[Op], Op]] = {
    "Acos": ng.acos,
    "Acosh": formulas.acosh,
    "Asin": ng.asin,
    "Asinh": formulas.asinh,
    "Atan": ng.atan,
    "Atanh": formulas.atanh,
    "Cosh": ng.cosh,
    "Sinh": ng.sinh,
    "Tan": ng.tan,
    "HardSwish": lambda x: x * ng.clip(x * (1 / 6) + 0.5, 0, 1),
    "Mish": lambda x: x * ng.tanh(ng.softplus(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
}
_BINARY: dict[str, Callable[[Op, Op], Op]] = {
    "Add": ng.add,
    "Sub": ng.subtract,
    "Mul": ng.multiply,
    "Div": ps.truncated_divide,
    "BitwiseAnd": functools.partial(formulas.bitwise, ng.logical_and),
    "BitwiseOr": functools.partial(formulas.bitwise, ng.logical_or),
    "BitwiseXor": functools.partial(formulas.bitwise, ng.not_equal),
}
_PREDICATES: dict[str, Callable[[Op, Op], Op]] = {
    "And": ng.logical_and,
    "Or": ng.logical_or,
    "Xor": ng.not_equal,
    "Equal": ng.equal,
    "Greater": ng.greater,
    "GreaterOrEqual": ng.greater_equal,
    "Less": ng.less,
    "LessOrEqual": ng.less_equal,
}
_VARIADIC: dict[str, Callable[[Op, Op], Op]] = {"Sum": ng.add, "Max": ng.maximum, "Min": ng.minimum}


@onnx_op(*_UNARY)
def unary(x: Op, *, node: Call) -> Op:
    return converted(_UNARY[node.source.op_type](x), x.dtype)


@onnx_op(*_COMPOSED)
def composed(x: Op, *, node: Call) -> Op:
    return in_float32_at_least(x, _COMPOSED[node.source.op_type])


@onnx_op(*_BINARY)
def binary(a: Op, b: Op, *, node: Call) -> Op:
    return ps.elementwise(_BINARY[node.source.op_type], a, b)


@onnx_op(*_PREDICATES)
def predicate(a: Op, b: Op, *, node: Call) -> Op:
    return ps.elementwise(_PREDICATES[node.source.op_type], a, b)


@onnx_op(*_VARIADIC)
def variadic(first: Op, *rest: Op, node: Call) -> Op:
    combine = functools.partial(ps.elementwise, _VARIADIC[node.source.op_type])
    return functools.reduce(combine, rest, first)


@onnx_op("Mean")
@norms.in_float32
def mean(*terms: Op) -> Op:
    return functools.reduce(functools.partial(ps.elementwise, ng.add), terms) / len(terms)


@onnx_op("Pow")
def power(x: Op, y: Op) -> Op:
    if is_float(x.dtype):
        return ps.elementwise(norms.power, x, converted(y, x.dtype))
    if is_float(y.dtype):
        return converted(ps.elementwise(ng.power, converted(x, FLOAT64), y), x.dtype)
    return ps.elementwise(formulas.integer_power, x, y)


@onnx_op("Mod")
def mod(a: Op, b: Op, *, fmod: int = 0) -> Op:
    return ps.elementwise(ps.truncated_mod if fmod else ng.mod, a, b)


@onnx_op("BitShift")
def bit_shift(x: Op, count: Op, *, direction: str) -> Op:
    shift = choose(
        "direction", direction, {"LEFT": formulas.shift_left, "RIGHT": formulas.shift_right}
    )
    return ps.elementwise(shift, x, count)


@onnx_op("Not")
def logical_not(x: Op) -> Op:
    return ps.elementwise(ng.logical_not, x)


@onnx_op("IsNaN")
def is_nan(x: Op) -> Op:
    return ps.elementwise(ng.isnan, x)


@onnx_op("IsInf")
def is_inf(x: Op, *, detect_negative: int = 1, detect_positive: int = 1) -> Op:
    low, high = (
        (-math.inf if detect_negative else math.nan),
        (math.inf if detect_positive else math.nan),
    )
    return ps.elementwise(ng.logical_or, ng.equal(x, low), ng.equal(x, high))


@onnx_op("Where")
def where(condition: Op, x: Op, y: Op) -> Op:
    return ps.select(condition, x, y)


@onnx_op("Clip")
def clip_by_attributes(x: Op, *, min: float | None = None, max: float | None = None) -> Op:
    return ng.clip(x, min, max)


@onnx_op("Clip", since=11, settings=[1, 2])
def clip(x: Op, low: Op | None = None, high: Op | None = None) -> Op:
    low, high = (None if bound is None else ps.reshape(bound, []) for bound in (low, high))
    return ng.clip(x, low, high)


@onnx_op("Cast", since=6)
def cast(x: Op, *, to: int, saturate: int = 1, round_mode: str = "up") -> Op:
    """The last two concern only 8-bit floats."""
    if narrow.is_narrow(stored_dtype(to)):
        return narrow.cast(x, stored_dtype(to), saturate, round_mode)
    return converted(x, dtype_of(to))


@onnx_op("CastLike")
def cast_like(x: Op, target: Op, *, saturate: int = 1, round_mode: str = "up") -> Op:
    """The reader has made a Cast of it if the target is narrow."""
    return converted(x, target.dtype)


@onnx_op("BitCast", since=26)
def bit_cast(x: Op, *, to: int) -> Op:
    return reinterpreted(x, dtype_of(to))


@onnx_op("LeakyRelu")
def leaky_relu(x: Op, *, alpha: float = 0.01) -> Op:
    return ng.where(x < 0, x * alpha, x)


@onnx_op("PRelu", since=7)
def parametric_relu(x: Op, slope: Op) -> Op:
    return ps.elementwise(lambda x, slope: ng.where(x < 0, x * slope, x), x, slope)


@onnx_op("ThresholdedRelu")
def thresholded_relu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x > alpha, x, 0)


@onnx_op("Elu")
def elu(x: Op, *, alpha: float = 1.0) -> Op:
    # The side that is not chosen must stay finite, or the gradient would be NaN.
    return ng.where(x < 0, alpha * ng.expm1(ng.minimum(x, 0)), x)


@onnx_op("Selu", since=6)
def selu(x: Op, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Op:
    return gamma * elu(x, alpha=alpha)


@onnx_op("Celu")
def celu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x < 0, alpha * ng.expm1(ng.minimum(x, 0) / alpha), x)


@onnx_op("HardSigmoid")
def hard_sigmoid(x: Op, *, alpha: float = 0.2, beta: float = 0.5) -> Op:
    return ng.clip(x * alpha + beta, 0, 1)


@onnx_op("Gelu")
def gelu(x: Op, *, approximate: str = "none") -> Op:
    return ng.gelu(x, choose("approximate", approximate, {"none": False, "tanh": True}))


@onnx_op("Dropout", since=7)
def dropout_in_inference(x: Op, *, ratio: float = 0.5, node: Call) -> tuple[Op, Op]:
    return x, ps.full_like(x, 1, BOOL if node.version >= 10 else x.dtype)


@onnx_op("Dropout", since=12)
def dropout(
    x: Op, ratio: Float = 0.5, training_mode: Int = 0, *, seed: int | None = None
) -> tuple[Op, Op]:
    if not (training_mode and ratio):
        return x, ps.full_like(x, 1, BOOL)
    kept = (ng.uniform(x) if seed is None else seeded.uniform(x, seed)[0]) >= ratio
    return ng.where(kept, x / (1 - ratio), 0), converted(kept, BOOL)
