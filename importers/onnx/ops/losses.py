"""Losses on class numbers. The standard's function bodies for them would copy the scores."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Int
from ngraph_ir.importers.onnx.ops.reductions import log_softmax
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import INT64, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


@onnx_op("NegativeLogLikelihoodLoss", since=12)
def negative_log_likelihood(
    logs: Op,
    labels: Op,
    weights: Op | None = None,
    *,
    ignore_index: Int | None = None,
    reduction: str = "mean",
) -> Op:
    if ps.rank(logs) != ps.rank(labels) + 1 or not ps.rank(labels):
        raise ModelError(
            f"labels of shape {ps.shape(labels)} do not fit scores of shape {ps.shape(logs)}"
        )
    wide, classes = widened(logs.dtype), logs.axes[1]
    at = ps.labelled(ng.cast(labels, INT64), (logs.axes - classes).names)
    counts = (
        ps.full_like(at, True, bool) if ignore_index is None else ng.not_equal(at, ignore_index)
    )
    at = ng.where(counts, at, 0)
    shares = ng.cast(counts, wide)
    if weights is not None:
        shares = ng.where(counts, converted(ps.like(ps.gather(weights, at, 0), at), wide), 0)
    losses = ng.where(counts, -converted(ng.take(logs, classes, at), wide), 0) * shares
    total = ng.sum(losses, out_axes=())
    reduced = {
        "none": ps.like(ng.axes_with_order(losses, at.axes.names), labels),
        "sum": total,
        "mean": total / ng.sum(shares, out_axes=()),
    }
    return converted(choose("reduction", reduction, reduced), logs.dtype)


@onnx_op("SoftmaxCrossEntropyLoss", since=12)
def softmax_cross_entropy(
    scores: Op,
    labels: Op,
    weights: Op | None = None,
    *,
    ignore_index: Int | None = None,
    reduction: str = "mean",
) -> tuple[Op, Op]:
    logs = log_softmax(scores, ps.axes_at(scores, 1))
    return negative_log_likelihood(
        logs, labels, weights, ignore_index=ignore_index, reduction=reduction
    ), logs
