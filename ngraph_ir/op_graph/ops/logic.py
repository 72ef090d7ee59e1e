"""Comparisons, logic and selection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.constructor import Tags, broadcasting_constructor, constructor
from ngraph_ir.op_graph.dtypes import BOOL, DType, as_dtype, as_float
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.operands import common_dtype, converted, operand_as, valued
from ngraph_ir.op_graph.primitive import Argument


class _Selection(Elementwise):
    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(BOOL), Argument(op.dtype), Argument(op.dtype)]


def _as_bool(dtype: DType) -> DType:
    return BOOL


EQUAL = Elementwise("equal", np.equal, is_predicate=True)
NOT_EQUAL = Elementwise("not_equal", np.not_equal, is_predicate=True)
LESS = Elementwise("less", np.less, is_predicate=True)
LESS_EQUAL = Elementwise("less_equal", np.less_equal, is_predicate=True)
GREATER = Elementwise("greater", np.greater, is_predicate=True)
GREATER_EQUAL = Elementwise("greater_equal", np.greater_equal, is_predicate=True)
AND = Elementwise("and", np.logical_and, domain=_as_bool, is_predicate=True)
OR = Elementwise("or", np.logical_or, domain=_as_bool, is_predicate=True)
NOT = Elementwise("not", np.logical_not, domain=_as_bool, is_predicate=True)
ISNAN = Elementwise(
    "isnan", np.isnan, domain=as_float, is_predicate=True, composition=lambda x: NOT_EQUAL(x, x)
)
ISFINITE = Elementwise(
    "isfinite",
    np.isfinite,
    domain=as_float,
    is_predicate=True,
    composition=lambda x: LESS(abs(x), np.inf),
)
SELECT = _Selection(
    "select",
    np.where,
    (
        None,
        lambda dy, out, condition, x, y: select(condition, dy, 0),
        lambda dy, out, condition, x, y: select(condition, 0, dy),
    ),
)


def select(condition: Op, x: Operand, y: Operand) -> Op:
    dtype = common_dtype([x, y])
    return Op(SELECT, condition, operand_as(x, dtype), operand_as(y, dtype))


def _truth(x: Operand) -> Op:
    return converted(valued(x), BOOL)


def _indicator(predicate: Op, dtype: DTypeLike | None) -> Op:
    return converted(predicate, as_dtype(dtype, BOOL))


@broadcasting_constructor
def where(condition: Operand, x: Operand, y: Operand, **_: Unpack[Tags]) -> Op:
    """`x` where `condition` is not zero, and `y` elsewhere."""
    return select(_truth(condition), x, y)


@broadcasting_constructor
def equal(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x == y`."""
    return _indicator(EQUAL(x, y), dtype)


@broadcasting_constructor
def not_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x != y`."""
    return _indicator(NOT_EQUAL(x, y), dtype)


@broadcasting_constructor
def less(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x < y`."""
    return _indicator(LESS(x, y), dtype)


@broadcasting_constructor
def less_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x <= y`."""
    return _indicator(LESS_EQUAL(x, y), dtype)


@broadcasting_constructor
def greater(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x > y`."""
    return _indicator(GREATER(x, y), dtype)


@broadcasting_constructor
def greater_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where `x >= y`."""
    return _indicator(GREATER_EQUAL(x, y), dtype)


@broadcasting_constructor
def logical_and(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where neither operand is zero."""
    return _indicator(AND(_truth(x), _truth(y)), dtype)


@broadcasting_constructor
def logical_or(x: Operand, y: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """True where either operand is not zero."""
    return _indicator(OR(_truth(x), _truth(y)), dtype)


@constructor
def logical_not(x: Operand, **_: Unpack[Tags]) -> Op:
    """True where `x` is zero."""
    return NOT(_truth(x))


@constructor
def isnan(x: Operand, **_: Unpack[Tags]) -> Op:
    """True where `x` is NaN."""
    return ISNAN(x)


@constructor
def isfinite(x: Operand, **_: Unpack[Tags]) -> Op:
    """True where `x` is neither NaN nor infinite."""
    return ISFINITE(x)
