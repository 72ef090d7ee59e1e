"""When a value with several users is better computed again by each than stored."""

from __future__ import annotations

from collections.abc import Container

from ngraph_ir.transformers.loops.expressions import Buffer, Expr, nodes

_QUICK = frozenset(
    {"const", "load", "add", "subtract", "multiply", "negative", "maximum", "minimum", "select"}
    | {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "cast"}
)
_MAX_OPERATIONS = 12
# Fewer elements than this stay in the cache, where storing them costs next to nothing.
_MIN_ELEMENTS = 32768
# An operand that is this many times smaller than the value, such as a bias, is read for free.
_SMALL = 16


def is_worth_repeating(value: Expr, elements: int, reread: Container[Buffer]) -> bool:
    """True of a few quick steps from one stored tensor: each user reads as much as it would have,
    and a write is saved. This is how normalising and rectifying vanish into their neighbours.

    The tensor must be among those that are `reread` anyway, or the value could take its place.
    """
    if elements < _MIN_ELEMENTS or value.size > _MAX_OPERATIONS:
        return False
    parts = nodes([value])
    large = {part.buffer for part in parts if part.buffer and part.buffer.size * _SMALL > elements}
    if len(large) != 1 or any(part.kind not in _QUICK for part in parts):
        return False
    (source,) = large
    # State that is read later could not be updated in place.
    is_kept = source.producer is not None and source in reread
    return is_kept and source.dtype.itemsize <= value.dtype.itemsize
