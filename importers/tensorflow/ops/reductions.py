"""Reductions, running totals and rankings."""

from __future__ import annotations

from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.known import Int, Ints, OneBound, OneLength
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64, DType, is_float
from ngraph_ir.op_graph.op import Op


def _mean(x: Op, axes: Axes) -> Op:
    if is_float(x.dtype):
        return ng.mean(x, axes)
    count = ps.length_op(
        ps.product(n for a, n in zip(x.axes, ps.shape(x), strict=True) if a in axes)
    )
    return ps.truncated_divide(ng.sum(ng.cast(x, INT64), axes), count)


def _reduction(function: Callable[[Op, Axes], Op]) -> Callable[..., Op]:
    def entry(x: Op, axis: Ints, *, keep_dims: bool = False) -> Op:
        return ng.cast(ps.reduce(function, x, axis, keep_dims), x.dtype)

    return entry


_REDUCTIONS: dict[str, Callable[[Op, Axes], Op]] = {
    "Sum": ng.sum,
    "Prod": ng.prod,
    "Max": ng.max,
    "Min": ng.min,
    "Mean": _mean,
    "Any": ng.max,
    "All": ng.min,
    "EuclideanNorm": norms.euclidean,
}
for _name, _function in _REDUCTIONS.items():
    tf_op(_name)(_reduction(_function))


@tf_op("ArgMax")
def argmax(x: Op, axis: Int, *, output_type: DType = INT64) -> Op:
    return ng.cast(ps.reduce(ng.argmax, x, axis), output_type)


@tf_op("ArgMin")
def argmin(x: Op, axis: Int, *, output_type: DType = INT64) -> Op:
    return ng.cast(ps.reduce(ng.argmin, x, axis), output_type)


@tf_op("Cumsum")
def cumsum(x: Op, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Op:
    return ng.cast(ps.cumsum(x, axis, exclusive, reverse), x.dtype)


@tf_op("Cumprod")
def cumprod(x: Op, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Op:
    return ps.cumprod(x, axis, exclusive, reverse)


@tf_op("TopK", "TopKV2", outputs=["values", "indices"])
def top_k(x: Op, k: OneLength, *, sorted: bool = True, index_type: DType = INT32) -> tuple[Op, Op]:
    values, indices = ps.top_k(x, k, -1)
    return values, ng.cast(indices, index_type)


@tf_op("InTopK", "InTopKV2")
def in_top_k(scores: Op, targets: Op, k: OneBound) -> Op:
    """Ties count as inside. A row that is not all finite, or has no such class, is outside."""
    is_target = ps.one_hot(targets, ps.shape(scores)[1])
    own = ps.reduce(ng.sum, ps.select(is_target, scores, 0), 1, keep_dims=True)
    higher = ps.reduce(ng.sum, ps.elementwise(ng.greater, scores, own), 1)
    is_valid = ps.elementwise(
        ng.logical_and, ps.reduce(ng.max, is_target, 1), ps.reduce(ng.min, ng.isfinite(scores), 1)
    )
    return ng.cast(ps.elementwise(ng.logical_and, is_valid, higher < ps.as_op(k)), BOOL)


def _bound(is_passed: Callable[[Op, Op], Op]) -> Callable[..., Op]:
    def entry(ordered: Op, values: Op, *, out_type: DType = INT32) -> Op:
        passed = ps.elementwise(is_passed, ps.unsqueeze(ordered, 1), ps.unsqueeze(values, 2))
        return ps.reduce(ng.sum, ng.cast(passed, out_type), 2)

    return entry


tf_op("LowerBound")(_bound(ng.less))
tf_op("UpperBound")(_bound(ng.less_equal))
