"""When a value with several users is better computed again by each than stored."""

from __future__ import annotations

from collections.abc import Container

from ngraph_ir.op_graph.symbolic import (
    hint,
)
from ngraph_ir.transformers.loops.decoding import variables
from ngraph_ir.transformers.loops.expressions import (
    ApplyExpr,
    Buffer,
    ConstExpr,
    Expr,
    IndexExpr,
    LoadExpr,
    nodes,
)
from ngraph_ir.transformers.machine import Machine

_QUICK = frozenset(
    {"add", "subtract", "multiply", "negative", "maximum", "minimum", "select"}
    | {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "cast"}
    | {"and", "or", "not"}
)
_MAX_OPERATIONS = 12
_TYPICAL_ELEMENT_BYTES = 4
# An operand that is this many times smaller than the value, such as a bias, is read for free.
_SMALL = 16


def is_worth_repeating(
    value: Expr, elements: int, reread: Container[Buffer], machine: Machine
) -> bool:
    """True of a few quick steps from one stored tensor: each user reads as much as it would have,
    and a write is saved. This is how normalising and rectifying vanish into their neighbours.

    The tensor must be among those that are `reread` anyway, or the value could take its place.
    """
    # Storing what stays in the cache costs next to nothing.
    if elements * _TYPICAL_ELEMENT_BYTES < machine.cache_bytes or value.size > _MAX_OPERATIONS:
        return False
    parts = nodes([value])
    large = {
        part.buffer for part in parts if part.buffer and hint(part.buffer.size) * _SMALL > elements
    }
    if len(large) != 1 or not all(map(_is_quick, parts)):
        return False
    (source,) = large
    # State that is read later could not be updated in place.
    is_kept = source.producer is not None and source in reread
    return is_kept and source.dtype.itemsize <= value.dtype.itemsize


def is_outer(value: Expr) -> bool:
    """True of a few quick steps from operands that each lack one of its loops, as a mask that
    compares positions is. Stored, it would take far more memory than they do."""
    if value.size > _MAX_OPERATIONS:
        return False
    parts = nodes([value])
    if not all(_is_quick(part) or isinstance(part, IndexExpr) for part in parts):
        return False
    loops = variables(value)
    return len(loops) > 1 and all(variables(part) < loops for part in parts if part.index)


def _is_quick(part: Expr) -> bool:
    if isinstance(part, ApplyExpr):
        return part.function in _QUICK
    return isinstance(part, ConstExpr | LoadExpr)
