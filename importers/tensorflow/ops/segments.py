"""Reductions of the rows that share an id, and counts of values."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import OneLength
from ngraph_ir.importers.tensorflow.ops.indexing import unwrapped
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT64, extremes, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import Length, coincide

_REDUCTIONS = {"Sum": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _combined(rows: Op, ids: Op, count: Length, reduction: str) -> Op:
    """The greatest of no rows is the lowest finite number."""
    low, high = extremes(rows.dtype)
    if is_float(rows.dtype):
        high = float(np.nextafter(rows.dtype.type(high), rows.dtype.type(0)))
        low = -high
    start = {"add": 0, "mul": 1, "max": low, "min": high}[reduction]
    table = ps.full([count, *ps.shape(rows)[1:]], start, rows.dtype)
    return ps.scatter_rows(
        table, ids, ps.reshape(rows, [*ps.shape(ids), *ps.shape(rows)[1:]]), reduction
    )


def _register_unsorted(kind: str, reduction: str) -> None:
    @tf_op(f"UnsortedSegment{kind}")
    def entry(x: Op, ids: Op, count: OneLength) -> Op:
        """What has a negative id is left out: it goes to a row that is then cut off."""
        places = ps.reshape(ng.maximum(ng.cast(ids, INT64), -1) + 1, [-1])
        rows = ps.reshape(x, [*ps.shape(places), *ps.shape(x)[ps.rank(ids) :]])
        return ps.split(_combined(rows, places, count + 1, reduction), 0, [1, count])[1]


def _sorted(kind: str, x: Op, ids: Op, count: Length | None) -> Op:
    """By default the last id gives the count. A segment without rows is 0, or 1 for a product."""
    if ps.rank(ids) != 1:
        raise ModelError(f"the ids have the shape {ps.shape(ids)}, and are no vector")
    earlier, later = ps.slice_along(ids, 0, None, -1), ps.slice_along(ids, 0, 1, None)
    is_sorted = ps.like(earlier, later) <= later
    places = ps.like(required(unwrapped(ids), is_sorted, "the segment ids must be sorted"), ids)
    count = ps.count_for(places) if count is None else count
    totals = _combined(x, places, count, _REDUCTIONS.get(kind, "add"))
    if kind in ("Sum", "Prod"):
        return totals
    sizes = ps.along(_combined(ps.full_like(places, 1), places, count, "add"), totals, 0)
    if kind in ("Max", "Min"):
        return ps.like(ng.axes_with_order(ng.where(sizes > 0, totals, 0), totals.axes), totals)
    divisor = ng.cast(ng.maximum(sizes, 1), x.dtype)
    return ps.truncated_divide(totals, divisor if kind == "Mean" else ng.sqrt(divisor))


def _register_sorted(kind: str) -> None:
    @tf_op(f"Segment{kind}")
    def entry(x: Op, ids: Op) -> Op:
        return _sorted(kind, x, ids, None)


def _register_sparse(kind: str) -> None:
    @tf_op(f"SparseSegment{kind}", f"SparseSegment{kind}WithNumSegments")
    def entry(
        table: Op, at: Op, ids: Op, count: OneLength | None = None, *, sparse_gradient: bool = False
    ) -> Op:
        return _sorted(kind, ps.gather(table, at, 0, wraps=False), ids, count)


for _kind, _reduction in _REDUCTIONS.items():
    _register_unsorted(_kind, _reduction)
for _kind in *_REDUCTIONS, "Mean":
    _register_sorted(_kind)
for _kind in "Sum", "Mean", "SqrtN":
    _register_sparse(_kind)


@tf_op("Bincount")
def bincount(values: Op, size: OneLength, weights: Op) -> Op:
    return dense_bincount(ps.reshape(values, [-1]), size, ps.reshape(weights, [-1]))


@tf_op("DenseBincount")
def dense_bincount(values: Op, size: OneLength, weights: Op, *, binary_output: bool = False) -> Op:
    """Each row of a matrix is counted apart. Empty weights count as ones."""
    if ps.rank(values) > 2:
        raise ModelError(f"it takes a vector or a matrix, not the shape {ps.shape(values)}")
    rows = ps.shape(values)[:-1]
    # Values from `size` on go to one more bin, which is cut off.
    bins = ng.minimum(unwrapped(values), ps.length_op(size))
    if rows:
        firsts = ps.unsqueeze(ps.iota(rows[0]) * ps.length_op(size + 1), 1)
        bins = ps.elementwise(ng.add, bins, firsts)
    bins = ps.reshape(bins, [-1])
    is_plain = binary_output or coincide(ps.product(ps.shape(weights)), 0)
    added = ps.full_like(bins, 1, weights.dtype) if is_plain else ps.reshape(weights, [-1])
    totals = _combined(added, bins, ps.product([*rows, size + 1]), "add")
    kept = ps.split(ps.reshape(totals, [*rows, size + 1]), -1, [size, 1])[0]
    return ng.minimum(kept, 1) if binary_output else kept
