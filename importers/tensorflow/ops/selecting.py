"""Selections that are as long as the data decides."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.known import Ints
from ngraph_ir.importers.tensorflow.ops.indexing import unwrapped
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT64, INT32, INT64, DType, is_float
from ngraph_ir.op_graph.op import Op


@tf_op("Where", settings=[0])
def where(condition: Op) -> Op:
    if not condition.axes:
        raise ModelError("its condition cannot be a scalar")
    return ps.stack(ps.nonzero(condition), 1)


@tf_op("ListDiff", outputs=["out", "idx"], settings=[0, 1])
def list_diff(x: Op, y: Op, *, out_idx: DType = INT32) -> tuple[Op, Op]:
    if (these := known_or_none(x)) is not None and (those := known_or_none(y)) is not None:
        kept = ps.constant(np.flatnonzero(~np.isin(these, those)))
    else:
        # Sorting them together takes less than comparing each pair.
        distinct, _, places, _ = ps.unique(ps.concat([x, y], 0), 0, False)
        own, other = ps.split(places, 0, [*ps.shape(x), *ps.shape(y)])
        blank = ps.full_like(distinct, 0, INT64)
        hits = ps.scatter_rows(blank, other, ps.full_like(other, 1), "add")
        (kept,) = ps.nonzero(ng.equal(ps.gather(hits, own, 0), 0) | ng.not_equal(x, x))
    return ps.gather(x, kept, 0), ng.cast(kept, out_idx)


@tf_op("UniqueWithCounts", "UniqueWithCountsV2", outputs=["y", "idx", "count"])
@tf_op("Unique", "UniqueV2", outputs=["y", "idx"])
def unique(x: Op, axis: Ints | None = None, *, out_idx: DType = INT32) -> tuple[Op, Op, Op]:
    """In the order in which they first occur. Each NaN is a value of its own."""
    if len(axis or ()) > 1 or (not axis and ps.rank(x) != 1):
        raise ModelError(f"it takes a vector or one axis, not {ps.shape(x)} and {axis or 'none'}")
    place = ps.dimension(axis[0] if axis else 0, ps.rank(x))
    keys = ps.flatten(ps.move(x, place, 0), 1)
    if is_float(x.dtype):
        has_nan = ps.reduce(ng.max, ng.isnan(keys), 1)
        numbers = ps.select(has_nan, ps.iota(ps.shape(keys)[0], FLOAT64), -1)
        keys = ps.concat([ng.cast(keys, FLOAT64), ps.unsqueeze(numbers, 1)], 1)
    _, firsts, places, counts = ps.unique(keys, 0, False)
    return ps.gather(x, firsts, place), ng.cast(places, out_idx), ng.cast(counts, out_idx)


@tf_op("DynamicPartition", outputs=["outputs"])
def dynamic_partition(x: Op, partitions: Op, *, num_partitions: int) -> list[Op]:
    """Looking the partitions up checks their range."""
    if num_partitions > limits.MAX_UNROLLED:
        raise ModelError(f"it has {num_partitions} partitions; the limit is {limits.MAX_UNROLLED}")
    chosen = ps.gather(ps.iota(num_partitions), ps.reshape(partitions, [-1]), 0, wraps=False)
    rows = ps.reshape(x, [*ps.shape(chosen), *ps.shape(x)[ps.rank(partitions) :]])
    return [ps.gather(rows, ps.nonzero(ng.equal(chosen, k))[0], 0) for k in range(num_partitions)]


@tf_op("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(*inputs: Op, N: int) -> Op:
    item = ps.shape(inputs[N])[ps.rank(inputs[0]) :]
    indices = [ps.reshape(each, [-1]) for each in inputs[:N]]
    pieces = zip(inputs[N:], indices, strict=True)
    rows = ps.concat([ps.reshape(x, [*ps.shape(at), *item]) for x, at in pieces], 0)
    places = ps.concat(indices, 0)
    blank = ps.full([ps.count_for(places), *item], 0, rows.dtype)
    return ps.scatter_rows(blank, unwrapped(places), rows)
