"""The elementwise primitive: one function, applied to operands that align by axis name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.axes import NO_AXES, Axes
from ngraph_ir.op_graph.dtypes import BOOL, Array, DType, is_half, widened
from ngraph_ir.op_graph.matching import aligned, joint_axes
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.operands import (
    arithmetic_dtype,
    common_dtype,
    comparable,
    converted,
    unified,
    working_dtype,
)
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType

# (dy, the result, *the arguments) -> dy times one argument's partial derivative
Partial = Callable[..., Op | None]


def same_dtype(dtype: DType) -> DType:
    return dtype


@dataclass(frozen=True, eq=False)
class Elementwise(Primitive):
    """A function of elements. Its arguments have one dtype, apart from a leading condition."""

    name: str
    evaluate: Callable[..., Any]
    partials: tuple[Partial | None, ...] = ()
    # From the operands' common type to the type in which the function is defined.
    domain: Callable[[DType], DType] = same_dtype
    is_predicate: bool = False
    # Whether bool operands give a bool, and not 0.0 or 1.0.
    keeps_bool: bool = False
    composition: Callable[..., Op] | None = None
    stabilise: Callable[..., Op | None] | None = None
    # Files know it by its `name`, unless only the compiler makes it.
    is_saved: bool = True

    @property
    def label(self) -> str:
        return self.name

    def __call__(self, *operands: Operand, dtype: DTypeLike | None = None) -> Op:
        """Promote the operands, and apply the function."""
        if self.is_predicate:
            operands = comparable(operands)
        common = common_dtype(operands)
        if not (self.is_predicate or (self.keeps_bool and common == BOOL)):
            common = arithmetic_dtype(operands, dtype)
        working, result = working_dtype(self.domain(common), dtype)
        op = Op(self, *unified(operands, working))
        return op if self.is_predicate else converted(op, result)

    def result_type(self, *args: Op) -> TensorType:
        return joint_axes(f"apply {self.name}", args), BOOL if self.is_predicate else args[-1].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(self.domain(op.args[0].dtype))] * _operand_count(self.evaluate)

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        operands = [
            aligned(value, arg.axes, op.axes).astype(widened(arg.dtype), copy=False)
            for arg, value in zip(op.args, values, strict=True)
        ]
        return np.asarray(self.evaluate(*operands)).astype(op.dtype, copy=False)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        partial = self.partials[position] if self.partials else None
        return partial(*_widen([dy, op, *args])) if partial else None

    def stable_form(self, op: Op) -> Op | None:
        return self.stabilise(*op.args) if self.stabilise else None

    def expand(self, *args: Op) -> Op | None:
        if self.composition is None:
            return None
        return converted(self.composition(*_widen(args)), self.result_type(*args)[1])

    def attributes(self) -> dict[str, Any]:
        return {}

    def counts(self) -> tuple[Op, ...]:
        return ()

    def key(self) -> Hashable:
        return self.name

    def with_axes(self, replace: object) -> Elementwise:
        return self


@functools.cache
def _operand_count(evaluate: Callable[..., Any]) -> int:
    # `np.vectorize` keeps the function that it wraps as `pyfunc`.
    evaluate = getattr(evaluate, "pyfunc", evaluate)
    return getattr(evaluate, "nin", None) or len(inspect.signature(evaluate).parameters)


def _widen(operands: Sequence[Op]) -> list[Op]:
    return [converted(x, widened(x.dtype)) if is_half(x.dtype) else x for x in operands]
