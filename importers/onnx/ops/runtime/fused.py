"""Convolutions and products, with the activation, transposition or factor next to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.onnx.ops import elementwise
from ngraph_ir.importers.onnx.ops.products import gemm
from ngraph_ir.importers.onnx.ops.quantization import OF_CONV
from ngraph_ir.importers.onnx.ops.runtime.operands import plus, with_channels_first
from ngraph_ir.importers.onnx.ops.windows import conv
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.op import Op


def _hard_swish(x: Op, alpha: float = 1 / 6, beta: float = 0.5) -> Op:
    return x * elementwise.hard_sigmoid(x, alpha=alpha, beta=beta)


# Their parameters are in the order of `activation_params`.
_AFTER_CONV: dict[str, Callable[..., Op]] = {
    "": lambda x: x,
    "Relu": ng.relu,
    "Tanh": ng.tanh,
    "Sigmoid": ng.sigmoid,
    "LeakyRelu": lambda x, alpha: elementwise.leaky_relu(x, alpha=alpha),
    "Clip": lambda x, low, high: ng.clip(x, low, high),
    "HardSigmoid": lambda x, alpha, beta: elementwise.hard_sigmoid(x, alpha=alpha, beta=beta),
    "HardSwish": _hard_swish,
}
# Their keywords are the attributes `activation_alpha` and so on.
_AFTER_GEMM: dict[str, Callable[..., Op]] = {
    "": lambda x: x,
    "Relu": ng.relu,
    "Tanh": ng.tanh,
    "Sigmoid": ng.sigmoid,
    "Softplus": ng.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "LeakyRelu": elementwise.leaky_relu,
    "HardSigmoid": elementwise.hard_sigmoid,
    "Elu": elementwise.elu,
    "Selu": elementwise.selu,
    "ThresholdedRelu": elementwise.thresholded_relu,
    "ScaledTanh": lambda x, alpha, beta: alpha * ng.tanh(beta * x),
    "ParametricSoftplus": lambda x, alpha, beta: alpha * ng.softplus(beta * x),
}


@runtime_op("FusedConv", attributes=OF_CONV)
def fused_conv(
    x: Op,
    filters: Op,
    bias: Op | None = None,
    residual: Op | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **sliding: Any,
) -> Op:
    activate = choose("activation", activation, _AFTER_CONV)
    return activate(plus(conv(x, filters, bias, **sliding), residual), *activation_params)


@runtime_op("NhwcConv", attributes=OF_CONV)
def conv_with_channels_last(x: Op, filters: Op, bias: Op | None = None, **sliding: Any) -> Op:
    return with_channels_first(lambda x: conv(x, ps.move(filters, -1, 1), bias, **sliding), x, 1)


@runtime_op("FusedGemm", attributes=["alpha", "beta", "transA", "transB"])
def fused_gemm(
    a: Op,
    b: Op,
    c: Op | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Op:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in parameters.items() if value is not None}
    return choose("activation", activation, _AFTER_GEMM)(gemm(a, b, c, **options), **given)


@runtime_op("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    a: Op,
    b: Op,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Op:
    """With `transBatch`, an operand's rows come before its batch dimensions."""
    a, b = (ps.move(x, 0, -2) if moves else x for x, moves in ((a, transBatchA), (b, transBatchB)))
    product = ps.matmul(a, b, bool(transA), bool(transB))
    return product if alpha == 1 else product * alpha
