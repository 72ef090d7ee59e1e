"""Lengths that a call decides. `Length` is the one type for them, from axes to kernels."""

from ngraph_ir.op_graph.symbolic.assumptions import Assumptions
from ngraph_ir.op_graph.symbolic.formulas import formula_of
from ngraph_ir.op_graph.symbolic.length import (
    Length,
    Symbolic,
    UndecidedError,
    are_equal,
    ceil_div,
    coincide,
    differ,
    exceeds,
    greatest,
    hint,
    is_at_most,
    least,
    positive_part,
    product,
    scaled,
    settled,
    simplest,
    symbol,
    unit_of,
)

__all__ = [
    "Assumptions",
    "Length",
    "Symbolic",
    "UndecidedError",
    "are_equal",
    "ceil_div",
    "coincide",
    "differ",
    "exceeds",
    "formula_of",
    "greatest",
    "hint",
    "is_at_most",
    "least",
    "positive_part",
    "product",
    "scaled",
    "settled",
    "simplest",
    "symbol",
    "unit_of",
]
