"""Instructions that add several steps of a sum of narrow products to each 32-bit lane at once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import INT8, INT16, INT32, UINT8, DType, is_bfloat16
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import Value, type_text
from ngraph_ir.transformers.machine import Bytes


class DotInstruction(NamedTuple):
    """`apply(x, y, total)` takes vectors with `steps` numbers in each lane. Those of `y` are of the
    type `word`. It needs so many `spare` registers."""

    steps: int
    apply: Callable[[Value, Value, Value], Value]
    word: DType = INT32
    spare: int = 0


def dot_instruction(target: Target, row: DType, column: DType) -> DotInstruction | None:
    """The best for operands of these types. Every one is exact for integers."""
    if is_bfloat16(row) and is_bfloat16(column) and "avx512bf16" in target.extensions:
        return DotInstruction(2, _bfloat16_pairs)
    if column not in (INT8, UINT8):
        return None
    if target.name == "neon":
        is_native = row == column and "dotprod" in target.extensions
        return DotInstruction(4, partial(_neon_bytes, row)) if is_native else None
    if row == INT16:
        return DotInstruction(2, partial(_short_pairs, column), INT16, spare=1)
    is_native = {row, column} == {INT8, UINT8} and target.byte_operands is Bytes.MIXED
    return DotInstruction(4, partial(_vnni_bytes, row)) if is_native else None


def _as_lanes_of(x: Value, dtype: DType) -> Value:
    lanes = x.lanes * x.dtype.itemsize // dtype.itemsize
    return x.fn.emit(dtype, lanes, f"bitcast {x} to {type_text(dtype, lanes)}")


def _vnni_bytes(row: DType, x: Value, y: Value, total: Value) -> Value:
    unsigned, signed = (x, y) if row == UINT8 else (y, x)
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    return total.fn.call(name, INT32, total.lanes, total, unsigned, signed)


def _bfloat16_pairs(x: Value, y: Value, total: Value) -> Value:
    fn, pairs = total.fn, f"<{2 * total.lanes} x bfloat>"
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}"
    fn.module.declarations[name] = f"declare {total.type} @{name}({total.type}, {pairs}, {pairs})"
    left, right = (fn.emit(INT32, 1, f"bitcast {each} to {pairs}").text for each in (x, y))
    call = f"call {total.type} @{name}({total}, {pairs} {left}, {pairs} {right})"
    return fn.emit(total.dtype, total.lanes, call)


def _neon_bytes(dtype: DType, x: Value, y: Value, total: Value) -> Value:
    name = f"llvm.aarch64.neon.{'s' if dtype == INT8 else 'u'}dot.v4i32.v16i8"
    return total.fn.call(name, INT32, 4, total, _as_lanes_of(x, INT8), _as_lanes_of(y, INT8))


def _short_pairs(column: DType, x: Value, y: Value, total: Value) -> Value:
    """The instruction that multiplies bytes directly saturates at 16 bits, so they are widened."""
    kind = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
    pairs = _as_lanes_of(x, INT16), convert(_as_lanes_of(y, column), INT16)
    return total + total.fn.call(f"llvm.x86.{kind}", INT32, total.lanes, *pairs)
