"""Ops whose results are as long as the data decides."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op


@onnx_op("NonZero", settings=[0])
def non_zero(x: Op) -> Op:
    """A scalar is taken for a vector of one, as ONNX Runtime takes it."""
    return ps.stack(ps.nonzero(x if x.axes else ps.unsqueeze(x, 0)), 0)


@onnx_op("Compress", settings=[1])
def compress(x: Op, condition: Op, *, axis: int | None = None) -> Op:
    """A short condition leaves the rest out."""
    if ps.rank(condition) != 1:
        raise ModelError(f"the condition must be a vector, not of the shape {ps.shape(condition)}")
    source, place = (ps.reshape(x, [-1]), 0) if axis is None else (x, axis)
    length = ps.shape(source)[ps.dimension(place, ps.rank(source))]
    if ps.shape(condition) != (length,):
        condition = ps.slice_along(condition, 0, 0, length)
    return ps.gather(source, ps.nonzero(condition)[0], place)


@onnx_op("Unique")
def unique(x: Op, *, axis: int | None = None, sorted: int = 1) -> list[Op]:
    source, place = (ps.reshape(x, [-1]), 0) if axis is None else (x, axis)
    return ps.unique(source, place, bool(sorted))


@onnx_op("NonMaxSuppression", settings=[2, 3, 4])
def suppress(
    boxes: Op,
    scores: Op,
    most: Op | None = None,
    overlap: Op | None = None,
    least: Op | None = None,
    *,
    center_point_box: int = 0,
) -> Op:
    """Each row of the result is a sample, a class and a box."""
    if (ps.rank(boxes), ps.rank(scores)) != (3, 3):
        raise ModelError(f"cannot take boxes of {ps.shape(boxes)} and scores of {ps.shape(scores)}")
    if center_point_box:
        centres, sizes = ps.split(boxes, 2, [2, 2])
        # Corners may come in any order, but a box of negative size overlaps nothing.
        reach = ng.maximum(sizes, 0) / 2
        boxes = ps.concat([centres - reach, centres + reach], 2)
    limit, bound, floor = (None if x is None else ps.reshape(x, []) for x in (most, overlap, least))
    kept, counts = ps.suppressed(
        ps.unsqueeze(boxes, 1),
        scores,
        0.0 if bound is None else bound,
        0 if limit is None else limit,
        floor,
    )
    places = ps.nonzero(
        ps.elementwise(ng.less, ps.iota(ps.shape(kept)[2]), ps.unsqueeze(counts, 2))
    )
    chosen = ng.cast(ps.gather_nd(kept, ps.stack(places, 1)), INT64)
    return ps.stack([*places[:2], chosen], 1)
