"""The tangent, inverse trigonometry and hyperbolic functions, composed of what back ends have."""

from __future__ import annotations

import math
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.constructor import Tags, broadcasting_constructor, constructor
from ngraph_ir.op_graph.dtypes import as_float
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, SIGN, SQRT
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.logic import EQUAL, OR, select
from ngraph_ir.op_graph.ops.polynomials import fitted
from ngraph_ir.op_graph.ops.transcendental import COS, EXP, EXPM1, SIN


def _is_negative(x: Op) -> Op:
    """True of -0.0 too."""
    return OR(x < 0, 1 / x < 0)


def _with_sign_of(x: Op, size: Op) -> Op:
    """For a `size` that is 0 where `x` is."""
    return select(x < 0, -size, select(x > 0, size, x))


def _small_angle(tangent: Op) -> Op:
    """For a tangent from 0 to 1."""
    square = tangent * tangent
    return tangent + tangent * square * fitted("atan", square)


def _atan(x: Op) -> Op:
    size = abs(x)
    is_steep = size > 1
    angle = _small_angle(select(is_steep, 1 / size, size))
    return _with_sign_of(x, select(is_steep, math.pi / 2 - angle, angle))


def _upper_angle(height: Op, x: Op, is_left: Op) -> Op:
    """The angle of a point that is not below the x axis."""
    width = abs(x)
    is_steep = height > width
    ratio = select(is_steep, width, height) / select(is_steep, height, width)
    # 0 / 0 counts as 0, and inf / inf as 1.
    angle = _small_angle(select(EQUAL(height, width), SIGN(height), ratio))
    from_axis = select(is_left, math.pi - angle, angle)
    return select(is_steep, math.pi / 2 + select(is_left, angle, -angle), from_axis)


def _atan2(y: Op, x: Op) -> Op:
    angle = _upper_angle(abs(y), x, _is_negative(x))
    return select(_is_negative(y), -angle, angle)


def _other_side(x: Op) -> Op:
    """sqrt(1 - x * x), without its cancellation near 1."""
    return SQRT((1 - x) * (1 + x))


def _asin(x: Op) -> Op:
    return _atan(x / _other_side(x))


def _over_squared_distance(side: Op, y: Op, x: Op) -> Op:
    """side / (x * x + y * y), whose squares must not overflow or vanish; 0 at the origin."""
    longer = stop_gradient(MAXIMUM(abs(x), abs(y)))
    is_flat = OR(EQUAL(longer, 0), EQUAL(longer, math.inf))
    unit = select(is_flat, 1, longer)
    side, y, x = (select(is_flat, 1, each) / unit for each in (side, y, x))
    return select(is_flat, 0, side / (x * x + y * y) / unit)


def _exp_overflows(size: Op) -> Op:
    """Half of that exponential may still be finite, and is then made from its square root."""
    return size > math.floor(math.log(np.finfo(size.dtype).max))


def _sinh(x: Op) -> Op:
    size = abs(x)
    is_huge = _exp_overflows(size)
    grown = EXPM1(select(is_huge, size * 0.5, size))
    return _with_sign_of(
        x, select(is_huge, grown * 0.5 * grown, (grown + grown / (grown + 1)) * 0.5)
    )


def _cosh(x: Op) -> Op:
    size = abs(x)
    is_huge = _exp_overflows(size)
    grown = EXP(select(is_huge, size * 0.5, size))
    return grown * 0.5 * select(is_huge, grown, 1) + 0.5 / grown


TAN = Elementwise(
    "tan",
    np.tan,
    (lambda dy, out, x: dy * (1 + out * out),),
    as_float,
    composition=lambda x: SIN(x) / COS(x),
)
ATAN = Elementwise(
    "atan", np.arctan, (lambda dy, out, x: dy / (1 + x * x),), as_float, composition=_atan
)
ATAN2 = Elementwise(
    "atan2",
    np.arctan2,
    (
        lambda dy, out, y, x: dy * _over_squared_distance(x, y, x),
        lambda dy, out, y, x: -dy * _over_squared_distance(y, y, x),
    ),
    as_float,
    composition=_atan2,
)
ASIN = Elementwise(
    "asin",
    np.arcsin,
    (lambda dy, out, x: dy / _other_side(x),),
    as_float,
    composition=_asin,
)
ACOS = Elementwise(
    "acos",
    np.arccos,
    (lambda dy, out, x: -dy / _other_side(x),),
    as_float,
    composition=lambda x: _upper_angle(_other_side(x), x, x < 0),
)
SINH = Elementwise("sinh", np.sinh, (lambda dy, out, x: dy * COSH(x),), as_float, composition=_sinh)
COSH: Elementwise = Elementwise(
    "cosh", np.cosh, (lambda dy, out, x: dy * SINH(x),), as_float, composition=_cosh
)


@constructor
def tan(x: Operand, **_: Unpack[Tags]) -> Op:
    """The tangent of radians."""
    return TAN(x)


@constructor
def atan(x: Operand, **_: Unpack[Tags]) -> Op:
    """The inverse tangent, from -pi / 2 to pi / 2."""
    return ATAN(x)


@broadcasting_constructor
def atan2(y: Operand, x: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """The angle of the point (x, y), from -pi to pi. Its derivatives at the origin are 0."""
    return ATAN2(y, x, dtype=dtype)


@constructor
def asin(x: Operand, **_: Unpack[Tags]) -> Op:
    """The inverse sine, from -pi / 2 to pi / 2."""
    return ASIN(x)


@constructor
def acos(x: Operand, **_: Unpack[Tags]) -> Op:
    """The inverse cosine, from 0 to pi."""
    return ACOS(x)


@constructor
def sinh(x: Operand, **_: Unpack[Tags]) -> Op:
    """The hyperbolic sine."""
    return SINH(x)


@constructor
def cosh(x: Operand, **_: Unpack[Tags]) -> Op:
    """The hyperbolic cosine."""
    return COSH(x)
