"""Biases, normalization, softmax and losses."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.tensorflow.ops.windows import is_channels_last
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.op import Op

_NORM_OUTPUTS = ["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2"]


@tf_op("BiasAdd", "BiasAddV1")
def bias_add(x: Op, bias: Op, *, data_format: str = "NHWC") -> Op:
    return x + ps.along(bias, x, -1 if is_channels_last(data_format) else 1)


@tf_op(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    outputs=[*_NORM_OUTPUTS, "reserve_space_3"],
    statistics=[3, 4],
)
def fused_batch_norm(
    x: Op,
    scale: Op,
    offset: Op,
    mean: Op,
    variance: Op,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Op, ...]:
    """The reserved outputs are for TensorFlow's own gradient op."""
    channel = ps.rank(x) - 1 if is_channels_last(data_format) else 1
    used = running = mean, variance
    if is_training:
        others = [place for place in range(ps.rank(x)) if place != channel]
        _, own_mean, own_variance = ps.standardize(x, others, epsilon)
        used = ps.named(own_mean), ps.named(own_variance)
        count = ps.length_op(ps.product(ps.shape(x)[place] for place in others), own_mean.dtype)
        unbiased = used[1] * (count / ng.maximum(count - 1, 1))

        def blended(old: Op, new: Op) -> Op:
            share = exponential_avg_factor
            return new if share == 1 else ps.elementwise(ng.add, (1 - share) * old, share * new)

        running = blended(mean, used[0]), blended(variance, unbiased)
    y = ps.batch_norm(x, scale, offset, *used, epsilon, channel)
    return y, *running, *used, ps.full([], 0, scale.dtype)


@tf_op("BatchNormWithGlobalNormalization", statistics=[1, 2])
def global_batch_norm(
    x: Op,
    mean: Op,
    variance: Op,
    offset: Op,
    scale: Op,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Op:
    factor = scale if scale_after_normalization else ps.full_like(scale, 1)
    return ps.batch_norm(x, factor, offset, mean, variance, variance_epsilon, -1)


@tf_op("LRN")
@norms.in_float32
def local_response_norm(
    x: Op, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Op:
    energy = ps.neighbours_sum(ng.square(x), -1, depth_radius, depth_radius)
    return x * ps.like(bias + alpha * energy, x) ** -beta


@tf_op("L2Loss")
@norms.in_float32
def l2_loss(x: Op) -> Op:
    return ng.sum(ng.square(x), out_axes=()) / 2


@tf_op("Softmax")
def softmax(x: Op) -> Op:
    return ps.softmax(x, -1)


@tf_op("LogSoftmax")
def log_softmax(x: Op) -> Op:
    return ps.softmax(x, -1, log=True)


@tf_op("SoftmaxCrossEntropyWithLogits", outputs=["loss", "backprop"])
def cross_entropy(logits: Op, labels: Op) -> tuple[Op, Op]:
    terms = ps.elementwise(ng.multiply, log_softmax(logits), labels)
    return -ps.reduce(ng.sum, terms, -1), ps.elementwise(ng.subtract, softmax(logits), labels)


@tf_op("SparseSoftmaxCrossEntropyWithLogits", outputs=["loss", "backprop"])
def sparse_cross_entropy(logits: Op, labels: Op) -> tuple[Op, Op]:
    targets = ng.cast(ps.one_hot(labels, ps.shape(logits)[-1]), logits.dtype)
    if (ps.rank(logits), ps.rank(labels)) != (2, 1):
        raise ModelError(f"labels of shape {ps.shape(labels)} do not fit {ps.shape(logits)}")
    logs = log_softmax(logits)
    loss = -ps.named(ng.take(logs, logs.axes[1], ps.labelled(labels, logs.axes.names[:1]), False))
    return loss, ps.elementwise(ng.subtract, softmax(logits), targets)
