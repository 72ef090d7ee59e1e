"""The bits of numbers, by arithmetic alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT32, DType, is_float, is_half
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.operands import converted


def float_format(dtype: DType) -> Any:
    """`np.finfo` for any float. Its package is too slow to import for everyone."""
    import ml_dtypes

    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def bit_fields(data: Op, bits: int) -> Op:
    """The fields of each byte, the lowest first, along a new last dimension."""
    if data.dtype != np.uint8:
        raise ModelError(f"packed data must be uint8, not {data.dtype}")
    spread = ps.unsqueeze(data, -1)
    if bits == 8:
        return spread
    # A product wraps, and so drops the higher fields. One divisor for all is a plain shift.
    raised = ps.constant(2 ** np.arange(8 - bits, -1, -bits), np.uint8)
    return ps.elementwise(ng.multiply, spread, raised) // 2 ** (8 - bits)


def reinterpreted(x: Op, dtype: DType) -> Op:
    """`x.view(dtype)`, for types of one size."""
    if x.dtype.itemsize != dtype.itemsize:
        raise ModelError(f"{x.dtype} and {dtype} differ in their number of bits")
    if x.dtype == dtype:
        return x
    bits = _bits_of_float(x) if is_float(x.dtype) else converted(x, _unsigned(dtype))
    return _float_of_bits(bits, dtype) if is_float(dtype) else converted(bits, dtype)


def binade(size: Op, lowest: int, highest: int) -> tuple[Op, Op]:
    """The largest exponent within the bounds whose power of two is at most `size`, and the power.

    A logarithm may be one off near a power of two, which two comparisons put right.
    """
    clipped = ng.clip(size, 2.0**lowest, 2.0**highest)
    near = ng.clip(converted(ng.floor(ng.log(clipped) / np.log(2).item()), INT32), lowest, highest)
    power = _power_of_two(near, lowest, highest, size.dtype)
    exponent = ng.where(clipped < power, near - 1, ng.where(clipped >= 2 * power, near + 1, near))
    return exponent, _power_of_two(exponent, lowest, highest, size.dtype)


def _power_of_two(exponent: Op, lowest: int, highest: int, dtype: DType) -> Op:
    table = np.ldexp(1.0, np.arange(lowest, highest + 1))
    return ng.take(
        ng.constant(table, {"POS_power": len(table)}, dtype), "POS_power", exponent - lowest
    )


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _float_of_bits(bits: Op, dtype: DType) -> Op:
    kind, wide = float_format(dtype), FLOAT32 if is_half(dtype) else dtype
    unit, top = 2**kind.nmant, 2**kind.nexp - 1
    field, fraction = converted(bits // unit % (top + 1), INT32), bits % unit
    significand = converted(fraction, wide) / unit + converted(field > 0, wide)
    exponent = ng.clip(field, 1, top - 1) + (kind.minexp - 1)
    finite = significand * _power_of_two(exponent, kind.minexp, kind.maxexp - 1, wide)
    special = ng.where(fraction > 0, np.nan, ng.constant(np.inf, dtype=wide))
    size = ng.where(field < top, finite, special)
    return converted(ng.where(bits >= unit * (top + 1), -size, size), dtype)


def _bits_of_float(x: Op) -> Op:
    kind, unsigned = float_format(x.dtype), _unsigned(x.dtype)
    unit, wide = 2**kind.nmant, converted(x, FLOAT64)
    exponent, power = binade(abs(wide), kind.minexp, kind.maxexp - 1)
    # The leading one of a normal number adds one to the exponent's field, and infinity's two.
    significand = converted(ng.minimum(abs(wide) / power, 2) * unit, unsigned)
    size = converted(exponent - kind.minexp, unsigned) * unit + significand
    is_negative = ng.logical_or(wide < 0, 1 / wide < 0)
    bits = size + converted(is_negative, unsigned) * 2 ** (kind.bits - 1)
    return required(bits, ng.logical_not(ng.isnan(x)), "the bits of a NaN cannot be read")
