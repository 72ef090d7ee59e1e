"""Types of 8 bits or fewer that the language lacks. A wider type carries their values exactly."""

from __future__ import annotations

import math

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers.bits import binade, float_format
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, DType, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

_POWERS_OF_TWO = "float8_e8m0fnu"
# For each float, what a value beyond the largest becomes without `saturate`. None is the largest.
_OVERFLOWS = {
    "float8_e4m3fn": math.nan,
    "float8_e4m3fnuz": math.nan,
    "float8_e5m2": math.inf,
    "float8_e5m2fnuz": math.nan,
    "float6_e2m3fn": None,
    "float6_e3m2fn": None,
    "float4_e2m1fn": None,
}
INTEGER_RANGES = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}
_CARRIERS = {
    **{name: np.dtype(np.int8 if low else np.uint8) for name, (low, _) in INTEGER_RANGES.items()},
    **dict.fromkeys(_OVERFLOWS, FLOAT16),
    _POWERS_OF_TWO: FLOAT32,
}


def is_narrow(dtype: DType) -> bool:
    return dtype.name in _CARRIERS


def carrier(dtype: DType) -> DType:
    return _CARRIERS.get(dtype.name, dtype)


def cast(x: Op, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Op:
    """The value of a narrow type that `x` rounds to, in its carrier. Integers wrap."""
    if dtype.name in INTEGER_RANGES:
        low, high = INTEGER_RANGES[dtype.name]
        if is_float(x.dtype):
            # As in ONNX Runtime, halves go away from zero.
            x = converted(x, FLOAT64) + 0.5 * ng.sign(x)
        whole = converted(x, INT64)
        return converted((whole - low) % (high + 1 - low) + low, carrier(dtype))
    if dtype.name == _POWERS_OF_TWO:
        return converted(_power_of_two(converted(x, FLOAT64), saturate, round_mode), FLOAT32)
    wide = converted(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return converted(_nearest(wide, dtype, saturate), carrier(dtype))


def _nearest(x: Op, dtype: DType, saturate: int) -> Op:
    kind, overflow = float_format(dtype), _OVERFLOWS[dtype.name]
    largest = float(kind.max)
    step = binade(abs(x), kind.minexp, kind.maxexp - 1)[1] / 2**kind.nmant
    nearest = ng.round(x / step) * step
    if overflow is None:
        nearest = ng.where(ng.isnan(x), 0, nearest)
    elif not saturate:
        nearest = ng.where(abs(nearest) > largest, ng.sign(x) * overflow, nearest)
    if saturate or overflow is None:
        nearest = ng.clip(nearest, -largest, largest)
    return ng.where(ng.equal(nearest, 0), 0, nearest) if dtype.name.endswith("uz") else nearest


def _power_of_two(x: Op, saturate: int, round_mode: str) -> Op:
    size, least, largest = abs(x), 2.0**-127, 2.0**127
    below = binade(size, -127, 128)[1]
    rises = {"up": size > below, "nearest": size >= 1.5 * below, "down": size >= 2 * below}
    power = ng.where(choose("round_mode", round_mode, rises), 2 * below, below)
    if saturate:
        return ng.where(ng.isnan(x), math.nan, ng.minimum(power, largest))
    return ng.where(ng.logical_and(size >= least, power <= largest), power, math.nan)
