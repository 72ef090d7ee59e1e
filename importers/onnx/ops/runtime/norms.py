"""Norms, with the sums that come before them."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.norms import in_float32
from ngraph_ir.importers.onnx.ops import norms
from ngraph_ir.importers.onnx.ops.runtime.operands import plus, require_default, with_channels_first
from ngraph_ir.importers.onnx.registry import onnx_op, runtime_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import FLOAT32, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


def _wide(x: Op) -> Op:
    return converted(x, widened(x.dtype))


@onnx_op("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Op, scale: Op, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Op, Op]:
    """ONNX Runtime writes it into the standard's domain."""
    places = range(ps.dimension(axis, ps.rank(x)), ps.rank(x))
    power = ps.reduce(ng.mean, ng.square(_wide(x)), places, keep_dims=True)
    return (
        norms.rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type),
        converted(ng.rsqrt(power + epsilon), dtype_of(stash_type)),
    )


@runtime_op("SkipLayerNormalization")
def skip_layer_normalization(
    x: Op,
    skip: Op,
    gamma: Op,
    beta: Op | None = None,
    bias: Op | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Op, ...]:
    total = plus(_wide(x), skip, bias)
    result, *statistics = norms.layer_normalization(total, gamma, beta, epsilon=epsilon)
    return converted(result, x.dtype), *statistics, converted(total, x.dtype)


@runtime_op("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Op, skip: Op, gamma: Op, bias: Op | None = None, *, epsilon: float = 1e-12
) -> tuple[Op, ...]:
    total = plus(_wide(x), skip, bias)
    result, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return result, ps.full_like(inverse, 0, FLOAT32), inverse, converted(total, x.dtype)


@runtime_op("GroupNorm")
@in_float32
def group_norm(
    x: Op,
    gamma: Op,
    beta: Op,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Op:
    def normalised(x: Op) -> Op:
        batch, channels, *rest = ps.shape(x)
        grouped = ps.reshape(x, [batch, groups, channels // groups, *rest])
        standard = ps.standardize(grouped, range(2, ps.rank(grouped)), epsilon)[0]
        whole = ps.like(ps.reshape(standard, ps.shape(x)), x)
        return whole * ps.along(gamma, x, 1) + ps.along(beta, x, 1)

    result = with_channels_first(normalised, x, channels_last)
    return ng.silu(result) if choose("activation", activation, {0: False, 1: True}) else result


@runtime_op("SkipGroupNorm", attributes=["activation", "groups", "epsilon"])
@in_float32
def skip_group_norm(
    x: Op,
    gamma: Op,
    beta: Op,
    skip: Op,
    bias: Op | None = None,
    *,
    channels_last: int = 1,
    **options: Any,
) -> tuple[Op, Op]:
    require_default("channels_last", channels_last, 1)
    total = plus(x, ps.unsqueeze(skip, [1, 2]) if ps.rank(skip) == 2 else skip, bias)
    return group_norm(total, gamma, beta, **options), total
