"""Normalisation."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import (
    DType,
    promote,
    widened,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


@onnx_op("BatchNormalization", since=7, statistics=[3, 4])
def batch_normalization(
    x: Op,
    scale: Op,
    bias: Op,
    mean: Op,
    variance: Op,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Op | tuple[Op, ...]:
    if not spatial or ps.rank(x) == 1:
        vectors = (ps.reshape(each, [-1]) for each in (scale, bias, mean, variance))
        scale, bias, mean, variance = vectors
        rows = ps.batch_norm(ps.flatten(x, 1), scale, bias, mean, variance, epsilon)
        if training_mode:
            raise UnsupportedError("training_mode needs a channel dimension")
        return ps.like(ps.reshape(rows, ps.shape(x)), x)
    if not training_mode:
        return ps.batch_norm(x, scale, bias, mean, variance, epsilon)
    standard, *batch = ps.standardize(x, [0, *range(2, ps.rank(x))], epsilon)
    running = [
        converted(old * momentum + ps.like(new, old) * (1 - momentum), old.dtype)
        for old, new in zip((mean, variance), batch, strict=True)
    ]
    return _by_channel(standard, scale, bias, x.dtype), *running


def _by_channel(x: Op, scale: Op, bias: Op, dtype: DType) -> Op:
    return converted(x * ps.along(scale, x, 1) + ps.along(bias, x, 1), dtype)


@onnx_op("InstanceNormalization")
def instance_normalization(x: Op, scale: Op, bias: Op, *, epsilon: float = 1e-5) -> Op:
    return _by_channel(ps.standardize(x, ps.spatial(x), epsilon)[0], scale, bias, x.dtype)


def _stashed(x: Op, stash_type: int) -> Op:
    """At least as precise as was asked for."""
    return converted(x, widened(promote(x.dtype, dtype_of(stash_type))))


@onnx_op("GroupNormalization")
def group_normalization(
    x: Op,
    scale: Op,
    bias: Op,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Call,
) -> Op:
    batch, channels, *rest = ps.shape(x)
    grouped = ps.reshape(
        _stashed(x, stash_type), [batch, num_groups, channels // num_groups, *rest]
    )
    standard = ps.standardize(grouped, range(2, ps.rank(grouped)), epsilon)[0]
    if node.version < 21:
        return ps.like(ps.reshape(_by_channel(standard, scale, bias, x.dtype), ps.shape(x)), x)
    return _by_channel(ps.like(ps.reshape(standard, ps.shape(x)), x), scale, bias, x.dtype)


@onnx_op("LayerNormalization")
def layer_normalization(
    x: Op,
    scale: Op,
    bias: Op | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Op, ...]:
    places = range(ps.dimension(axis, ps.rank(x)), ps.rank(x))
    standard, mean, variance = ps.standardize(_stashed(x, stash_type), places, epsilon)
    result = ps.elementwise(ng.multiply, standard, scale)
    if bias is not None:
        result = ps.elementwise(ng.add, result, bias)
    statistics = (ps.unsqueeze(each, places) for each in (mean, ng.rsqrt(variance + epsilon)))
    return converted(result, x.dtype), *(converted(s, dtype_of(stash_type)) for s in statistics)


@onnx_op("RMSNormalization")
def rms_normalization(
    x: Op, scale: Op, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Op:
    wide = _stashed(x, stash_type)
    power = ng.mean(wide * wide, x.axes[ps.dimension(axis, ps.rank(x)) :])
    return converted(
        ps.elementwise(ng.multiply, wide * ng.rsqrt(power + epsilon), scale), scale.dtype
    )


@onnx_op("MeanVarianceNormalization")
@norms.in_float32
def mean_variance_normalization(
    x: Op, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Op:
    over = ps.axes_at(x, axes or None)
    return (x - ng.mean(x, over)) / (norms.root(ng.variance(x, over)) + epsilon)


@onnx_op("LpNormalization")
@norms.in_float32
def lp_normalization(x: Op, *, axis: int = -1, p: int = 2) -> Op:
    total = choose("p", p, {1: ng.L1_norm, 2: ng.squared_L2})(x, ps.axis_at(x, axis))
    divisor = ng.where(ng.equal(total, 0), 1, total)
    return x / (ng.sqrt(divisor) if p == 2 else divisor)


@onnx_op("LRN")
@norms.in_float32
def local_response_normalization(
    x: Op, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Op:
    squares = ps.neighbours_sum(x * x, 1, (size - 1) // 2, size // 2)
    return x * (bias + alpha / size * squares) ** -beta
