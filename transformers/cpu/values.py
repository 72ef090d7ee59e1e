"""Typed values in LLVM IR, scalar or vector, whose Python operators emit instructions."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
)

if TYPE_CHECKING:
    from ngraph_ir.transformers.cpu.builder import Function

POINTER: DType = np.dtype(object)
Operand: TypeAlias = "Value | Symbolic | float"
# A position that may be known while compiling, or follow from the kernel's lengths.
Position: TypeAlias = "Value | Length"

_NAMES = {BOOL: "i1", FLOAT16: "half", FLOAT32: "float", FLOAT64: "double", POINTER: "ptr"}


@cache
def type_text(dtype: DType, lanes: int = 1) -> str:
    element = _NAMES.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def literal(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", dtype.type(number)).hex()
    return str(int(number))


class Value:
    """A scalar operand is repeated in every lane of a vector one, and a number takes its type."""

    __slots__ = ("dtype", "fn", "known", "lanes", "text", "wide")

    def __init__(
        self, fn: Function, dtype: DType, lanes: int, text: str, known: float | None = None
    ) -> None:
        self.fn = fn
        self.dtype = dtype
        self.lanes = lanes
        self.text = text
        self.known = known
        # The same number in 32 bits, if a short integer was made from that.
        self.wide: Value | None = None

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value | Symbolic):
            return self.fn.index(other)
        return self.fn.constant(other, self.dtype)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if self.known is not None:
            return self.fn.constant(self.known, self.dtype, lanes)
        vector = type_text(self.dtype, lanes)
        first = self.fn.emit(self.dtype, lanes, f"insertelement {vector} poison, {self}, i32 0")
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.fn.emit(self.dtype, lanes, text)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """The chosen lanes of this vector followed by `other`."""
        if self.lanes == 1 and other is None:
            return self.spread(len(picks))
        if len(picks) == 1:
            return self.fn.emit(self.dtype, 1, f"extractelement {self}, i32 {picks[0]}")
        order = self.fn.vector(picks, np.dtype(np.int32))
        text = f"shufflevector {self}, {other or self}, {order}"
        return self.fn.emit(self.dtype, len(picks), text)

    def changed(self, opcode: str, dtype: DType) -> Value:
        return self.fn.emit(dtype, self.lanes, f"{opcode} {self} to {type_text(dtype, self.lanes)}")

    def view(self, dtype: DType) -> Value:
        """The same bits as another type."""
        if type_text(dtype) == type_text(self.dtype):
            return Value(self.fn, dtype, self.lanes, self.text)
        return self.changed("bitcast", dtype)

    @property
    def bits(self) -> Value:
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    def offset(self, nbytes: Position) -> Value:
        """This pointer, moved on."""
        if isinstance(nbytes, int) and not nbytes:
            return self
        step = self.fn.index(nbytes)
        return self.fn.emit(POINTER, step.lanes, f"getelementptr i8, {self}, {step}")

    def select(self, x: Operand, y: Operand) -> Value:
        model = x if isinstance(x, Value) else y
        assert isinstance(model, Value)
        chooser, x, y = aligned(self, model.like(x), model.like(y))
        return self.fn.emit(x.dtype, x.lanes, f"select {chooser}, {x}, {y}")

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        args = aligned(self, *map(self.like, others))
        name = f"llvm.{intrinsic}.{mangled(self.dtype, args[0].lanes)}"
        return self.fn.call(name, self.dtype, args[0].lanes, *args)

    def fma(self, factor: Operand, addend: Operand) -> Value:
        return self.apply("fma", factor, addend)

    def _binary(self, opcodes: str, other: Operand, result: DType | None = None) -> Value:
        """`opcodes` are for floats, signed and unsigned integers."""
        opcode = opcodes.split(",")[0 if self.is_float else 1 if self.is_signed else 2]
        x, y = aligned(self, self.like(other))
        return self.fn.emit(result or self.dtype, x.lanes, f"{opcode} {x}, {y.text}")

    def _is_neutral(self, other: Operand, neutral: int) -> bool:
        return not self.is_float and isinstance(other, int) and other == neutral

    def __add__(self, other: Operand) -> Value:
        return self if self._is_neutral(other, 0) else self._binary("fadd,add,add", other)

    def __mul__(self, other: Operand) -> Value:
        return self if self._is_neutral(other, 1) else self._binary("fmul,mul,mul", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Operand) -> Value:
        return self._binary("fsub,sub,sub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.like(other) - self

    def __truediv__(self, other: Operand) -> Value:
        """For integers it rounds towards zero, as `%` does."""
        return self if self._is_neutral(other, 1) else self._binary("fdiv,sdiv,udiv", other)

    __floordiv__ = __truediv__

    def __mod__(self, other: Operand) -> Value:
        return self._binary("frem,srem,urem", other)

    def __neg__(self) -> Value:
        return self.fn.emit(self.dtype, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.is_float else (self < 0).select(-self, self)

    def __and__(self, other: Operand) -> Value:
        return self._binary(",and,and", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary(",or,or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary(",xor,xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(",shl,shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(",ashr,lshr", other)

    def __lt__(self, other: Operand) -> Value:
        return self._binary("fcmp olt,icmp slt,icmp ult", other, BOOL)

    def __le__(self, other: Operand) -> Value:
        return self._binary("fcmp ole,icmp sle,icmp ule", other, BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self._binary("fcmp ogt,icmp sgt,icmp ugt", other, BOOL)

    def __ge__(self, other: Operand) -> Value:
        return self._binary("fcmp oge,icmp sge,icmp uge", other, BOOL)

    def equals(self, other: Operand) -> Value:
        return self._binary("fcmp oeq,icmp eq,icmp eq", other, BOOL)

    def differs(self, other: Operand) -> Value:
        return self._binary("fcmp une,icmp ne,icmp ne", other, BOOL)

    def at_most(self, limit: Operand) -> Value:
        """NaN stays, here and in `at_least`."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Value:
        return (self < limit).select(limit, self)


def aligned(*values: Value) -> list[Value]:
    lanes = max([value.lanes for value in values])
    return [value.spread(lanes) for value in values]


def mangled(dtype: DType, lanes: int) -> str:
    """A type, as it appears in the name of an intrinsic."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_text(dtype)
    element = "p0" if dtype == POINTER else element
    return element if lanes == 1 else f"v{lanes}{element}"
