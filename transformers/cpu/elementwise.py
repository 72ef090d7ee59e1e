"""Each elementwise function of the loop IR, as LLVM instructions with NumPy's results."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from ngraph_ir.op_graph.dtypes import BOOL, DType
from ngraph_ir.transformers.cpu.conversions import convert, rounded
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.cpu.vector_math import TRANSCENDENTAL
from ngraph_ir.transformers.loops.instructions import Apply, Instruction


def _extremum(bound: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def apply(x: Value, y: Value) -> Value:
        if x.known is not None:
            x, y = y, x
        if not x.is_float or (y.known is not None and not math.isnan(y.known)):
            return bound(x, y)
        return y.differs(y).select(y, bound(x, y))

    return apply


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)))


def _integer_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Dividing by 0 gives 0, and the lowest value by -1 gives itself; neither may trap."""
    by_zero = y.equals(0)
    if not x.is_signed:
        divisor = y if y.known else by_zero.select(1, y)
        return by_zero.select(0, x / divisor), x % divisor
    is_safe = y.known is not None and y.known > 0
    divisor = y if is_safe else (by_zero | y.equals(-1)).select(1, y)
    quotient = x / divisor
    rest = x - quotient * divisor
    overshot = rest.differs(0) & ((rest ^ y) < 0)
    quotient = y.equals(-1).select(-x, quotient - convert(overshot, x.dtype))
    return by_zero.select(0, quotient), overshot.select(rest + y, rest)


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    rest = x % y
    overshot = rest.differs(0) & ((y < 0) ^ (rest < 0))
    near = (x - rest) / y - convert(overshot, x.dtype)
    whole = near.apply("floor")
    whole = (near - whole > 0.5).select(whole + 1, whole)
    quotient = near.equals(0).select(x.like(0).apply("copysign", x / y), whole)
    rest = rest.equals(0).select(x.like(0).apply("copysign", y), overshot.select(rest + y, rest))
    return y.equals(0).select(x / y, quotient), rest


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    return _float_divmod(x, y) if x.is_float else _integer_divmod(x, y)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": lambda x, y: x | y if x.dtype == BOOL else x + y,
    "subtract": operator.sub,
    "multiply": lambda x, y: x & y if x.dtype == BOOL else x * y,
    "divide": operator.truediv,
    "floordivide": lambda x, y: _divmod(x, y)[0],
    "mod": lambda x, y: _divmod(x, y)[1],
    "maximum": _extremum(Value.at_least),
    "minimum": _extremum(Value.at_most),
    "negative": operator.neg,
    "absolute": abs,
    "sign": _sign,
    "sqrt": lambda x: x.apply("sqrt"),
    "floor": lambda x: x.apply("floor"),
    "ceil": lambda x: x.apply("ceil"),
    "round": lambda x: x.apply("rint"),
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_right": operator.rshift,
    "select": Value.select,
    **TRANSCENDENTAL,
}
_EXACT = frozenset({"maximum", "minimum", "negative", "absolute", "sign", "select"})
_CYCLES = {"divide": 6, "sqrt": 8, "floordivide": 100, "mod": 100, "power": 100, "erf": 30}


def apply(name: str, dtype: DType, *args: Value) -> Value:
    result = FUNCTIONS[name](*args)
    return result if name in _EXACT else rounded(result, dtype)


def multiply_add(x: Value, y: Value, total: Value) -> Value:
    """A step of a sum of products, fused where the processor can."""
    return x.apply("fmuladd", y, total) if x.is_float else x * y + total


def cycles(instruction: Instruction) -> int:
    """Roughly what one vector of it costs."""
    if not isinstance(instruction, Apply):
        return 1
    name = instruction.function
    return _CYCLES.get(name, 16 if name in TRANSCENDENTAL else 1)
