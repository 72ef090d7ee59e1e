"""Functions of one tensor."""

from __future__ import annotations

import math
from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channel
from ngraph_ir.importers.caffe2.schema import dtype_of
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.op import Op

_PLAIN: dict[str, Callable[[Op], Op]] = {
    "Abs": ng.absolute,
    "Acos": ng.acos,
    "Asin": ng.asin,
    "Atan": ng.atan,
    "Ceil": ng.ceil,
    "Cos": ng.cos,
    "Cosh": ng.cosh,
    "Cube": lambda x: x * x * x,
    "Cbrt": lambda x: ng.sign(x) * abs(x) ** (1 / 3),
    "Erf": ng.erf,
    "Exp": ng.exp,
    "FloatToHalf": lambda x: ng.cast(x, "float16"),
    "Floor": ng.floor,
    "HalfToFloat": lambda x: ng.cast(x, "float32"),
    "IsNaN": lambda x: ng.cast(ng.isnan(x), "uint8"),
    "Log": ng.log,
    "Log1p": ng.log1p,
    "Mish": lambda x: x * ng.tanh(ng.softplus(x)),
    "Negative": ng.negative,
    "Not": lambda x: ng.cast(ng.logical_not(x), BOOL),
    "Reciprocal": ng.reciprocal,
    "Relu": ng.relu,
    "Rsqrt": ng.rsqrt,
    "Sigmoid": ng.sigmoid,
    "Sign": ng.sign,
    "Sin": ng.sin,
    "Sinh": ng.sinh,
    "Softplus": ng.softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqr": ng.square,
    "Sqrt": norms.sqrt,
    "StopGradient": ng.stop_gradient,
    "Swish": ng.silu,
    "Tan": ng.tan,
    "Tanh": ng.tanh,
}


def _register(op_type: str, function: Callable[[Op], Op]) -> None:
    @c2_op(op_type)
    def plain(x: Op) -> Op:
        return function(x)


for _op_type, _function in _PLAIN.items():
    _register(_op_type, _function)


@c2_op("Copy", "Alias", "CopyCPUToGPU", "CopyGPUToCPU", "CopyFromCPUInput", "EnsureCPUOutput")
def copy(x: Op) -> Op:
    return ng.value_of(x)


@c2_op("Cast")
def cast(x: Op, *, to: int | str = 1, from_type: int | str | None = None) -> Op:
    if from_type is not None and dtype_of(from_type) != x.dtype:
        raise ModelError(f"from_type is {dtype_of(from_type)}, but the input is {x.dtype}")
    return ng.cast(x, dtype_of(to))


@c2_op("Scale")
def scale(x: Op, *, scale: float = 1.0) -> Op:
    return x * scale


@c2_op("LeakyRelu")
def leaky_relu(x: Op, *, alpha: float = 0.01) -> Op:
    return ng.where(x < 0, x * alpha, x)


@c2_op("PRelu")
def prelu(x: Op, slope: Op, *, order: str = "NCHW") -> Op:
    slopes = ps.reshape(slope, [-1])
    factor = slopes[0] if ps.shape(slopes) == (1,) else ps.along(slopes, x, channel(order))
    return ng.where(x > 0, x, x * factor)


@c2_op("Elu")
def elu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x < 0, alpha * ng.expm1(ng.where(x < 0, x, 0)), x)


@c2_op("Selu")
def selu(x: Op, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Op:
    return scale * elu(x, alpha=alpha)


@c2_op("Gelu")
def gelu(x: Op, *, fast_gelu: int = 0) -> Op:
    if fast_gelu:
        return x * ng.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x * (1 + ng.erf(x / math.sqrt(2))) / 2


@c2_op("Clip")
def clip(x: Op, *, min: float | None = None, max: float | None = None) -> Op:
    """A value at a bound gets no gradient."""
    x = x if min is None else ng.where(x <= min, min, x)
    return x if max is None else ng.where(x >= max, max, x)


@c2_op("ReluN")
def relu_n(x: Op, *, n: float = 6.0) -> Op:
    return clip(x, min=0, max=n)


@c2_op("ThresholdedRelu")
def thresholded_relu(x: Op, *, alpha: float = 1.0) -> Op:
    return ng.where(x > alpha, x, 0)


@c2_op("HardSigmoid")
def hard_sigmoid(x: Op, *, alpha: float = 0.2, beta: float = 0.5) -> Op:
    return clip(x * alpha + beta, min=0, max=1)


@c2_op("Logit")
def logit(x: Op, *, eps: float = 1e-6) -> Op:
    chance = ng.clip(x, eps, 1 - eps)
    return ng.log(chance / (1 - chance))


@c2_op("Glu")
def glu(x: Op, *, dim: int = -1) -> Op:
    values, gates = ps.split(x, dim, [ps.shape(x)[dim] // 2] * 2)
    return values * ng.sigmoid(gates)


@c2_op("ReplaceNaN")
def replace_nan(x: Op, *, value: float = 0.0) -> Op:
    return ng.where(ng.isnan(x), value, x)


@c2_op("Softmax")
def softmax(x: Op, *, axis: int = 1) -> Op:
    """`axis` and all later dimensions are normalised together."""
    return ps.softmax(x, range(ps.dimension(axis, ps.rank(x)), ps.rank(x)))


@c2_op("Dropout")
def dropout(x: Op, *, ratio: float = 0.5, is_test: int = 0) -> tuple[Op, Op]:
    if is_test:
        return ng.value_of(x), ps.full_like(x, True, BOOL)
    if not 0 <= ratio < 1:
        raise ModelError(f"the ratio {ratio} is not in [0, 1)")
    kept = ng.uniform(x) >= ratio
    return ng.where(kept, x / (1 - ratio), 0), ng.cast(kept, BOOL)
