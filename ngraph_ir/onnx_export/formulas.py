"""Elementwise functions that ONNX lacks, or defines otherwise at their edges."""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.operand_types import working_type
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32, INT32, INT64, UINT64, Array, DType

# Beyond this, erf is 1 in float64. Up to it, quadrature on so many points is exact to rounding.
_ERF_REACH, _ERF_POINTS = 6.0, 40


def converted(b: Shaper, x: Tensor, dtype: DType) -> Tensor:
    """Floats saturate at an integer type's limits, and NaN gives 0. ONNX leaves both open."""
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return b.cast(x, dtype)
    x, (low, high) = b.cast(x, dtypes.widened(x.dtype)), dtypes.extremes(dtype)
    if dtype.itemsize <= 2:
        # A float holds both limits, and a product is quicker than a choice.
        clipped = b.cast(b.map("Clip", x, low, high), INT32)
        return b.cast(b.map("Mul", clipped, b.cast(b.map("Equal", x, x), INT32)), dtype)
    is_high = b.map("GreaterOrEqual", x, float(high))
    inside = b.map("Where", b.map("Or", is_high, b.map("IsNaN", x)), 0, b.map("Max", x, float(low)))
    return b.map("Where", is_high, high, b.cast(inside, dtype))


def ordered(b: Shaper, x: Tensor) -> Tensor:
    """In a type that runtimes can sort, and in the same order."""
    return b.map("Add", b.cast(x, INT64), -(2**63)) if x.dtype == UINT64 else x


