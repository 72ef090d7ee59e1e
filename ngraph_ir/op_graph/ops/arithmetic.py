"""Elementwise arithmetic."""

from __future__ import annotations

from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.constructor import Tags, broadcasting_constructor, constructor
from ngraph_ir.op_graph.dtypes import as_float, as_number, is_float
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, LESS, select
from ngraph_ir.op_graph.ops.operands import valued


def _if_winner(wins: Op, dy: Op, x: Op, y: Op) -> Op:
    """The gradient of an extremum: all to the winner, and half each on a tie."""
    return select(wins, dy, select(EQUAL(x, y), dy * 0.5, 0))


class _Rounding(Elementwise):
    """It leaves integers as they are."""

    def __call__(self, *operands: Operand, dtype: DTypeLike | None = None) -> Op:
        op = valued(operands[0])
        return super().__call__(op, dtype=dtype) if is_float(op.dtype) else op


ADD = Elementwise("add", np.add, (lambda dy, *_: dy, lambda dy, *_: dy))
SUBTRACT = Elementwise("subtract", np.subtract, (lambda dy, *_: dy, lambda dy, *_: -dy), as_number)
MULTIPLY = Elementwise(
    "multiply", np.multiply, (lambda dy, out, x, y: dy * y, lambda dy, out, x, y: dy * x)
)
DIVIDE = Elementwise(
    "divide",
    np.divide,
    (lambda dy, out, x, y: dy / y, lambda dy, out, x, y: -(dy / y) * out),
    as_float,
)
FLOORDIVIDE = Elementwise("floordivide", np.floor_divide, domain=as_number)
MOD = Elementwise(
    "mod", np.mod, (lambda dy, *_: dy, lambda dy, out, x, y: -dy * (x // y)), as_number
)
MAXIMUM = Elementwise(
    "maximum",
    np.maximum,
    (
        lambda dy, out, x, y: _if_winner(GREATER(x, y), dy, x, y),
        lambda dy, out, x, y: _if_winner(GREATER(y, x), dy, x, y),
    ),
    keeps_bool=True,
)
MINIMUM = Elementwise(
    "minimum",
    np.minimum,
    (
        lambda dy, out, x, y: _if_winner(LESS(x, y), dy, x, y),
        lambda dy, out, x, y: _if_winner(LESS(y, x), dy, x, y),
    ),
    keeps_bool=True,
)
NEGATIVE = Elementwise("negative", np.negative, (lambda dy, out, x: -dy,), as_number)
ABSOLUTE = Elementwise("absolute", np.absolute, (lambda dy, out, x: dy * SIGN(x),))
SIGN: Elementwise = Elementwise("sign", np.sign, domain=as_number)
SQUARE = Elementwise(
    "square", np.square, (lambda dy, out, x: dy * (x * 2),), as_number, composition=lambda x: x * x
)
RECIPROCAL = Elementwise(
    "reciprocal",
    np.reciprocal,
    (lambda dy, out, x: -dy * out * out,),
    as_float,
    composition=lambda x: 1 / x,
)
SQRT = Elementwise("sqrt", np.sqrt, (lambda dy, out, x: dy * 0.5 / out,), as_float)
RSQRT = Elementwise(
    "rsqrt",
    lambda x: 1 / np.sqrt(x),
    (lambda dy, out, x: dy * (out * -0.5) * out * out,),
    as_float,
    composition=lambda x: 1 / SQRT(x),
)
FLOOR = _Rounding("floor", np.floor, domain=as_float)
CEIL = _Rounding("ceil", np.ceil, domain=as_float)
ROUND = _Rounding("round", np.rint, domain=as_float)


@broadcasting_constructor
def add(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x + y`."""
    return ADD(x, y, dtype=dtype)


@broadcasting_constructor
def subtract(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x - y`."""
    return SUBTRACT(x, y, dtype=dtype)


@broadcasting_constructor
def multiply(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x * y`."""
    return MULTIPLY(x, y, dtype=dtype)


@broadcasting_constructor
def divide(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x / y`, in floating point."""
    return DIVIDE(x, y, dtype=dtype)


@broadcasting_constructor
def floordivide(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x // y`, rounded toward minus infinity. An integer divided by zero gives 0."""
    return FLOORDIVIDE(x, y, dtype=dtype)


@broadcasting_constructor
def mod(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """`x % y`, with the sign of `y`. An integer modulo zero gives 0."""
    return MOD(x, y, dtype=dtype)


@broadcasting_constructor
def maximum(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """The larger operand, or NaN if either is."""
    return MAXIMUM(x, y, dtype=dtype)


@broadcasting_constructor
def minimum(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """The smaller operand, or NaN if either is."""
    return MINIMUM(x, y, dtype=dtype)


@constructor
def negative(x: Operand, **_: Unpack[Tags]) -> Op:
    """`-x`."""
    return NEGATIVE(x)


@constructor
def absolute(x: Operand, **_: Unpack[Tags]) -> Op:
    """`abs(x)`; its derivative at 0 is 0."""
    return ABSOLUTE(x)


@constructor
def sign(x: Operand, **_: Unpack[Tags]) -> Op:
    """-1, 0 or 1."""
    return SIGN(x)


@constructor
def square(x: Operand, **_: Unpack[Tags]) -> Op:
    """`x * x`."""
    return SQUARE(x)


@constructor
def reciprocal(x: Operand, **_: Unpack[Tags]) -> Op:
    """`1 / x`."""
    return RECIPROCAL(x)


@constructor
def sqrt(x: Operand, **_: Unpack[Tags]) -> Op:
    """The square root."""
    return SQRT(x)


@constructor
def rsqrt(x: Operand, **_: Unpack[Tags]) -> Op:
    """`1 / sqrt(x)`."""
    return RSQRT(x)


@constructor
def floor(x: Operand, **_: Unpack[Tags]) -> Op:
    """The nearest whole number that is not above `x`."""
    return FLOOR(x)


@constructor
def ceil(x: Operand, **_: Unpack[Tags]) -> Op:
    """The nearest whole number that is not below `x`."""
    return CEIL(x)


@constructor
def round(x: Operand, **_: Unpack[Tags]) -> Op:
    """The nearest whole number; halves go to the even one."""
    return ROUND(x)


@broadcasting_constructor
def clip(
    x: Operand, min: Operand | None = None, max: Operand | None = None, **_: Unpack[Tags]
) -> Op:
    """`minimum(maximum(x, min), max)`; either bound may be None."""
    op = valued(x)
    if min is not None:
        op = MAXIMUM(op, min)
    return op if max is None else MINIMUM(op, max)
