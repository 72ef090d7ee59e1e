"""Products of 8-bit operands, which are summed as integers and then scaled."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.onnx.ops.quantization import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    rounded,
)
from ngraph_ir.importers.onnx.ops.recurrent import lstm
from ngraph_ir.importers.onnx.ops.runtime.operands import plus
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted

_OF_LSTM = (
    *("activation_alpha", "activation_beta", "activations"),
    *("clip", "direction", "hidden_size", "input_forget"),
)


@runtime_op("MatMulIntegerToFloat", settings=[2, 3])
def matmul_integer_to_float(
    a: Op,
    b: Op,
    a_scale: Op,
    b_scale: Op,
    a_zero: Op | None = None,
    b_zero: Op | None = None,
    bias: Op | None = None,
) -> Op:
    if a_zero is not None and ps.product(ps.shape(a_zero)) != 1:
        raise UnsupportedError("the first operand can have only one zero point")
    factor = ps.elementwise(ng.multiply, converted(a_scale, FLOAT32), b_scale)
    product = ps.elementwise(ng.multiply, matmul_integer(a, b, a_zero, b_zero), factor)
    return converted(plus(product, bias), a_scale.dtype)


@runtime_op("DynamicQuantizeMatMul", settings=[2])
def dynamic_quantize_matmul(
    a: Op, b: Op, b_scale: Op, b_zero: Op | None = None, bias: Op | None = None
) -> Op:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@runtime_op("QGemm", settings=[1, 4, 7])
def quantized_gemm(
    a: Op,
    a_scale: Op,
    a_zero: Op,
    b: Op,
    b_scale: Op,
    b_zero: Op,
    c: Op | None = None,
    scale: Op | None = None,
    zero: Op | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Op:
    """Without a scale for it, the result is a float."""
    a, b = (ps.transpose(x) if flips else x for x, flips in ((a, transA), (b, transB)))
    sums = plus(matmul_integer(a, b, a_zero, b_zero), c)
    factor = ps.elementwise(ng.multiply, alpha * a_scale, b_scale)
    if scale is None:
        return ps.elementwise(ng.multiply, sums, factor)
    scaled = ps.elementwise(ng.multiply, sums, ps.elementwise(ng.divide, factor, scale))
    return ps.elementwise(rounded, scaled, ps.constant(0, a.dtype) if zero is None else zero)


def _coarsened(x: Op) -> Op:
    return dequantize(*dynamic_quantize(x))


def _by_column(weights: Op, scale: Op, zero: Op) -> Op:
    """From `[directions, inputs, gates]` to the floats and the layout of the standard's LSTM."""
    scale, zero = (ps.reshape(each, [ps.shape(weights)[0], 1, -1]) for each in (scale, zero))
    centred = ps.elementwise(ng.subtract, converted(weights, FLOAT32), zero)
    return ps.move(ps.elementwise(ng.multiply, centred, scale), 2, 1)


@runtime_op("DynamicQuantizeLSTM", attributes=_OF_LSTM, settings=[8, 10])
def dynamic_quantize_lstm(
    x: Op,
    w: Op,
    r: Op,
    b: Op | None,
    lengths: Op | None,
    initial_h: Op | None,
    initial_c: Op | None,
    peepholes: Op | None,
    w_scale: Op,
    w_zero: Op,
    r_scale: Op,
    r_zero: Op,
    **options: Any,
) -> list[Op]:
    """The input is quantised as a whole, and the hidden state at each step."""
    w, r = _by_column(w, w_scale, w_zero), _by_column(r, r_scale, r_zero)
    others = b, lengths, initial_h, initial_c, peepholes
    return lstm(_coarsened(x), w, r, *others, coarsen=_coarsened, **options)
