"""Casts, and how each dtype is held: 16-bit floats as float32 in registers, bools as bits."""

from __future__ import annotations

import numpy as np

from ngraph_ir.op_graph.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    DType,
    is_bfloat16,
    is_half,
    widened,
)
from ngraph_ir.transformers.cpu.values import Value

_UINT8, _UINT16, _UINT32 = (np.dtype(f"u{size}") for size in (1, 2, 4))
# Times this, the exponent bits of a float16 are those of the float32 with its value.
_REBIAS = 2.0**112


def stored_dtype(dtype: DType) -> DType:
    return _UINT8 if dtype == BOOL else _UINT16 if is_half(dtype) else dtype


def from_memory(raw: Value, dtype: DType) -> Value:
    if is_bfloat16(dtype):
        return (convert(raw, _UINT32) << 16).view(FLOAT32)
    if dtype != FLOAT16:
        return convert(raw, dtype)
    if raw.fn.target.converts_float16:
        return raw.view(FLOAT16).changed("fpext", FLOAT32)
    bits = convert(raw, INT32)
    magnitude = (((bits & 0x7FFF) << 13).view(FLOAT32) * _REBIAS).bits
    special = ((bits & 0x7C00).equals(0x7C00)).select(magnitude | 0x7F800000, magnitude)
    return (special | ((bits & 0x8000) << 16)).view(FLOAT32)


def to_memory(x: Value, dtype: DType) -> Value:
    if is_bfloat16(dtype):
        bits = x.view(_UINT32)
        nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return convert(x.differs(x).select(0x7FC0, nearest), _UINT16)
    if dtype != FLOAT16:
        return convert(x, stored_dtype(dtype))
    if x.fn.target.converts_float16:
        # LLVM would join this to a rounding from float64, in a call that no library here defines.
        return x.apply("arithmetic.fence").changed("fptrunc", FLOAT16).view(_UINT16)
    size = abs(x).at_most(65536.0)
    # Adding a power of two whose last bit is the float16's last bit rounds to nearest even.
    shifter = (size.bits & 0x7F800000).view(FLOAT32).at_least(2.0**-14) * 2.0**13
    magnitude = ((size + shifter - shifter) * (1 / _REBIAS)).bits >> 13
    return convert(x.differs(x).select(0x7E00, magnitude) | ((x.bits >> 16) & 0x8000), _UINT16)


def rounded(x: Value, dtype: DType) -> Value:
    """The nearest value of `dtype`, if that is narrower than the register that holds it."""
    return from_memory(to_memory(x, dtype), dtype) if is_half(dtype) else x


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == FLOAT64 and is_half(dtype):
        return rounded(_rounded_to_odd(x), dtype)
    return rounded(convert(x, widened(dtype)), dtype)


def _rounded_to_odd(x: Value) -> Value:
    """A float32 that rounds to 16 bits as `x` itself would."""
    near = convert(x, FLOAT32)
    back = convert(near, FLOAT64)
    truncated = near.bits - convert(abs(back) > abs(x), INT32)
    return (truncated | convert(back.differs(x), INT32)).view(FLOAT32)


def convert(x: Value, dtype: DType) -> Value:
    """Between register types. Floats saturate at an integer type's limits, and NaN gives 0."""
    if x.dtype == dtype:
        return x
    if x.wide is not None and (dtype.kind == "f" or dtype.itemsize >= 4):
        return convert(x.wide, dtype)
    if dtype == BOOL:
        return x.differs(0)
    grows = x.dtype == BOOL or dtype.itemsize > x.dtype.itemsize
    if dtype.kind == "f":
        if x.dtype == BOOL:
            return x.select(x.fn.constant(1, dtype), 0)
        if not x.is_float and x.dtype.itemsize < 4:
            return convert(convert(x, INT32), dtype)
        from_float = "fpext" if grows else "fptrunc"
        return x.changed(from_float if x.is_float else "sitofp" if x.is_signed else "uitofp", dtype)
    if x.is_float and dtype.itemsize < 4:
        return _saturated(x, dtype)
    if x.is_float:
        limits = np.iinfo(dtype)
        too_high, inside = x >= limits.max + 1, (x > limits.min) & (x < limits.max + 1)
        whole = inside.select(x, 0).changed("fptosi" if dtype.kind == "i" else "fptoui", dtype)
        return too_high.select(limits.max, (x <= limits.min).select(limits.min, whole))
    if grows:
        return x.changed("sext" if x.is_signed else "zext", dtype)
    return x.view(dtype) if dtype.itemsize == x.dtype.itemsize else x.changed("trunc", dtype)


def _saturated(x: Value, dtype: DType) -> Value:
    """A short integer's limits are floats exactly, so one instruction for each clamps to them."""
    limits = np.iinfo(dtype)
    number = x.equals(x).select(x, 0) if limits.min else x
    above = (number > limits.min).select(number, limits.min)
    whole = (above < limits.max).select(above, limits.max).changed("fptosi", INT32)
    narrow = whole.changed("trunc", dtype)
    narrow.wide = whole
    return narrow
