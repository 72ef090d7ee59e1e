"""What ops compute from small arrays whose elements may be free lengths."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32, Array, DType, is_float
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    UndecidedError,
    are_equal,
    ceil_div,
    greatest,
    is_at_most,
    least,
    positive_part,
    scaled,
)

# Files write "to the end" as a huge bound. No axis is longer than this.
ENDLESS = 2**31 - 2


def _least(a: Length, b: Length) -> Length:
    for free, bound in (a, b), (b, a):
        if isinstance(free, Symbolic) and isinstance(bound, int) and bound >= ENDLESS:
            return free
    return least(a, b)


MOVES = (Identity, Broadcast, Relabel, Merge, Split, Slice, Window, Concat)
_REDUCING = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floordivide": operator.floordiv,
    "mod": operator.mod,
    "negative": operator.neg,
    "absolute": lambda n: greatest(n, -n),
    "sign": lambda n: least(greatest(n, -1), 1),
    "minimum": _least,
    "maximum": greatest,
    "floor": lambda n: n,
    "ceil": lambda n: n,
}
# From whether `a < b` and whether `a == b`, which are each 1 or 0.
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "equal": lambda less, equal, a, b: equal(a, b),
    "not_equal": lambda less, equal, a, b: 1 - equal(a, b),
    "less": lambda less, equal, a, b: less(a, b),
    "less_equal": lambda less, equal, a, b: 1 - less(b, a),
    "greater": lambda less, equal, a, b: less(b, a),
    "greater_equal": lambda less, equal, a, b: 1 - less(a, b),
    "not": lambda less, equal, a: equal(a, 0),
    "and": lambda less, equal, a, b: (1 - equal(a, 0)) * (1 - equal(b, 0)),
    "or": lambda less, equal, a, b: 1 - equal(a, 0) * equal(b, 0),
    "select": lambda less, equal, condition, a, b: a + equal(condition, 0) * (b - a),
}


@dataclass(frozen=True)
class Fraction:
    """A float that is `length * factor / divisor`. One of the last two is 1."""

    length: Symbolic
    factor: float
    divisor: int
    dtype: DType

    def pinned(self) -> Any:
        kind = self.dtype.type
        return kind(operator.index(self.length)) * kind(self.factor) / kind(self.divisor)

    def rounded(self, name: str) -> Length:
        if self.factor == 1:
            return (ceil_div if name == "ceil" else operator.floordiv)(self.length, self.divisor)
        if name == "ceil":
            raise _Inexpressible
        return scaled(self.length, self.factor, in_float32=self.dtype == FLOAT32)

    def __int__(self) -> int:
        return int(self.pinned())


class _Inexpressible(Exception):
    """No length gives the result."""


def on_lengths(op: Op, args: list[Array], may_ask: bool) -> Any:
    """The value of `op`, or None if it takes numbers. Only if it `may_ask` are guards made."""
    primitive = op._primitive
    if isinstance(primitive, MOVES) or (isinstance(primitive, Gather) and args[1].dtype != object):
        return primitive.reference(op, *args)
    try:
        if isinstance(primitive, Cast):
            return np.frompyfunc(lambda n: _cast(n, op.dtype, may_ask), 1, 1)(args[0])
        if isinstance(primitive, Reduce) and len(op.args[0].axes) == len(primitive.over) == 1:
            name = _REDUCING[primitive.kind]
            combine = np.frompyfunc(lambda *n: _element(name, n, op.dtype, may_ask), 2, 1)
            return combine.reduce(args[0])
        if isinstance(primitive, Elementwise):
            operands = [aligned(v, x.axes, op.axes) for x, v in zip(op.args, args, strict=True)]
            name = primitive.name
            each = np.frompyfunc(lambda *n: _element(name, n, op.dtype, may_ask), len(args), 1)
            return each(*operands)
    except _Inexpressible:
        pass
    return None


def _cast(n: Any, dtype: DType, may_ask: bool) -> Any:
    if dtype == BOOL:
        return _element("not_equal", (n, 0), dtype, may_ask)
    if not isinstance(n, Symbolic | Fraction):
        return np.asarray(n).astype(dtype).item()
    if dtype.itemsize < 4 or (isinstance(n, Fraction) and is_float(dtype)):
        raise _Inexpressible
    if dtype.kind == "u" and isinstance(n, Symbolic) and not is_at_most(0, n):
        raise _Inexpressible
    return n.rounded("floor") if isinstance(n, Fraction) else n


def _element(name: str, operands: tuple[Any, ...], dtype: DType, may_ask: bool) -> Any:
    first, last = operands[0], operands[-1]
    if name == "select" and not isinstance(first, Symbolic | Fraction):
        return operands[1] if first else last
    if isinstance(first, Fraction) and name in ("floor", "ceil"):
        return first.rounded(name)
    if is_float(dtype) and name in ("multiply", "divide"):
        if not any(isinstance(n, Symbolic | Fraction) for n in operands):
            x, y = map(dtype.type, operands)
            return x * y if name == "multiply" else x / y
        if name == "divide" or not all(map(is_whole, operands)):
            return _fraction(name, first, last, dtype)
    if not all(map(is_whole, operands)) or (name in ("floordivide", "mod") and last == 0):
        raise _Inexpressible
    lengths = [n if isinstance(n, Symbolic) else int(n) for n in operands]
    if name in _COMPARISONS:
        tests = (is_less, _is_equal) if may_ask else (_proved_less, _proved_equal)
        return _COMPARISONS[name](*tests, *lengths)
    if name not in _ARITHMETIC:
        raise _Inexpressible
    return _ARITHMETIC[name](*lengths)


def _fraction(name: str, x: Any, y: Any, dtype: DType) -> Fraction:
    if name == "multiply" and isinstance(y, Symbolic):
        x, y = y, x
    is_plain = isinstance(x, Symbolic) and not isinstance(y, Symbolic | Fraction)
    if not (is_plain and is_at_most(0, x) and 0 < y < ENDLESS):
        raise _Inexpressible
    if name == "divide" and is_whole(y):
        return Fraction(x, 1, int(y), dtype)
    if name == "divide":
        raise _Inexpressible
    # Multiplying by a power of two rounds nothing, and a quotient is easier to reason about.
    is_halving = y < 1 and np.frexp(y)[0] == 0.5 and 1 / y < ENDLESS
    return Fraction(x, 1, int(1 / y), dtype) if is_halving else Fraction(x, float(y), 1, dtype)


def is_whole(n: Any) -> bool:
    return isinstance(n, Symbolic) or (not isinstance(n, Fraction) and float(n).is_integer())


def is_less(a: Length, b: Length) -> Length:
    """1 or 0, as a free length if there is no telling."""
    try:
        return int(a < b)
    except UndecidedError:
        return least(positive_part(b - a), 1)


def _is_equal(a: Length, b: Length) -> Length:
    try:
        return int(are_equal(a, b))
    except UndecidedError:
        return 1 - is_less(a, b) - is_less(b, a)


def _proved_less(a: Length, b: Length) -> bool:
    if is_at_most(b, a):
        return False
    if is_at_most(a + 1, b):
        return True
    raise UndecidedError(f"whether {a} < {b}")


def _proved_equal(a: Length, b: Length) -> bool:
    return not (_proved_less(a, b) or _proved_less(b, a))
