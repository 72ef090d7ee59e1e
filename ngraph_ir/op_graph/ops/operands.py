"""Numbers and ops as operands: literals, and conversion to a common dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import Constant, constant, filled
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Cast(Primitive):
    dtype: DType

    saved_as = SavedForm("cast", dtype=np.dtype)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes, self.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        return dtypes.convert(values[0], self.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        is_step = dtypes.is_float(args[0].dtype) and not dtypes.is_float(self.dtype)
        return None if is_step or self.dtype == dtypes.BOOL else dy

    def attributes(self) -> dict[str, Any]:
        return {}


class LateNumber:
    """A Python number whose value each call supplies. As an operand it is typed like a literal."""

    is_float: bool

    def as_op(self, dtype: DType) -> Op:
        raise NotImplementedError


def converted(x: Op, dtype: DType) -> Op:
    return x if x.dtype == dtype else Op(Cast(dtype), x)


@constructor
def cast(x: Operand, dtype: DTypeLike, **_: Unpack[Tags]) -> Op:
    """`x` in another dtype. Floats truncate to integers and saturate there; NaN gives 0."""
    target = dtypes.as_dtype(dtype)
    if isinstance(x, Op):
        return converted(valued(x), target)
    if isinstance(x, LateNumber):
        return converted(x.as_op(dtypes.FLOAT64 if x.is_float else dtypes.INT64), target)
    return filled(_number(x), target)


def as_op(x: Any) -> Op:
    """`x` if it is an op, or else a constant."""
    if isinstance(x, Op):
        return x
    refuse_bool(x)
    return x.as_op(dtypes.FLOAT32) if isinstance(x, LateNumber) else constant(x)


def valued(x: Any) -> Op:
    """An operand that stands alone: an op that has a value, or a constant."""
    op = as_op(x)
    if not op._primitive.has_value:
        raise GraphError.at_source(
            f"{op._primitive.label} has no value, so it cannot be an operand",
            [op],
            op._primitive.no_value_hint,
        )
    return op


def operand_as(x: Operand, dtype: DType) -> Op:
    """An op or a literal, in `dtype`."""
    if isinstance(x, Op):
        return converted(valued(x), dtype)
    if isinstance(x, LateNumber):
        return x.as_op(dtype)
    number = _number(x)
    if dtypes.is_float(dtype):
        return filled(float(number), dtype)
    low, high = dtypes.extremes(dtype)
    if not low <= number <= high or number != int(number):
        raise GraphError.at_source(
            f"the literal {number} does not fit {dtype}, the type of the tensor beside it",
            hint="give the tensor a type that holds it with ng.cast",
        )
    return Op(Constant(np.array(number, dtype), NO_AXES))


def common_dtype(operands: Sequence[Operand]) -> DType:
    """The tensors' promoted type. Literals adapt to it, unless they are of a richer kind."""
    return _common([x.dtype for x in operands if isinstance(x, Op)], operands)


def arithmetic_dtype(operands: Sequence[Operand], asked: DTypeLike | None = None) -> DType:
    """`common_dtype`, where bool counts as float32, or as the type that is asked for.

    Beside integers that float32 would round, it is a signed integer.
    """
    types = [x.dtype for x in operands if isinstance(x, Op)]
    if dtypes.BOOL in types:
        is_wide = any(dtypes.is_integer(t) and t.itemsize >= 4 for t in types)
        types.append(dtypes.INT32 if is_wide else dtypes.as_number(dtypes.as_dtype(asked)))
    return _common(types, operands)


def _common(types: Sequence[DType], operands: Sequence[Operand]) -> DType:
    if not types:
        return dtypes.FLOAT32
    dtype = reduce(dtypes.promote, types)
    for x in operands:
        if not isinstance(x, Op):
            is_float = x.is_float if isinstance(x, LateNumber) else isinstance(_number(x), float)
            dtype = dtypes.as_float(dtype) if is_float else dtypes.as_number(dtype)
    return dtype


def comparable(operands: Sequence[Operand]) -> tuple[Operand, ...]:
    """A literal beyond an integer type's range compares as infinity does, as in `bytes < 256`."""
    low, high = dtypes.extremes(common_dtype(operands))

    def replaced(x: Any) -> float:
        number: Any = x if isinstance(x, LateNumber) else _number(x)
        return math.inf if number > high else -math.inf if number < low else number

    return tuple([x if isinstance(x, Op) or high == math.inf else replaced(x) for x in operands])


def working_dtype(natural: DType, asked: DTypeLike | None) -> tuple[DType, DType]:
    """The types to compute in and to give, when `dtype=` may override an op's natural type."""
    if asked is None:
        return natural, natural
    result = dtypes.as_dtype(asked)
    wide = dtypes.promote(natural, result)
    both_exact = not (dtypes.is_float(natural) or dtypes.is_float(result))
    return result if both_exact and dtypes.is_float(wide) else wide, result


def unified(operands: Sequence[Operand], dtype: DType) -> list[Op]:
    """The operands in `dtype`; in float32 where a 16-bit float could not hold an integer one."""
    if dtypes.is_half(dtype) and any(
        isinstance(x, Op) and dtypes.is_integer(x.dtype) for x in operands
    ):
        dtype = dtypes.FLOAT32
    return [operand_as(x, dtype) for x in operands]


def in_float32_at_least(x: Op, compute: Callable[[Op], Op]) -> Op:
    """A composed floating-point op, with a 16-bit result rounded only once."""
    result = dtypes.as_float(x.dtype)
    return converted(compute(converted(x, dtypes.widened(result))), result)


def _number(x: Any) -> int | float:
    if type(x) is float or type(x) is int:
        return x
    refuse_bool(x)
    is_numeric = isinstance(x, int | float | np.generic | np.ndarray | LateNumber)
    if is_numeric and (array := dtypes.as_array(x)).ndim == 0:
        return float(array) if dtypes.is_float(array.dtype) else int(array)
    raise TypeError(
        f"an operand is an op or a number, not {type(x).__name__}; "
        "ng.constant(array, axes) gives an array the axes to be matched by"
    )


def refuse_bool(x: object) -> None:
    if isinstance(x, bool | np.bool_):
        raise TypeError(
            f"{x} is not an operand: == and != compare ops by identity; "
            "use ng.equal or ng.not_equal to compare values"
        )
