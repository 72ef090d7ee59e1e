"""Linear quantisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.onnx import narrow
from ngraph_ir.importers.onnx.ops.windows import conv
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of, stored_dtype
from ngraph_ir.op_graph.dtypes import (
    FLOAT32,
    INT8,
    INT32,
    UINT8,
    is_float,
    widened,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.blocks import Nibbles, PerBlock
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, ceil_div


def spread(parameter: Op, x: Op, axis: int, block_size: int = 0) -> Op:
    """A scale or a zero point for the tensor, for each slice or for each block, by name."""
    if ps.product(ps.shape(parameter)) == 1:
        return ps.reshape(parameter, [])
    if not block_size:
        return ps.along(parameter, x, axis)
    return per_block(parameter, x, axis, block_size)


def per_block(parameter: Op, x: Op, axis: int, block_size: int) -> Op:
    """`parameter` has the shape of `x`, but one position for each block along `axis`."""
    if ps.rank(parameter) != ps.rank(x):
        raise ModelError(f"the blocks of {ps.shape(x)} cannot have the shape {ps.shape(parameter)}")
    blocks = PerBlock(ps.axis_at(x, axis), block_size)
    return ps.like(Op(blocks, ps.labelled(parameter, x.axes.names)), x)


def nibbles(packed: Op, count: Length) -> Op:
    """The first `count` 4-bit numbers along the last dimension."""
    if packed.dtype != UINT8:
        raise ModelError(f"packed data must be uint8, not {packed.dtype}")
    needed = ps.slice_along(packed, -1, None, ceil_div(count, 2))
    return Op(Nibbles(axis_of(count, needed.axes[-1].name)), needed)


def _in_four_bits(codes: Op) -> tuple[Op, int]:
    """Constant codes that fit are packed again, with what was added to take their sign away."""
    values = codes._primitive.value if isinstance(codes._primitive, Constant) else None
    if values is None or not values.ndim or not values.size or values.shape[-1] % 2:
        return codes, 0
    added = 8 * (values.dtype == INT8)
    if values.dtype not in (INT8, UINT8) or values.min() < -added or values.max() > 15 - added:
        return codes, 0
    raised = (values + added).astype(UINT8)
    packed = ps.constant(raised[..., 0::2] | raised[..., 1::2] << 4, UINT8)
    return ps.like(nibbles(packed, values.shape[-1]), codes), added


def rounded(x: Op, zero: Op) -> Op:
    if is_float(zero.dtype):
        raise UnsupportedError(f"quantising to {zero.dtype} is not supported")
    return converted(ng.round(converted(x, widened(x.dtype))) + zero, zero.dtype)


def centred(x: Op, zero: Op | None, axis: int = 0, block_size: int = 0) -> Op:
    wide = converted(x, FLOAT32 if is_float(x.dtype) else INT32)
    return wide if zero is None else wide - spread(zero, x, axis, block_size)


@onnx_op("QuantizeLinear", settings=[1])
def quantize(
    x: Op,
    scale: Op,
    zero: Op | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Op:
    """`saturate` concerns only 8-bit floats. A narrow zero point's type is in `output_dtype`."""
    dtype = stored_dtype(output_dtype) if output_dtype else np.dtype(np.uint8)
    zero = (
        ps.constant(0, narrow.carrier(dtype)) if zero is None else spread(zero, x, axis, block_size)
    )
    working = dtype_of(precision) if precision else scale.dtype
    scaled = converted(x, working) / converted(spread(scale, x, axis, block_size), working)
    if not narrow.is_narrow(dtype):
        return rounded(scaled, zero)
    if is_float(zero.dtype):
        return narrow.cast(scaled + zero, dtype, saturate)
    return ng.clip(rounded(scaled, zero), *narrow.INTEGER_RANGES[dtype.name])


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(x: Op) -> tuple[Op, Op, Op]:
    low, high = ng.minimum(ps.reduce(ng.min, x, None), 0), ng.maximum(ps.reduce(ng.max, x, None), 0)
    scale = ng.where(ng.equal(low, high), 1, (high - low) / 255)
    zero = converted(ng.round(-low / scale), np.dtype(np.uint8))
    return rounded(x / scale, zero), scale, zero


@onnx_op("DequantizeLinear", settings=[1])
def dequantize(
    x: Op,
    scale: Op,
    zero: Op | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Op:
    x, added = _in_four_bits(x) if block_size else (x, 0)
    if added:
        zero = ps.constant(added, UINT8) if zero is None else converted(zero + added, UINT8)
    result = centred(x, zero, axis, block_size) * spread(scale, x, axis, block_size)
    return converted(result, dtype_of(output_dtype) if output_dtype else scale.dtype)


def by_row(parameter: Op) -> Op:
    return (
        ps.unsqueeze(parameter, 1)
        if ps.rank(parameter) == 1 and ps.shape(parameter) != (1,)
        else parameter
    )


@onnx_op("MatMulInteger")
def matmul_integer(a: Op, b: Op, a_zero: Op | None = None, b_zero: Op | None = None) -> Op:
    a, b = converted(a, INT32), converted(b, INT32)
    return ps.matmul(
        a if a_zero is None else ps.elementwise(ng.subtract, a, by_row(a_zero)),
        b if b_zero is None else ps.elementwise(ng.subtract, b, b_zero),
    )


@onnx_op("QLinearMatMul", settings=[1, 4, 6])
def quantized_matmul(
    a: Op, a_scale: Op, a_zero: Op, b: Op, b_scale: Op, b_zero: Op, scale: Op, zero: Op
) -> Op:
    scales = (converted(each, FLOAT32) for each in (by_row(a_scale), b_scale, scale))
    factor = ps.elementwise(lambda a, b, y: a * b / y, *scales)
    product = ps.elementwise(ng.multiply, matmul_integer(a, b, a_zero, b_zero), factor)
    return ps.elementwise(rounded, product, zero)


OF_CONV = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


@onnx_op("ConvInteger", attributes=OF_CONV)
def conv_integer(
    x: Op, filters: Op, x_zero: Op | None = None, filters_zero: Op | None = None, **sliding: Any
) -> Op:
    return conv(centred(x, x_zero, 1), centred(filters, filters_zero), **sliding)


@onnx_op("QLinearConv", attributes=OF_CONV, settings=[1, 4, 6])
def quantized_conv(
    x: Op,
    x_scale: Op,
    x_zero: Op,
    filters: Op,
    filters_scale: Op,
    filters_zero: Op,
    scale: Op,
    zero: Op,
    bias: Op | None = None,
    **sliding: Any,
) -> Op:
    sums = conv(centred(x, x_zero, 1), centred(filters, filters_zero), bias, **sliding)
    x_scale, filters_scale, scale, zero = (
        spread(p, sums, 1) for p in (x_scale, filters_scale, scale, zero)
    )
    return rounded(sums * (x_scale * filters_scale / scale), zero)
