"""Gathering, scattering and selecting by position."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.known import OneLength
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import (
    INT64,
)
from ngraph_ir.op_graph.op import Op


@onnx_op("Gather")
def gather(x: Op, indices: Op, *, axis: int = 0) -> Op:
    if not indices.axes and (index := known_or_none(indices)) is not None:
        return ps.index(x, [*[slice(None)] * ps.dimension(axis, ps.rank(x)), int(index)])
    return ps.gather(x, indices, axis)


@onnx_op("GatherElements")
def gather_elements(x: Op, indices: Op, *, axis: int = 0) -> Op:
    return ps.take_along(x, indices, axis)


@onnx_op("GatherND")
def gather_nd(x: Op, indices: Op, *, batch_dims: int = 0) -> Op:
    return ps.gather_nd(x, indices, batch_dims)


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(
    x: Op, indices: Op, updates: Op, *, axis: int = 0, reduction: str = "none"
) -> Op:
    return ps.scatter_along(x, indices, updates, axis, reduction)


@onnx_op("ScatterND")
def scatter_nd(x: Op, indices: Op, updates: Op, *, reduction: str = "none") -> Op:
    return ps.scatter_nd(x, indices, updates, reduction)


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Op, update: Op, starts: Op | None = None, *, axis: int = -2, mode: str = "linear"
) -> Op:
    place = ps.dimension(axis, ps.rank(cache))
    offset = ps.positions_along(cache, place)
    if starts is not None:
        offset = offset - ps.along(starts, cache, 0)
    if choose("mode", mode, {"linear": False, "circular": True}):
        offset = offset % ps.length_op(ps.shape(cache)[place])
    inside = ng.clip(offset, 0, ps.length_op(ps.shape(update)[place] - 1))
    written = ps.take_along(update, ng.broadcast(inside, cache.axes), place)
    return ng.broadcast(
        ng.where(ng.equal(inside, offset), ps.like(written, cache), cache), cache.axes
    )


@onnx_op("OneHot", settings=[2])
def one_hot(indices: Op, depth: OneLength, values: Op, *, axis: int = -1, node: Call) -> Op:
    indices = ng.cast(indices, INT64)
    if node.version >= 11:
        indices = ng.where(indices < 0, indices + ps.length_op(depth), indices)
    return ng.where(ps.one_hot(indices, depth, axis), values[1], values[0])


@onnx_op("TopK")
def top_k(
    x: Op, k: OneLength, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Op, Op]:
    """Without `sorted` any order will do."""
    values, indices = ps.top_k(x, k, axis, bool(largest))
    return values, ng.cast(indices, INT64)


@onnx_op("Trilu")
def triangle(x: Op, k: Op | None = None, *, upper: int = 1) -> Op:
    matrix = ps.axis_at(x, -2), ps.axis_at(x, -1)
    return (ng.triu if upper else ng.tril)(x, matrix, 0 if k is None else ps.reshape(k, []))


@onnx_op("ReverseSequence")
def reverse_sequence(x: Op, lengths: Op, *, batch_axis: int = 1, time_axis: int = 0) -> Op:
    time, ends = ps.positions_along(x, time_axis), ps.along(lengths, x, batch_axis)
    taken = ng.take(x, ps.axis_at(x, time_axis), ng.where(time < ends, ends - 1 - time, time))
    return ng.broadcast(taken, x.axes)
