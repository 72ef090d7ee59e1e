"""Exponentials, logarithms, powers and trigonometry."""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.constructor import Tags, broadcasting_constructor, constructor
from ngraph_ir.op_graph.dtypes import Array, as_float
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.leaves import scalar_value
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER, select

LOG_FLOOR = -50


def _power(x: Array, y: Array) -> Array:
    # NumPy takes the square root for a scalar exponent of 0.5, which differs at -0.0 and -inf.
    return np.power(np.where((y == 0.5) & ((x == 0) | np.isinf(x)), abs(x), x), y)


def _power_by_base(dy: Op, out: Op, x: Op, y: Op) -> Op | None:
    # y * x**(y - 1), where 0 * 0**-1 must not make a NaN.
    exponent = scalar_value(y)
    if exponent is None:
        return dy * (y * select(AND(EQUAL(x, 0), EQUAL(y, 0)), 1, x) ** (y - 1))
    return dy * (exponent * x ** (exponent - 1.0)) if exponent else None


def _power_by_exponent(dy: Op, out: Op, x: Op, y: Op) -> Op:
    return dy * (out * LOG(select(EQUAL(x, 0), 1, x * 1.0)))


def _safelog_by_x(dy: Op, out: Op, x: Op, limit: Op) -> Op:
    above = GREATER(out, limit)
    return select(above, dy / select(above, x, 1), 0)


def _log_from_logits(y: Op) -> Op | None:
    return y._primitive.stable_log(y)


def _safelog_from_logits(y: Op, limit: Op, of_complement: bool = False) -> Op | None:
    direct = y._primitive.stable_log(y, of_complement)
    return None if direct is None else FLOORED(direct, limit)


EXP = Elementwise("exp", np.exp, (lambda dy, out, x: dy * out,), as_float)
EXPM1 = Elementwise("expm1", np.expm1, (lambda dy, out, x: dy * EXP(x),), as_float)
LOG = Elementwise("log", np.log, (lambda dy, out, x: dy / x,), as_float, stabilise=_log_from_logits)
LOG1P = Elementwise("log1p", np.log1p, (lambda dy, out, x: dy / (x + 1.0),), as_float)
SIN = Elementwise("sin", np.sin, (lambda dy, out, x: dy * COS(x),), as_float)
COS: Elementwise = Elementwise("cos", np.cos, (lambda dy, out, x: -dy * SIN(x),), as_float)
TANH = Elementwise("tanh", np.tanh, (lambda dy, out, x: dy * (1 - out * out),), as_float)
ERF = Elementwise(
    "erf",
    np.vectorize(math.erf, otypes=[float]),
    (lambda dy, out, x: dy * (EXP(-x * x) * (2 / math.sqrt(math.pi))),),
    as_float,
)
POWER = Elementwise("power", _power, (_power_by_base, _power_by_exponent), as_float)
SAFELOG = Elementwise(
    "safelog",
    lambda x, limit: np.maximum(np.log(np.maximum(x, 0)), limit),
    (_safelog_by_x, None),
    as_float,
    composition=lambda x, limit: MAXIMUM(LOG(MAXIMUM(x, 0)), limit),
    stabilise=_safelog_from_logits,
)
SAFELOG_COMPLEMENT = Elementwise(
    "safelog_complement",
    lambda x, limit: SAFELOG.evaluate(1 - x, limit),
    (lambda dy, out, x, limit: -_safelog_by_x(dy, out, 1 - x, limit), None),
    as_float,
    composition=lambda x, limit: SAFELOG(1 - x, limit),
    stabilise=lambda x, limit: _safelog_from_logits(x, limit, of_complement=True),
)
# A floor that limits the value and lets the whole gradient through.
FLOORED = Elementwise(
    "floored", np.maximum, (lambda dy, *_: dy, None), composition=MAXIMUM, is_saved=False
)


@constructor
def log(x: Operand, **_: Unpack[Tags]) -> Op:
    """The natural logarithm. That of a softmax or a sigmoid is worked out from the logits."""
    return LOG(x)


@constructor
def safelog(x: Operand, limit: float = LOG_FLOOR, **_: Unpack[Tags]) -> Op:
    """`log(x)`, floored at `limit`. From logits, the floor does not zero the gradient."""
    return SAFELOG(x, limit)


@constructor
def exp(x: Operand, **_: Unpack[Tags]) -> Op:
    """`e ** x`."""
    return EXP(x)


@constructor
def expm1(x: Operand, **_: Unpack[Tags]) -> Op:
    """`exp(x) - 1`, accurate near 0."""
    return EXPM1(x)


@constructor
def log1p(x: Operand, **_: Unpack[Tags]) -> Op:
    """`log(1 + x)`, accurate near 0."""
    return LOG1P(x)


@constructor
def sin(x: Operand, **_: Unpack[Tags]) -> Op:
    """The sine of radians."""
    return SIN(x)


@constructor
def cos(x: Operand, **_: Unpack[Tags]) -> Op:
    """The cosine of radians."""
    return COS(x)


@constructor
def tanh(x: Operand, **_: Unpack[Tags]) -> Op:
    """The hyperbolic tangent."""
    return TANH(x)


@constructor
def erf(x: Operand, **_: Unpack[Tags]) -> Op:
    """The error function."""
    return ERF(x)


@broadcasting_constructor
def power(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x ** y`, in floating point."""
    return POWER(x, y, dtype=dtype)