def extreme(op_type: str, b: Shaper, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype == BOOL:
        return b.map("Or" if op_type == "Max" else "And", x, y)
    if working_type(op_type, x.dtype) == INT64:
        # ONNX Runtime 1.26 compares only the low halves of these in Max and Min.
        return b.map("Where", b.map("Greater" if op_type == "Max" else "Less", x, y), x, y)
    return b.map(op_type, x, y)


def scattered_maximum(b: Shaper, table: Tensor, places: Tensor, updates: Tensor) -> Tensor:
    """Runtimes may skip NaN in a maximum, so a second one finds where that belongs."""

    def largest(old: Tensor, new: Tensor) -> Tensor:
        return b.node("ScatterElements", [old, places, new], old.shape, reduction="max")

    result = largest(ordered(b, table), ordered(b, updates))
    if table.dtype == UINT64:
        return b.cast(b.map("Add", result, -(2**63)), UINT64)
    if not dtypes.is_float(table.dtype):
        return result
    old, new = (
        b.cast(b.map("IsNaN", b.cast(x, dtypes.widened(x.dtype))), INT32) for x in (table, updates)
    )
    return b.map("Where", b.cast(largest(old, new), BOOL), math.nan, result)


def is_bounded(b: Shaper, x: Tensor, bound: float = math.inf) -> Tensor:
    """Whether the magnitudes of all elements add up to less than `bound`, which NaN does not."""
    return b.map("Less", b.node("ReduceL1", [x], (), keepdims=0), bound)


def multiply(b: Shaper, x: Tensor, y: Tensor) -> Tensor:
    """A factor of 1 is left out: ONNX Runtime's optimiser breaks `(1 * x) * (1 / y)`."""
    for kept, factor in (x, y), (y, x):
        if not factor.shape and factor.number == 1:
            return kept
    return b.map("Mul", x, y)


def absolute(b: Shaper, x: Tensor) -> Tensor:
    return x if x.dtype.kind in "ub" else b.map("Abs", x)


def sign(b: Shaper, x: Tensor) -> Tensor:
    if x.dtype.kind == "u":
        return b.cast(b.cast(x, BOOL), x.dtype)
    return b.map("Sign", x)


def relu(b: Shaper, x: Tensor) -> Tensor:
    if dtypes.is_float(x.dtype):
        return b.map("Relu", x)
    return extreme("Max", b, x, b.constant(0, x.dtype))


def _has_other_sign(b: Shaper, rest: Tensor, y: Tensor) -> Tensor:
    differs = b.map("Xor", b.map("Less", rest, 0), b.map("Less", y, 0))
    return b.map("And", b.map("Not", b.map("Equal", rest, 0)), differs)


def _is_positive(y: Tensor) -> bool:
    return y.value is not None and bool((y.value > 0).all())


def _safe_divisor(b: Shaper, y: Tensor) -> Tensor:
    """1 in place of 0 and -1, which can stop a processor."""
    if _is_positive(y):
        return y
    traps = b.map("Equal", y, 0)
    if y.dtype.kind == "i":
        traps = b.map("Or", traps, b.map("Equal", y, -1))
    return b.map("Where", traps, 1, y)


def mod(b: Shaper, x: Tensor, y: Tensor) -> Tensor:
    if not dtypes.is_float(x.dtype):
        return b.map("Mod", x, _safe_divisor(b, y))
    rest = b.map("Mod", x, y, fmod=1)
    return b.map("Where", _has_other_sign(b, rest, y), b.map("Add", rest, y), rest)


def floordivide(b: Shaper, x: Tensor, y: Tensor) -> Tensor:
    if dtypes.is_float(x.dtype):
        rest = b.map("Mod", x, y, fmod=1)
        whole = b.map("Div", b.map("Sub", x, rest), y)
        whole = b.map("Sub", whole, b.cast(_has_other_sign(b, rest, y), x.dtype))
        return b.map("Where", b.map("Equal", y, 0), b.map("Div", x, y), b.map("Round", whole))
    divisor = _safe_divisor(b, y)
    whole = b.map("Div", x, divisor)
    if x.dtype.kind == "i":
        rest = b.map("Sub", x, b.map("Mul", whole, divisor))
        whole = b.map("Sub", whole, b.cast(_has_other_sign(b, rest, divisor), x.dtype))
    # Where 1 has stood in for the divisor, the quotient is the product with it.
    if divisor is y:
        return whole
    return b.map("Where", b.map("Equal", divisor, y), whole, b.map("Mul", x, y))


def power(b: Shaper, x: Tensor, y: Tensor) -> Tensor:
    if y.number in (2, 3) and not y.shape:
        square = b.map("Mul", x, x)
        return square if y.number == 2 else b.map("Mul", square, x)
    return b.map("Pow", x, y)


def expm1(b: Shaper, x: Tensor) -> Tensor:
    """`tanh(x / 2) * (exp(x) + 1)` does not cancel near 0."""
    grown = b.map("Exp", x)
    near = b.map("Mul", b.map("Tanh", b.map("Mul", x, 0.5)), b.map("Add", grown, 1))
    return b.map("Where", b.map("Less", b.map("Abs", x), 1), near, b.map("Sub", grown, 1))


def log1p(b: Shaper, x: Tensor) -> Tensor:
    """The logarithm of the rounded sum, corrected by what the rounding has lost."""
    total = b.map("Add", x, 1)
    rough = b.map("Log", total)
    lost = b.map("Div", b.map("Sub", x, b.map("Sub", total, 1)), total)
    return b.map("Where", b.map("IsInf", rough), rough, b.map("Add", rough, lost))


def cos(b: Shaper, x: Tensor) -> Tensor:
    """ONNX Runtime 1.26 has a sine in float64, but no cosine."""
    if x.dtype == FLOAT32:
        return b.map("Cos", x)
    half = b.map("Sin", b.map("Mul", x, 0.5))
    return b.map("Sub", 1, b.map("Mul", b.map("Add", half, half), half))


def tan(b: Shaper, x: Tensor) -> Tensor:
    """Near a pole, the float64 cosine above has few digits, and `sin(2x) / 2 sin(x)` has all."""
    if x.dtype == FLOAT32:
        return b.map("Tan", x)
    sine = b.map("Sin", x)
    cosine = b.map("Div", b.map("Sin", b.map("Add", x, x)), b.map("Add", sine, sine))
    return b.map("Div", sine, b.map("Where", b.map("IsNaN", cosine), cos(b, x), cosine))


def sigmoid(b: Shaper, x: Tensor) -> Tensor:
    """In float64, ONNX Runtime's own loses the digits of small results."""
    if x.dtype == FLOAT32:
        return b.map("Sigmoid", x)
    return b.map("Div", 1, b.map("Add", b.map("Exp", b.map("Neg", x)), 1))


def erf(b: Shaper, x: Tensor) -> Tensor:
    """Runtimes have it only in float32. In float64 it is its integral, by Gauss and Legendre."""
    if x.dtype == FLOAT32:
        return b.map("Erf", x)
    points, weights = _legendre_rule()
    inside = b.map("Min", b.map("Max", x, -_ERF_REACH), _ERF_REACH)
    squares = b.reshape(b.map("Mul", inside, inside), [*x.shape, 1])
    heights = b.map("Exp", b.map("Mul", squares, b.constant(-(points**2))))
    terms = b.map("Mul", heights, b.constant(weights * 2 / math.sqrt(math.pi)))
    area = b.map("Mul", inside, b.reshape(b.reduce("ReduceSum", terms, [len(x.shape)]), x.shape))
    return b.map(
        "Where", b.map("GreaterOrEqual", b.map("Abs", x), _ERF_REACH), b.map("Sign", x), area
    )


def _legendre_rule() -> tuple[Array, Array]:
    """The positive points and their weights. NumPy's own weights are off by many roundings."""
    legendre = np.polynomial.legendre
    points = legendre.leggauss(_ERF_POINTS)[0][_ERF_POINTS // 2 :]
    slopes = legendre.Legendre.basis(_ERF_POINTS).deriv()(points.astype(np.longdouble))
    return points, (2 / ((1 - points) * (1 + points) * slopes**2)).astype(float)
