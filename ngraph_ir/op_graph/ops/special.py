"""Functions of probability, composed of what back ends have."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.constructor import Tags, broadcasting_constructor, constructor
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array, as_float
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.activations import SIGMOID
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, MINIMUM, ROUND
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.polynomials import fitted, polynomial
from ngraph_ir.op_graph.ops.transcendental import EXP, LOG, LOG1P, SIN
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

# The Bernoulli numbers B2, B4, B6 and so on.
_BERNOULLI = (
    *(1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66),
    *(-691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330),
)
# From here on, a series in those is exact in float64.
_ASYMPTOTIC = 8
# The coefficients of higher derivatives of lgamma overflow float64.
_MAX_ORDER = 150


class _Functions(NamedTuple):
    """NumPy lacks the gamma functions, so one formula serves for arrays and for ops."""

    where: Callable[..., Any]
    log: Callable[..., Any]
    sin: Callable[..., Any]
    round: Callable[..., Any]


_OF_ARRAYS = _Functions(np.where, np.log, np.sin, np.rint)
_OF_OPS = _Functions(select, LOG, SIN, ROUND)


def _lgamma(x: Any, f: _Functions) -> Any:
    """In float64. Below 1/2 it follows from gamma(x) * gamma(1 - x) = pi / sin(pi * x)."""
    is_reflected = x < 0.5
    w = f.where(is_reflected, 1 - x, x)
    log_of_half = f.log(w * 0.5)
    # With the two roots factored out, results near them keep their digits.
    near = (w - 1) * (w - 2) * fitted("lgamma", log_of_half) + 0.0
    inverse = 1 / w
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI[:8], 1)]
    rest = inverse * polynomial(series, inverse * inverse) + (math.log(2 * math.pi) - 1) / 2
    direct = f.where(w < _ASYMPTOTIC, near, (w - 0.5) * (log_of_half + (math.log(2) - 1)) + rest)
    to_pole = abs(x - f.round(x))
    sine = f.where(to_pole < 1e-9, to_pole, f.sin(to_pole * math.pi) / math.pi)
    return f.where(is_reflected, f.where(to_pole > 0, -f.log(sine) - direct, math.inf), direct)


def _polygamma(order: int, x: Any, f: _Functions) -> Any:
    """In float64. A sum over the nearest poles leads to where the asymptotic series holds."""
    is_reflected = x < 0
    w, steps = f.where(is_reflected, 1 - x, x), _ASYMPTOTIC + order
    inverse = 1 / (w + steps)
    series = [
        b * math.comb(2 * k + order, order) / (2 * k + order) for k, b in enumerate(_BERNOULLI, 1)
    ]
    total = inverse * (0.5 + inverse * polynomial(series, inverse * inverse))
    total = (total + 1 / order) * _power(inverse, order) if order else total - f.log(w + steps)
    for step in reversed(range(steps)):
        total = total + _power(1 / (w + step if step else w), order + 1)
    total = total * float(math.factorial(order))
    to_pole = x - f.round(x)
    cotangent = f.sin((0.5 - abs(to_pole)) * math.pi) / f.sin(to_pole * math.pi)
    poles = polynomial(_cotangent_derivative(order), cotangent * cotangent)
    if order % 2:
        return f.where(is_reflected, poles - total, total)
    reflected = f.where(abs(to_pole) > 0, poles * cotangent - total, math.nan)
    return f.where(is_reflected, reflected, -total)


def _power(x: Any, exponent: int) -> Any:
    if exponent == 1:
        return x
    even = _power(x * x, exponent // 2)
    return even * x if exponent % 2 else even


@functools.cache
def _cotangent_derivative(order: int) -> list[float]:
    """Of -pi * cot(pi * x), in powers of that cotangent. Every other one is 0, and is left out."""
    found = np.polynomial.Polynomial([0, -math.pi])
    for _ in range(order):
        found = found.deriv() * np.polynomial.Polynomial([-math.pi, 0, -math.pi])
    return list(map(float, found.coef[1 - order % 2 :: 2]))


@dataclass(frozen=True, eq=False)
class Polygamma(Primitive):
    """A derivative of lgamma: the first if `order` is 0."""

    order: int

    saved_as = SavedForm("polygamma", order=int)

    def result_type(self, *args: Op) -> TensorType:
        if not 0 <= self.order <= _MAX_ORDER:
            raise GraphError.at_source(f"lgamma has at most {_MAX_ORDER + 1} derivatives")
        return super().result_type(*args)

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(as_float(op.dtype))]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        with np.errstate(all="ignore"):
            found = _polygamma(self.order, values[0].astype(FLOAT64), _OF_ARRAYS)
        return dtypes.convert(found, op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return dy * Op(Polygamma(self.order + 1), args[0])

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        return converted(_polygamma(self.order, converted(x, FLOAT64), _OF_OPS), x.dtype)


def _lgamma_of_array(x: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(_lgamma(x.astype(FLOAT64), _OF_ARRAYS))


def _erfc(x: Op) -> Op:
    """exp(-x * x) / (1 + x * slope), for a slope that grows from 1.13 to 1.77."""
    # The result is 0 from `end` on. Below it, a multiple of 1 / `grid` has an exact square.
    end, grid = (10.25, 2.0**8) if x.dtype == FLOAT32 else (27.5, 2.0**21)
    size = MINIMUM(abs(x), end)
    square, coarse = size * size, ROUND(size * grid) * (1 / grid)
    # The exponential would magnify what the square has lost to rounding.
    lost = (coarse * coarse - square) + (size - coarse) * (size + coarse)
    scaled = size * fitted("erfc", (size - 3) / (size + 3))
    tail = EXP(-square) / (1 + (scaled + lost * (1 + scaled)))
    return select(x < 0, 2 - tail, tail)


def _gap(x: Op, y: Op) -> Op:
    """x - y, but 0 for equal infinities."""
    return select(AND(EQUAL(x, y), EQUAL(abs(x), math.inf)), 0, x - y)


ERFC = Elementwise(
    "erfc",
    np.vectorize(math.erfc, otypes=[float]),
    (lambda dy, out, x: dy * (EXP(-x * x) * (-2 / math.sqrt(math.pi))),),
    as_float,
    composition=_erfc,
)
LGAMMA = Elementwise(
    "lgamma",
    _lgamma_of_array,
    (lambda dy, out, x: dy * Op(Polygamma(0), x),),
    as_float,
    composition=lambda x: _lgamma(converted(x, FLOAT64), _OF_OPS),
)
LOGADDEXP = Elementwise(
    "logaddexp",
    np.logaddexp,
    (
        lambda dy, out, x, y: dy * SIGMOID(_gap(x, y)),
        lambda dy, out, x, y: dy * SIGMOID(_gap(y, x)),
    ),
    as_float,
    composition=lambda x, y: MAXIMUM(x, y) + LOG1P(EXP(-abs(_gap(x, y)))),
)


@constructor
def erfc(x: Operand, **_: Unpack[Tags]) -> Op:
    """`1 - erf(x)`, accurate where that is tiny."""
    return ERFC(x)


@constructor
def lgamma(x: Operand, **_: Unpack[Tags]) -> Op:
    """The logarithm of the gamma function's magnitude; infinite at 0, -1, -2 and so on."""
    return LGAMMA(x)


@broadcasting_constructor
def logaddexp(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`log(exp(x) + exp(y))`, without overflow."""
    return LOGADDEXP(x, y, dtype=dtype)
