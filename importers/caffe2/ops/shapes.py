"""Operators that reshape, join, cut and index."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channels_last
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Bounds, Int, Lengths, OneLength
from ngraph_ir.importers.shape_arithmetic import is_less
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, coincide


@c2_op("Shape")
def shape_of(x: Op, *, axes: Sequence[int] = ()) -> Op:
    return ps.lengths_op([ps.shape(x)[place] for place in axes or range(ps.rank(x))])


@c2_op("Size")
def size_of(x: Op) -> Op:
    return ps.length_op(ps.product(ps.shape(x)))


@c2_op("Reshape")
def reshape(x: Op, shape: Bounds) -> tuple[Op, Op]:
    """A length of 0 keeps that of `x`, unless `x` is empty. The second output is the old shape."""
    old = ps.shape(x)

    def copied(n: Length | Op, own: Length) -> Length | Op:
        if isinstance(n, Op) or (n != own and ps.is_counted(n)):
            is_copy = ng.equal(ps.as_op(n), 0) & (ps.length_op(ps.product(old)) > 0)
            return ng.where(is_copy, ps.length_op(own), ps.as_op(n))
        return own if n != own and coincide(n, 0) and not x.axes._is_empty() else n

    new = [*map(copied, shape, old), *map(ps.as_signed, shape[len(old) :])]
    return ps.reshape(x, ps.resolved_shape(x, new)), ps.shape_op(x)


@c2_op("ResizeLike")
def resize_like(x: Op, like: Op) -> Op:
    return ps.reshape(x, ps.shape(like))


@c2_op("Flatten")
def flatten(x: Op, *, axis: int = 1) -> Op:
    return ps.flatten(x, axis)


@c2_op("FlattenToVec")
def flatten_to_vector(x: Op) -> Op:
    return ps.reshape(x, [ps.product(ps.shape(x))])


@c2_op("MergeDim")
def merge_dim(x: Op) -> Op:
    first, second, *rest = ps.shape(x)
    return ps.reshape(x, [first * second, *rest])


@c2_op("PrependDim")
def prepend_dim(x: Op, *, dim_size: int) -> Op:
    first, *rest = ps.shape(x)
    return ps.reshape(x, [dim_size, first // dim_size, *rest])


@c2_op("Squeeze")
def squeeze(x: Op, *, dims: Sequence[int]) -> Op:
    return ps.squeeze(x, set(dims))


@c2_op("ExpandDims")
def expand_dims(x: Op, *, dims: Sequence[int]) -> Op:
    return ps.unsqueeze(x, sorted(set(dims)))


@c2_op("Transpose")
def transpose(x: Op, *, axes: Sequence[int] = ()) -> Op:
    return ps.transpose(x, axes or None)


@c2_op("Expand")
def expand(x: Op, shape: Bounds) -> Op:
    return ps.expand(x, [ps.length_or(length, 1) for length in shape])


@c2_op("Tile")
def tile(x: Op, tiles: OneLength = 1, axis: Int = 0, *, dynamic: int = 0) -> Op:
    """`dynamic` only says that `tiles` and `axis` are inputs."""
    place = ps.dimension(axis, ps.rank(x))
    return ps.tile(x, [tiles if each == place else 1 for each in range(ps.rank(x))])


@c2_op("NumpyTile")
def numpy_tile(x: Op, repeats: Lengths) -> Op:
    return ps.tile(x, repeats)


def _joining_axis(axis: int | None, order: str | None, add_axis: int) -> int:
    if axis is None and not add_axis:
        return 3 if channels_last(order or "NCHW") else 1
    if axis is None or order is not None:
        raise ModelError("an order cannot go with axis or add_axis, and add_axis needs an axis")
    return axis


@c2_op("Concat", "DepthConcat")
def concat(
    *pieces: Op, axis: int | None = None, order: str | None = None, add_axis: int = 0
) -> tuple[Op, Op]:
    """The second output holds the lengths of the pieces."""
    place = _joining_axis(axis, order, add_axis)
    parts = [ps.unsqueeze(x, place) if add_axis else x for x in pieces]
    return ps.concat(parts, place), ps.lengths_op([ps.shape(x)[place] for x in parts], INT32)


@c2_op("Split", "DepthSplit")
def split(
    x: Op,
    split: Lengths | None = None,
    *,
    node: Call,
    axis: int | None = None,
    order: str | None = None,
    add_axis: int = 0,
) -> list[Op]:
    place = ps.dimension(_joining_axis(axis, order, add_axis), ps.rank(x))
    count, length = node.output_count, ps.shape(x)[place]
    if split and len(split) != count:
        raise ModelError(f"it has {count} outputs for the lengths {split}")
    if not split:
        # Unlike slicing, reshaping checks that a free length divides.
        shape = ps.shape(x)
        stacked = ps.reshape(x, [*shape[:place], count, length // count, *shape[place + 1 :]])
        pieces = [ps.named(piece, ps.names(x)) for piece in ps.unstack(stacked, place)]
    else:
        pieces = ps.split(x, place, split)
    return [ps.squeeze(piece, place) for piece in pieces] if add_axis else pieces


@c2_op("Slice")
def slice_of(x: Op, starts: Bounds, ends: Bounds) -> Op:
    """A bound of -1 is the end, -2 is one before it, and so on."""
    if not len(starts) == len(ends) <= ps.rank(x):
        raise ModelError(f"cannot slice the shape {ps.shape(x)} from {starts} to {ends}")

    def bound(given: Length | Op, length: Length) -> Length | Op:
        if isinstance(given := ps.as_signed(given), Op):
            return ng.where(given < 0, ng.maximum(given + ps.length_op(length + 1), 0), given)
        return length if given == -1 else given + is_less(given, 0)

    for place, (start, end, length) in enumerate(zip(starts, ends, ps.shape(x), strict=False)):
        is_to_end = isinstance(end, int) and end == -1
        x = ps.slice_along(
            x, place, bound(start, length), None if is_to_end else bound(end, length)
        )
    return x


def _gather(
    default_axis: int,
    x: Op,
    indices: Op,
    *,
    axis: int | None = None,
    wrap_indices: int | None = None,
    match_outer: int = 0,
) -> Op:
    """By default, negative indices count from the end only along the first dimension."""
    place = ps.dimension(default_axis if axis is None else axis, ps.rank(x))
    wraps = place == default_axis == 0 if wrap_indices is None else bool(wrap_indices)
    return ps.gather(x, indices, place, place if match_outer else 0, wraps)


c2_op("Gather")(partial(_gather, 0))
c2_op("BatchGather")(partial(_gather, 1))


@c2_op("OneHot")
def one_hot(indices: Op, size: OneLength) -> Op:
    """Looking the indices up checks their range."""
    checked = ps.gather(ps.iota(size), indices, 0, wraps=False)
    return ng.cast(ps.one_hot(checked, size), FLOAT32)
