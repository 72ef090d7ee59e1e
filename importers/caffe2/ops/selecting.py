"""Operators whose results are as long as a mask, or a vector of lengths, decides."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import INT32, INT64, extremes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import Length


def _vector(x: Op, what: str) -> Op:
    if ps.rank(x) != 1:
        raise ModelError(f"expected a vector of {what}, not the shape {ps.shape(x)}")
    return x


def _with_a_row_for(x: Op, vector: Op) -> Op:
    """`x`, which must have a row for each element."""
    return ps.reshape(x, [*ps.shape(vector), *ps.shape(x)[1:]])


@c2_op("BooleanMask")
def masked(x: Op, mask: Op) -> tuple[Op, Op]:
    (kept,) = ps.nonzero(_vector(mask, "flags"))
    return ps.gather(_with_a_row_for(x, mask), kept, 0), kept


@c2_op("BooleanUnmask")
def unmasked(*inputs: Op) -> Op:
    """Of masks and values in turn. Each position takes the next value of its first mask."""
    is_open = ps.full_like(_vector(inputs[0], "flags"), True)
    result = ps.full_like(is_open, 0, inputs[1].dtype)
    for mask, values in zip(inputs[::2], inputs[1::2], strict=True):
        flags = ps.like(mask, is_open)
        (places,) = ps.nonzero(flags & is_open)
        result = ps.scatter_rows(result, places, _with_a_row_for(values, places))
        is_open = is_open & ~flags
    return required(result, ~is_open, "a position has no mask that is true")


@c2_op("Unique")
def unique(ids: Op) -> tuple[Op, Op]:
    """In ascending order, with each one's place among them."""
    values, _, places, _ = ps.unique(_vector(ids, "indices"), 0, True)
    return values, ng.cast(places, INT32)


def _starts(lengths: Op) -> Op:
    return ps.cumsum(lengths, 0) - lengths


@c2_op("LengthsToSegmentIds")
def run_ids(lengths: Op) -> Op:
    (axis,) = _vector(lengths, "lengths").axes
    return ps.named(ng.repeat(ng.arange(axis, INT32), lengths, axis), [None])


def _ranges(starts: Op, lengths: Op) -> Op:
    """So many positions from each start on, in one vector."""
    ids = run_ids(lengths)
    shifts = ps.like(starts, lengths) - _starts(lengths)
    return ng.arange(ids.axes[0], lengths.dtype) + ps.gather(shifts, ids, 0)


@c2_op("LengthsRangeFill")
def places_in_runs(lengths: Op) -> Op:
    return ng.cast(_ranges(ps.full_like(lengths, 0), lengths), INT32)


@c2_op("LengthsToRanges")
def starts_and_lengths(lengths: Op) -> Op:
    return ps.stack([_starts(_vector(lengths, "lengths")), lengths], 1)


@c2_op("LengthsTile")
def repeated(x: Op, lengths: Op) -> Op:
    return ps.gather(_with_a_row_for(x, lengths), run_ids(lengths), 0)


@c2_op("LengthsGather")
def gather_runs(x: Op, lengths: Op, indices: Op) -> Op:
    starts, sizes = (
        ps.gather(each, indices, 0, wraps=False) for each in (_starts(lengths), lengths)
    )
    return ps.gather(x, _ranges(starts, sizes), 0, wraps=False)


@c2_op("GatherRanges")
def gather_ranges(x: Op, ranges: Op) -> tuple[Op, Op]:
    """`ranges` has starts and lengths for each sample. The second output is each one's total."""
    samples, count, _ = ps.shape(ranges)
    starts, sizes = ps.unstack(ps.reshape(ranges, [samples * count, 2]), 1)
    totals = ps.reduce(ng.sum, ps.index(ranges, [..., 1]), 1)
    return ps.gather(x, _ranges(starts, sizes), 0, wraps=False), ng.cast(totals, INT32)


def _is_filled(lengths: Op, width: Length) -> Op:
    return ps.elementwise(ng.less, ps.iota(width), ps.unsqueeze(ng.cast(lengths, INT64), 1))


@c2_op("PackSegments")
def packed(
    lengths: Op, x: Op, *, max_length: int = -1, pad_minf: int = 0, return_presence_mask: int = 0
) -> tuple[Op, Op]:
    """A padded row for each run, and where it is filled. `max_length` cuts longer runs."""
    sizes = ng.cast(_vector(lengths, "lengths"), INT64)
    fits = (sizes >= 0) & ng.equal(ps.reduce(ng.sum, sizes, 0), ps.length_op(ps.shape(x)[0]))
    sizes = required(sizes, fits, "the lengths do not add up to the rows")
    is_filled = _is_filled(sizes, ps.count_for(sizes - 1) if max_length == -1 else max_length)
    places = ps.positions_along(is_filled, 1) + ps.along(_starts(sizes), is_filled, 0)
    fill = extremes(x.dtype)[0] if pad_minf else 0
    rows = ps.concat([x, ps.full([1, *ps.shape(x)[1:]], fill, x.dtype)], 0)
    chosen = ng.axes_with_order(ng.where(is_filled, places, -1), is_filled.axes)
    return ps.gather(rows, chosen, 0), is_filled


@c2_op("UnpackSegments")
def unpacked(lengths: Op, x: Op, *, max_length: int = -1) -> Op:
    x = _with_a_row_for(x, _vector(lengths, "lengths"))
    sizes = lengths if max_length == -1 else ng.minimum(lengths, max_length)
    ids = run_ids(sizes)
    places = ng.arange(ids.axes[0], INT32) - ng.cast(ps.gather(_starts(sizes), ids, 0), INT32)
    return ps.gather_nd(x, ps.stack([ids, places], 1))
