"""Gives `Op` the methods that it declares but cannot define, because the ops are built on it."""

from __future__ import annotations

from collections.abc import Callable

from ngraph_ir.op_graph import copying
from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.methods import Methods
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops import (
    activations,
    arithmetic,
    contraction,
    counting,
    identity,
    indexing,
    logic,
    operands,
    recurrence,
    reductions,
    rolling,
    slicing,
    softmax,
    sorting,
    transcendental,
    trigonometry,
    views,
)
from ngraph_ir.op_graph.subscripts import subscripted


def _reflected(function: Callable[[Operand, Operand], Op]) -> Callable[[Op, Operand], Op]:
    return lambda self, other: function(other, self)


def _on_bools(symbol: str, function: Callable[..., Op]) -> Callable[..., Op]:
    """Python's logical operators take bool alone, so that none is mistaken for a bitwise one."""

    def checked(*sides: object) -> Op:
        for x in sides:
            if not (isinstance(x, Op) and x.dtype == BOOL):
                raise TypeError(
                    f"{symbol} takes bool tensors, not {x!r}; put comparisons in brackets, as in "
                    "(x > 0) & (x < 1), or use ng.logical_and, logical_or or logical_not"
                )
        return function(*sides)

    return checked


def _matrix_product(x: Op, y: Op) -> Op:
    """`ng.dot`. On positional axes that would silently differ from NumPy's `@`."""
    if not isinstance(y, Op):
        raise TypeError(
            f"@ takes two tensors, not a {type(y).__name__}; "
            "give an array its axes with ng.tensor or ng.constant"
        )
    if len(y.axes) > 1 and any(name.startswith("POS_") for name in (x.axes & y.axes).names):
        raise AxisError.at_source(
            "@ sums over the axes that both sides have, and these have only positional names",
            [x, y],
            "name the axes, as in ng.tensor(array, names), or use ngraph_ir.shaped.matmul",
        )
    return contraction.dot(x, y)


_ALIASES = {"abs": "absolute", "astype": "cast"}
_MODULES = (
    *(activations, arithmetic, contraction, identity, indexing, logic, operands, recurrence),
    *(reductions, rolling, slicing, softmax, sorting, transcendental, trigonometry, views),
)
for _method in Methods.__annotations__:
    _name = _ALIASES.get(_method, _method)
    setattr(Op, _method, next(vars(each)[_name] for each in _MODULES if _name in vars(each)))

Op.__getitem__ = subscripted
Op.__matmul__ = _matrix_product
Op._as_axis, Op._computed_slice = counting.counted_axis, counting.computed_slice
Op.__neg__ = arithmetic.negative
Op.__abs__ = arithmetic.absolute
Op.__add__, Op.__radd__ = arithmetic.add, _reflected(arithmetic.add)
Op.__sub__, Op.__rsub__ = arithmetic.subtract, _reflected(arithmetic.subtract)
Op.__mul__, Op.__rmul__ = arithmetic.multiply, _reflected(arithmetic.multiply)
Op.__truediv__, Op.__rtruediv__ = arithmetic.divide, _reflected(arithmetic.divide)
Op.__floordiv__, Op.__rfloordiv__ = arithmetic.floordivide, _reflected(arithmetic.floordivide)
Op.__mod__, Op.__rmod__ = arithmetic.mod, _reflected(arithmetic.mod)
Op.__pow__, Op.__rpow__ = transcendental.power, _reflected(transcendental.power)
Op.__and__ = Op.__rand__ = _on_bools("&", logic.logical_and)
Op.__or__ = Op.__ror__ = _on_bools("|", logic.logical_or)
Op.__xor__ = Op.__rxor__ = _on_bools("^", logic.not_equal)
Op.__invert__ = _on_bools("~", logic.logical_not)
Op.__lt__, Op.__le__ = logic.less, logic.less_equal
Op.__gt__, Op.__ge__ = logic.greater, logic.greater_equal
Op.__reduce__, Op.__setstate__ = copying.reduced, copying.complete
