"""Reductions of runs of rows, such as the look-ups of recommendation models."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import INT64, extremes
from ngraph_ir.op_graph.op import Op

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
