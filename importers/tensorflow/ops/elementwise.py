"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import formulas, norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.positional.naming import stretching
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import BOOL, DType, is_float
from ngraph_ir.op_graph.op import Op


def _rounding(function: Callable[[Op], Op]) -> Callable[[Op], Op]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _elu(x: Op, alpha: float = 1.0) -> Op:
    return ng.where(x > 0, x, alpha * ng.expm1(ng.where(x > 0, 0, x)))


def _zero_where_zero(test: Op, other: Op, result: Callable[[Op], Op]) -> Op:
    """0 where `test` is 0, and else `result(other)`, with a finite gradient."""
    return ng.where(test, result(ng.where(test, other, 1)), 0)


def _truncated_divide(a: Op, b: Op) -> Op:
    quotient = ps.truncated_divide(a, b)
    return ng.sign(quotient) * ng.floor(abs(quotient)) if is_float(a.dtype) else quotient


_UNARY: dict[str, Callable[[Op], Op]] = {
    "Abs": ng.absolute,
    "Neg": ng.negative,
    "Sign": ng.sign,
    "Square": ng.square,
    "Sqrt": norms.sqrt,
    "Rsqrt": ng.rsqrt,
    "Reciprocal Inv": ng.reciprocal,
    "Exp": ng.exp,
    "Expm1": ng.expm1,
    "Log": ng.log,
    "Log1p": ng.log1p,
    "Sin": ng.sin,
    "Cos": ng.cos,
    "Tanh": ng.tanh,
    "Tan": ng.tan,
    "Asin": ng.asin,
    "Acos": ng.acos,
    "Atan": ng.atan,
    "Sinh": ng.sinh,
    "Cosh": ng.cosh,
    "Asinh": formulas.asinh,
    "Acosh": formulas.acosh,
    "Atanh": formulas.atanh,
    "Erf": ng.erf,
    "Erfc": ng.erfc,
    "Lgamma": ng.lgamma,
    "Floor": _rounding(ng.floor),
    "Ceil": _rounding(ng.ceil),
    "Round Rint": _rounding(ng.round),
    "Sigmoid": ng.sigmoid,
    "Relu": ng.relu,
    "Relu6": lambda x: ng.where(x >= 6, 6, ng.relu(x)),
    "Elu": _elu,
    "Selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "Softplus": ng.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Invert": lambda x: np.iinfo(x.dtype).max - x if x.dtype.kind == "u" else -1 - x,
    "ZerosLike": lambda x: ps.full_like(x, 0),
    "OnesLike": lambda x: ps.full_like(x, 1),
    "LogicalNot": lambda x: ng.cast(ng.logical_not(x), BOOL),
    "IsNan": lambda x: ng.cast(ng.isnan(x), BOOL),
    "IsFinite": lambda x: ng.cast(ng.isfinite(x), BOOL),
    "IsInf": lambda x: ng.cast(ng.equal(abs(x), np.inf), BOOL),
}
_BINARY: dict[str, Callable[[Op, Op], Op]] = {
    "Add AddV2": ng.add,
    "Sub": ng.subtract,
    "Mul": ng.multiply,
    "Div RealDiv": ps.truncated_divide,
    "TruncateDiv": _truncated_divide,
    "FloorDiv": lambda a, b: ng.floor(a / b) if is_float(a.dtype) else a // b,
    "FloorMod": ng.mod,
    "Mod TruncateMod": ps.truncated_mod,
    "Pow": lambda a, b: norms.power(a, b) if is_float(a.dtype) else formulas.integer_power(a, b),
    "Atan2": ng.atan2,
    "BitwiseAnd": functools.partial(formulas.bitwise, ng.logical_and),
    "BitwiseOr": functools.partial(formulas.bitwise, ng.logical_or),
    "BitwiseXor": functools.partial(formulas.bitwise, ng.not_equal),
    "LeftShift": formulas.shift_left,
    "RightShift": formulas.shift_right,
    "Maximum": ng.maximum,
    "Minimum": ng.minimum,
    "SquaredDifference": lambda a, b: ng.square(a - b),
    "DivNoNan": lambda a, b: _zero_where_zero(b, b, lambda safe: a / safe),
    "MulNoNan": lambda a, b: ng.where(ng.logical_or(b, ng.isfinite(a)), a, 0) * b,
    "Xdivy": lambda a, b: _zero_where_zero(a, b, lambda safe: a / safe),
    "Xlogy": lambda a, b: _zero_where_zero(a, b, lambda safe: a * ng.log(safe)),
    "Xlog1py": lambda a, b: _zero_where_zero(a, b, lambda safe: a * ng.log1p(safe)),
}
_PREDICATES: dict[str, Callable[[Op, Op], Op]] = {
    "Less": ng.less,
    "LessEqual": ng.less_equal,
    "Greater": ng.greater,
    "GreaterEqual": ng.greater_equal,
    "LogicalAnd": ng.logical_and,
    "LogicalOr": ng.logical_or,
}


