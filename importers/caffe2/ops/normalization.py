"""Operators that normalise activations."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.arithmetic import trailing
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channel, channels_last
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op


def _per_channel(values: Op, x: Op, order: str) -> Op:
    return ps.along(ps.reshape(values, [-1]), x, channel(order))


@c2_op("AffineChannel", learned_if=("is_learnable", slice(1, 3)))
def affine_channel(x: Op, scale: Op, bias: Op, *, order: str = "NCHW") -> Op:
    return x * _per_channel(scale, x, order) + _per_channel(bias, x, order)


@c2_op("SpatialBN", statistics=(3, 4))
def spatial_bn(
    x: Op,
    scale: Op,
    bias: Op,
    running_mean: Op,
    running_variance: Op,
    *,
    is_test: int = 0,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    num_batches: int = 1,
    order: str = "NCHW",
    node: Call,
) -> Op | tuple[Op, ...]:
    """In training, computing the first output also updates the running statistics."""
    place = ps.dimension(channel(order), ps.rank(x))
    if is_test:
        given = (ps.reshape(each, [-1]) for each in (running_mean, running_variance))
        scale, bias, mean, variance = ps.reshape(scale, [-1]), ps.reshape(bias, [-1]), *given
        return ps.batch_norm(x, scale, bias, mean, variance, epsilon, place)
    if num_batches != 1:
        raise UnsupportedError(f"num_batches={num_batches} is not supported")
    others = [each for each in range(ps.rank(x)) if each != place]
    standard, mean, variance = ps.standardize(x, others, epsilon)
    count = ps.length_op(ps.product(ps.shape(x)[each] for each in others), variance.dtype)
    news = {running_mean: mean, running_variance: variance * count / (count - 1)}
    updated = {
        old: old * momentum + ps.like(ps.reshape(new, ps.shape(old)), old) * (1 - momentum)
        for old, new in news.items()
    }
    y = affine_channel(standard, scale, bias, order=order)
    writes = [ng.assign(old, new) for old, new in updated.items() if node.may_write(old)]
    y = ng.sequential([y, *updated.values(), ng.doall(writes), y]) if writes else y
    saved = ps.named(mean), ps.named(ng.rsqrt(variance + epsilon))
    return y, updated[running_mean], updated[running_variance], *saved


@c2_op("InstanceNorm")
def instance_norm(
    x: Op, scale: Op, bias: Op, *, epsilon: float = 1e-5, order: str = "NCHW"
) -> tuple[Op, Op, Op]:
    standard, mean, variance = ps.standardize(x, ps.spatial(x, channels_last(order)), epsilon)
    y = affine_channel(standard, scale, bias, order=order)
    return y, ps.named(mean), ps.named(ng.rsqrt(variance + epsilon))


@c2_op("GroupNorm")
def group_norm(
    x: Op, scale: Op, bias: Op, *, group: int = 32, epsilon: float = 1e-5, order: str = "NCHW"
) -> tuple[Op, Op, Op]:
    axis = ps.axis_at(x, channel(order))
    grouped = ng.split_axis(x, axis, {"POS_group": group, "POS_member": None})
    others = [place for place, each in enumerate(grouped.axes) if each.name != "POS_group"]
    standard, mean, variance = ps.standardize(grouped, others[1:], epsilon)
    merged = ng.merge_axes(standard, ["POS_group", "POS_member"], axis)
    y = affine_channel(merged, scale, bias, order=order)
    return y, ps.named(mean), ps.named(ng.rsqrt(variance + epsilon))


@c2_op("LayerNorm")
def layer_norm(
    x: Op,
    scale: Op | None = None,
    bias: Op | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: int = 0,
) -> tuple[Op, Op, Op]:
    """Also gives the mean and the standard deviation, with one last dimension of length 1."""
    if any((each is None) == bool(elementwise_affine) for each in (scale, bias)):
        raise ModelError("a scale and a bias go with elementwise_affine=1, and only with that")
    y, mean, variance = ps.standardize(
        x, range(ps.dimension(axis, ps.rank(x)), ps.rank(x)), epsilon
    )
    if scale is not None and bias is not None:
        y = y * trailing(scale, x, axis) + trailing(bias, x, axis)
    return y, ps.unsqueeze(mean, -1), ps.unsqueeze(ng.sqrt(variance + epsilon), -1)


@c2_op("RMSNorm")
@norms.in_float32
def rms_norm(x: Op, scale: Op, bias: Op, *, axis: int = 1, eps: float = 0.0) -> tuple[Op, Op]:
    factor = ng.rsqrt(ng.mean(ng.square(x), x.axes[ps.dimension(axis, ps.rank(x)) :]) + eps)
    return x * factor * trailing(scale, x, axis) + trailing(bias, x, axis), ps.named(factor)


@c2_op("LRN")
@norms.in_float32
def local_response_norm(
    x: Op,
    *,
    size: int,
    alpha: float = 0.0,
    beta: float = 0.0,
    bias: float = 1.0,
    order: str = "NCHW",
) -> tuple[Op, Op]:
    if size < 1 or size % 2 == 0:
        raise ModelError(f"the size must be odd and positive, not {size}")
    sums = ps.neighbours_sum(ng.square(x), channel(order), size // 2, size // 2)
    scale = bias + alpha / size * sums
    # Nearly every net has this exponent, and square roots are much faster than a power.
    factor = ng.rsqrt(scale * ng.sqrt(scale)) if beta == 0.75 else scale**-beta
    return x * factor, scale


@c2_op("Normalize")
@norms.in_float32
def normalize(x: Op, *, axis: int = -1) -> Op:
    return x * ng.rsqrt(ng.maximum(ng.sum(ng.square(x), ps.axis_at(x, axis)), 1e-24))


@c2_op("NormalizeL1")
@norms.in_float32
def normalize_l1(x: Op, *, axis: int = -1) -> Op:
    norm = ng.sum(abs(x), ps.axis_at(x, axis))
    return x / ng.where(norm, norm, 1)
