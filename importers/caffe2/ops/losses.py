"""Losses and scores."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.arithmetic import alike
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channels_last
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.op_graph.op import Op

_LEAST_CHANCE = 1e-20


def _surprise(chances: Op) -> Op:
    return -ng.log(ng.maximum(chances, _LEAST_CHANCE))


def _rows(x: Op) -> Op:
    """A matrix with a sample in each row. A vector is one sample."""
    return ps.flatten(x, int(ps.rank(x) > 1))


def _per_row(values: Op, rows: Op) -> Op:
    flat = ps.reshape(values, [-1])
    return ps.labelled(ps.reshape(flat, ps.shape(rows)[:1]), rows.axes.names[:1])


def _at_labels(rows: Op, labels: Op) -> Op:
    return ng.take(rows, rows.axes[1], _per_row(labels, rows), wraps=False)


def _total(x: Op) -> Op:
    return ng.sum(x, out_axes=())


def _share(total: Op, weight: Op) -> Op:
    """`total / weight`, or 0 where nothing has any weight."""
    return ng.where(weight, total / ng.where(weight, weight, 1), 0)


@c2_op("LabelCrossEntropy")
def label_cross_entropy(chances: Op, labels: Op) -> Op:
    return ps.named(_surprise(_at_labels(_rows(chances), labels)))


@c2_op("CrossEntropy")
def cross_entropy(chances: Op, targets: Op) -> Op:
    chances, targets = alike(_rows(chances), _rows(targets))
    return ps.reduce(ng.sum, _surprise(chances) * targets, 1)


@c2_op("AveragedLoss")
def averaged_loss(x: Op) -> Op:
    return ng.mean(x, out_axes=())


@c2_op("SoftmaxWithLoss")
def softmax_with_loss(
    logits: Op,
    labels: Op,
    weights: Op | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: int = 0,
    average_by_batch_size: int = 0,
    only_loss: int = 0,
    order: str = "NCHW",
) -> tuple[Op, Op]:
    """`only_loss` lets Caffe2 leave the chances unfinished; here they are always right."""
    if channels_last(order):
        raise UnsupportedError("Caffe2 has only the order NCHW for this op")
    rows = ps.flatten(logits, axis)
    logs = ps.softmax(rows, 1, log=True)
    if label_prob:
        losses = -ng.sum(ng.multiply(*alike(logs, ps.flatten(labels, axis))), logs.axes[1])
    else:
        losses = -_at_labels(logs, labels)
    ones = ps.full_like(losses, 1)
    shares = ones if weights is None else _per_row(weights, rows)
    loss = _share(_total(losses * shares), _total(ones if average_by_batch_size else shares))
    over = range(ps.dimension(axis, ps.rank(logits)), ps.rank(logits))
    return ps.softmax(logits, over), loss * scale


@c2_op("SpatialSoftmaxWithLoss")
def spatial_softmax_with_loss(
    logits: Op, labels: Op, weights: Op | None = None, *, order: str = "NCHW"
) -> tuple[Op, Op]:
    """Each pixel is a sample, unless its label is -1."""
    if channels_last(order):
        raise UnsupportedError("Caffe2 has only the order NCHW for this op")
    counts = ng.not_equal(labels, -1)
    shares = counts if weights is None else ng.multiply(*alike(counts, weights))
    _, loss = softmax_with_loss(ps.move(logits, 1, -1), ng.where(counts, labels, 0), shares, axis=3)
    return ps.softmax(logits, 1), loss


@c2_op("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(
    logits: Op, targets: Op, *, log_D_trick: int = 0, unjoined_lr_loss: int = 0
) -> Op:
    """The mean over the last dimension."""
    if log_D_trick and unjoined_lr_loss:
        raise ModelError("it has both log_D_trick and unjoined_lr_loss")
    logits, targets = alike(logits, targets)
    if log_D_trick:
        losses = (2 * targets - 1) * ng.softplus(-logits)
    else:
        losses = ng.softplus(logits) * (1 - targets if unjoined_lr_loss else 1) - logits * targets
    return ps.reduce(ng.mean, losses, -1)


@c2_op("WeightedSigmoidCrossEntropyWithLogits")
def weighted_sigmoid_cross_entropy(logits: Op, targets: Op, weights: Op) -> Op:
    logits, targets, weights = alike(logits, targets, weights)
    return ps.reduce(ng.mean, (ng.softplus(logits) - logits * targets) * weights, -1)


@c2_op("MakeTwoClass")
def make_two_class(chances: Op) -> Op:
    return ps.stack([1 - chances, chances], -1)


@c2_op("Accuracy")
def accuracy(scores: Op, labels: Op, *, top_k: int = 1) -> Op:
    """Of equal scores, the first ranks highest."""
    rows = _rows(scores)
    own, is_earlier = _at_labels(rows, labels), ps.positions_along(rows, 1) < _per_row(labels, rows)
    ahead = ng.sum(ng.where(is_earlier, rows >= own, rows > own), rows.axes[1])
    return ng.mean(ahead < top_k, out_axes=())