def _unary(function: Callable[[Op], Op]) -> Callable[[Op], Op]:
    return lambda x: function(x)


def _binary(function: Callable[[Op, Op], Op]) -> Callable[[Op, Op], Op]:
    return lambda x, y: ps.elementwise(function, x, y)


for _names, _of_one in _UNARY.items():
    tf_op(*_names.split())(_unary(_of_one))
for _names, _of_two in (_BINARY | _PREDICATES).items():
    tf_op(*_names.split())(_binary(_of_two))


@tf_op("Equal")
def equal(x: Op, y: Op, *, incompatible_shape_error: bool = True) -> Op:
    pairs = zip(ps.shape(x)[::-1], ps.shape(y)[::-1], strict=False)
    if not incompatible_shape_error and None in map(stretching, pairs):
        return ps.constant(False)
    return ps.elementwise(ng.equal, x, y)


@tf_op("NotEqual")
def not_equal(x: Op, y: Op, *, incompatible_shape_error: bool = True) -> Op:
    same = equal(x, y, incompatible_shape_error=incompatible_shape_error)
    return ps.elementwise(ng.not_equal, x, y) if same.axes else ng.equal(same, 0)


@tf_op("ApproximateEqual")
def approximate_equal(x: Op, y: Op, *, tolerance: float = 1e-5) -> Op:
    return ps.elementwise(lambda a, b: abs(a - b) < tolerance, x, y)


@tf_op("AddN", "AccumulateNV2")
def add_n(*terms: Op, N: int = 0, shape: object = None) -> Op:
    return ps.elementwise(lambda *each: functools.reduce(operator.add, each), *terms)


@tf_op("LeakyRelu")
def leaky_relu(x: Op, *, alpha: float = 0.2) -> Op:
    return ng.where(x > 0, x, x * alpha)


@tf_op("ClipByValue")
def clip_by_value(x: Op, low: Op, high: Op) -> Op:
    return ps.elementwise(ng.clip, x, low, high)


@tf_op("Select")
def select(condition: Op, x: Op, y: Op) -> Op:
    """A vector chooses whole rows."""
    return ps.select(ps.unsqueeze(condition, range(ps.rank(condition), ps.rank(x))), x, y)


@tf_op("SelectV2")
def select_broadcasting(condition: Op, x: Op, y: Op) -> Op:
    return ps.select(condition, x, y)


@tf_op("Cast")
def cast(x: Op, *, DstT: DType, Truncate: bool = False) -> Op:
    if Truncate and is_float(x.dtype) and is_float(DstT) and DstT.itemsize < x.dtype.itemsize:
        raise UnsupportedError("a cast that truncates the significand is not supported")
    return ng.cast(x, DstT)


@tf_op("Bucketize")
def bucketize(x: Op, *, boundaries: Sequence[Any]) -> Op:
    edges = ps.constant(boundaries, "float32")
    below = ps.elementwise(ng.less, ps.unsqueeze(x, -1), edges)
    return len(boundaries) - ps.reduce(ng.sum, ng.cast(below, "int32"), -1)
