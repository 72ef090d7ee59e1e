"""The `QLinear` family: an op on dequantised operands, whose result is quantised again."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.ops import quantization, windows
from ngraph_ir.importers.onnx.ops.elementwise import leaky_relu
from ngraph_ir.importers.onnx.ops.quantization import OF_CONV, dequantize, quantize
from ngraph_ir.importers.onnx.ops.runtime.operands import with_channels_first
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op

_OF_POOL = ("auto_pad", "ceil_mode", "kernel_shape", "pads", "strides")
_BINARY = {"com.microsoft.QLinearAdd": ng.add, "com.microsoft.QLinearMul": ng.multiply}

runtime_op("QuantizeLinear", settings=[1])(quantize)
runtime_op("DequantizeLinear", settings=[1])(dequantize)


def _quantized_like(x: Op, result: Op, scale: Op, zero: Op | None) -> Op:
    return quantize(result, scale, ps.constant(0, x.dtype) if zero is None else zero)


@runtime_op("QLinearAdd", "QLinearMul", settings=[1, 4, 6])
def binary(
    a: Op,
    a_scale: Op,
    a_zero: Op | None,
    b: Op,
    b_scale: Op,
    b_zero: Op | None,
    scale: Op,
    zero: Op | None = None,
    *,
    node: Call,
) -> Op:
    operands = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    return _quantized_like(a, ps.elementwise(_BINARY[node.source.op_type], *operands), scale, zero)


@runtime_op("QLinearSigmoid", settings=[1, 3])
def sigmoid(x: Op, x_scale: Op, x_zero: Op | None, scale: Op, zero: Op | None = None) -> Op:
    return _quantized_like(x, ng.sigmoid(dequantize(x, x_scale, x_zero)), scale, zero)


@runtime_op("QLinearLeakyRelu", settings=[1, 3])
def leaky(
    x: Op, x_scale: Op, x_zero: Op | None, scale: Op, zero: Op | None = None, *, alpha: float = 0.01
) -> Op:
    return _quantized_like(x, leaky_relu(dequantize(x, x_scale, x_zero), alpha=alpha), scale, zero)


@runtime_op("QLinearSoftmax", settings=[1, 3])
def softmax(
    x: Op, x_scale: Op, x_zero: Op | None, scale: Op, zero: Op, *, opset: int, axis: int = -1
) -> Op:
    """Up to opset 12, `axis` and all later dimensions are normalised together."""
    places = [axis] if opset > 12 else range(ps.dimension(axis, ps.rank(x)), ps.rank(x))
    return quantize(ps.softmax(dequantize(x, x_scale, x_zero), places), scale, zero)


@runtime_op("QLinearWhere", settings=[2, 5, 7])
def where(
    condition: Op,
    x: Op,
    x_scale: Op,
    x_zero: Op,
    y: Op,
    y_scale: Op,
    y_zero: Op,
    scale: Op,
    zero: Op,
) -> Op:
    chosen = ps.select(condition, dequantize(x, x_scale, x_zero), dequantize(y, y_scale, y_zero))
    return quantize(chosen, scale, zero)


@runtime_op("QLinearConcat", settings=[0])
def concat(scale: Op, zero: Op, *pieces: Op, axis: int) -> Op:
    if not pieces or len(pieces) % 3:
        raise ModelError("each piece needs a scale and a zero point")
    floats = (dequantize(*pieces[start : start + 3]) for start in range(0, len(pieces), 3))
    return ps.concat([quantize(each, scale, zero) for each in floats], axis)


@runtime_op("QLinearAveragePool", attributes=(*_OF_POOL, "count_include_pad"), settings=[1, 3])
def average_pool(
    x: Op,
    x_scale: Op,
    x_zero: Op | None,
    scale: Op,
    zero: Op | None = None,
    *,
    channels_last: int = 0,
    **sliding: Any,
) -> Op:
    pooled = with_channels_first(
        lambda x: windows.average_pool(x, **sliding), dequantize(x, x_scale, x_zero), channels_last
    )
    return _quantized_like(x, pooled, scale, zero)


@runtime_op("QLinearGlobalAveragePool", settings=[1, 3])
def global_average_pool(
    x: Op, x_scale: Op, x_zero: Op, scale: Op, zero: Op, *, channels_last: int = 0
) -> Op:
    places = range(1, ps.rank(x) - 1) if channels_last else range(2, ps.rank(x))
    means = ps.reduce(ng.mean, dequantize(x, x_scale, x_zero), places, keep_dims=True)
    return quantize(means, scale, zero)


@runtime_op("QLinearConv", attributes=OF_CONV, settings=[1, 4, 6])
def conv(x: Op, *others: Op, channels_last: int = 0, **sliding: Any) -> Op:
    return with_channels_first(
        lambda x: quantization.quantized_conv(x, *others, **sliding), x, channels_last
    )


@runtime_op("NhwcMaxPool", attributes=(*_OF_POOL, "dilations"))
def max_pool(x: Op, *, node: Call, **sliding: Any) -> Op:
    pooled = windows.max_pool(ps.move(x, -1, 1), node=node, **sliding)
    return ps.move(pooled if isinstance(pooled, Op) else pooled[0], 1, -1)
