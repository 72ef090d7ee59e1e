"""Simulated quantization, as training leaves it in a graph, and weights stored as integers."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT32, DType
from ngraph_ir.op_graph.op import Op


@tf_op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", statistics=[1, 2])
def fake_quantize(x: Op, low: Op, high: Op, *, num_bits: int = 8, narrow_range: bool = False) -> Op:
    """The range moves so that 0 is a level. Within it, the gradient ignores the rounding."""
    first, last = int(narrow_range), 2**num_bits - 1

    def quantized(x: Op, low: Op, high: Op) -> Op:
        step = ng.where(ng.equal(low, high), 1, (high - low) / (last - first))
        zero = ng.floor(ng.clip(first - low / step, first, last) + 0.5)
        bottom, top = (
            ng.stop_gradient((first - zero) * step),
            ng.stop_gradient((last - zero) * step),
        )
        clipped = ng.where(x < bottom, bottom, ng.where(x > top, top, x))
        rounded = ng.floor((clipped - bottom) * (1 / step) + 0.5) * step + bottom
        passed = ng.stop_gradient(rounded) + (clipped - ng.stop_gradient(clipped))
        return ng.where(ng.equal(low, high), 0, passed)

    return ps.elementwise(quantized, x, low, high)


@tf_op("FakeQuantWithMinMaxArgs")
def fake_quantize_fixed(
    x: Op, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Op:
    low, high = ps.constant(min, FLOAT32), ps.constant(max, FLOAT32)
    return fake_quantize(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@tf_op("Dequantize")
def dequantize(
    x: Op,
    low: Op,
    high: Op,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
    dtype: DType = FLOAT32,
) -> Op:
    low, high = (
        ps.reshape(each, []) if axis == -1 else ps.along(each, x, axis) for each in (low, high)
    )
    levels, values = np.iinfo(x.dtype), ng.cast(x, FLOAT32)
    step = (high - low) / float(levels.max - levels.min)
    if mode == "MIN_COMBINED":
        result = (values - levels.min) * step + low
    elif mode == "MIN_FIRST":
        start = ng.where(step, ng.sign(low) * ng.floor(abs(low / step) + 0.5) * step, low)
        result = (values - levels.min) * step + start
    elif mode == "SCALED":
        upward = high / levels.max
        result = values * (
            ng.maximum(low / (levels.min + narrow_range), upward) if levels.min else upward
        )
    else:
        raise UnsupportedError(f"the mode {mode!r} is not supported")
    return ng.cast(ng.axes_with_order(result, x.axes), dtype)
