"""Reductions of runs of rows, such as the look-ups of recommendation models."""

from __future__ import annotations

from functools import partial

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import INT32, INT64, extremes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length

_WEIGHTS = ("grad_on_weights", slice(1, 2))


def _segment_ids(rows: Op, lengths: Op) -> Op:
    """Each row's run. Lengths that do not add up to the rows make an index go out of range."""
    if ps.rank(lengths) != 1:
        raise ModelError(f"the lengths have the shape {ps.shape(lengths)}, and are no vector")
    count = ps.shape(rows)[0]
    sizes = ng.cast(lengths, INT64)
    ends = ng.where(sizes < 0, ps.length_op(count + 1), ps.cumsum(sizes, 0))
    marks = ps.scatter_rows(ps.full([count + 1], 0, INT64), ends, ps.full_like(ends, 1), "add")
    return ps.slice_along(ps.cumsum(marks, 0), 0, None, count)


def _combined(rows: Op, lengths: Op, start: float, reduction: str) -> Op:
    blank = ps.full([*ps.shape(lengths), *ps.shape(rows)[1:]], start, rows.dtype)
    result = ps.scatter_rows(blank, _segment_ids(rows, lengths), rows, reduction)
    return ps.named(result, [*ps.names(lengths), *ps.names(rows)[1:]])


@c2_op("LengthsSum")
def lengths_sum(rows: Op, lengths: Op) -> Op:
    return _combined(rows, lengths, 0, "add")


@c2_op("LengthsWeightedSum", learned_if=_WEIGHTS)
def lengths_weighted_sum(rows: Op, weights: Op, lengths: Op) -> Op:
    return lengths_sum(rows * ps.along(weights, rows, 0), lengths)


@c2_op("LengthsMean")
def lengths_mean(rows: Op, lengths: Op) -> Op:
    """An empty run gives 0."""
    sums = lengths_sum(rows, lengths)
    return sums / ps.along(ng.maximum(lengths, 1), sums, 0)


@c2_op("LengthsMax")
def lengths_max(rows: Op, lengths: Op) -> Op:
    """An empty run, which Caffe2 leaves undefined, gives 0."""
    largest = _combined(rows, lengths, extremes(rows.dtype)[0], "max")
    return ng.where(ps.along(lengths, largest, 0), largest, 0)


def _looked_up(table: Op, indices: Op) -> Op:
    return ps.gather(table, indices, 0, wraps=False)


@c2_op("SparseLengthsSum")
def sparse_lengths_sum(table: Op, indices: Op, lengths: Op) -> Op:
    return lengths_sum(_looked_up(table, indices), lengths)


@c2_op("SparseLengthsMean")
def sparse_lengths_mean(table: Op, indices: Op, lengths: Op) -> Op:
    return lengths_mean(_looked_up(table, indices), lengths)


@c2_op("SparseLengthsWeightedSum", learned_if=_WEIGHTS)
def sparse_lengths_weighted_sum(table: Op, weights: Op, indices: Op, lengths: Op) -> Op:
    return lengths_weighted_sum(_looked_up(table, indices), weights, lengths)


@c2_op("SparseLengthsPositionalWeightedSum")
def sparse_lengths_positional_sum(table: Op, weights: Op, indices: Op, lengths: Op) -> Op:
    """A row's weight is chosen by its place within its run."""
    starts = _looked_up(ps.cumsum(lengths, 0) - lengths, _segment_ids(indices, lengths))
    places = ps.positions_along(starts, 0) - starts
    return sparse_lengths_weighted_sum(table, _looked_up(weights, places), indices, lengths)


@c2_op("BooleanMaskLengths")
def masked_lengths(lengths: Op, mask: Op) -> Op:
    return lengths_sum(ng.cast(mask, lengths.dtype), lengths)


def _sums_by_id(rows: Op, ids: Op, count: Length) -> Op:
    """Looking the ids up checks their range."""
    blank = ps.full([count, *ps.shape(rows)[1:]], 0, rows.dtype)
    if ps.rank(ids) != 1:
        raise ModelError(f"the ids have the shape {ps.shape(ids)}, and are no vector")
    rows = ps.reshape(rows, [*ps.shape(ids), *ps.shape(rows)[1:]])
    return ps.scatter_rows(blank, _looked_up(ps.iota(count), ids), rows, "add")


@c2_op("SegmentIdsToLengths")
def lengths_of_ids(ids: Op, like: Op | None = None) -> Op:
    ids = ps.reshape(ids, [ps.product(ps.shape(ids))])
    count = ps.count_for(ids) if like is None else ps.shape(like)[0]
    return _sums_by_id(ps.full_like(ids, 1, INT32), ids, count)


def _by_id(is_mean: bool, rows: Op, ids: Op, *, num_segments: int = -1) -> Op:
    """By default the greatest id gives the count. A segment without rows gives 0."""
    count = ps.count_for(ids) if num_segments == -1 else num_segments
    sums = _sums_by_id(rows, ids, count)
    if not is_mean:
        return sums
    sizes = _sums_by_id(ps.full_like(ids, 1, rows.dtype), ids, count)
    return sums / ps.along(ng.maximum(sizes, 1), sums, 0)


def _sparse_by_id(is_mean: bool, table: Op, indices: Op, ids: Op, *, num_segments: int = -1) -> Op:
    return _by_id(is_mean, _looked_up(table, indices), ids, num_segments=num_segments)


for _kind in "Sum", "Mean":
    _types = f"SortedSegment{_kind}", f"UnsortedSegment{_kind}"
    c2_op(*_types)(partial(_by_id, _kind == "Mean"))
    c2_op(*(f"Sparse{name}" for name in _types))(partial(_sparse_by_id, _kind == "Mean"))
