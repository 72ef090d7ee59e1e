"""Expressions that only widen a stored tensor, and so cost less to repeat than to store."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.transformers.loops.expressions import (
    ApplyExpr,
    Expr,
    IndexExpr,
    LoadExpr,
    NibbleExpr,
    Var,
    indices_in,
    nodes,
)

_STEPS = frozenset({"cast", "add", "subtract", "multiply"})
_MAX_SIZE = 24


def codes_in(value: Expr) -> LoadExpr | None:
    """The load that `value` widens, by casts, zero points and scales. It is each step's first."""
    if value.size > _MAX_SIZE:
        return None
    codes, parameters = value, list[Expr]()
    while isinstance(codes, ApplyExpr) and codes.function in _STEPS:
        codes, *others = codes.args
        parameters += others
    is_packed = isinstance(codes, NibbleExpr)
    if is_packed and codes.children()[1:]:
        return None
    codes = codes.args[0] if is_packed else codes
    if not isinstance(codes, LoadExpr) or codes.dtype == BOOL:
        return None
    if not all(isinstance(block, IndexExpr) and not block.size for block in codes.children()):
        return None
    if not (codes.size or is_packed or codes.dtype.itemsize < min(value.dtype.itemsize, 4)):
        return None
    others_read = [node.buffer for node in nodes(parameters) if node.buffer]
    is_largest = all(hint(buffer.size) <= hint(codes.buffer.size) for buffer in others_read)
    return (
        codes if is_largest and all(variables(x) <= variables(codes) for x in parameters) else None
    )


def decodes_input(value: Expr) -> bool:
    """Whether it widens a constant, an argument or state."""
    codes = codes_in(value)
    return codes is not None and codes.buffer.producer is None


def variables(value: Expr) -> set[Var]:
    return {term for index in indices_in(value) for term, _ in index.terms if isinstance(term, Var)}
