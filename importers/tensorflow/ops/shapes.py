"""Shapes as values, tensors made from them, and rearrangements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known_ints, known_or_none
from ngraph_ir.importers.known import Bounds, Int, Ints, Lengths, OneLength
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT32, INT64, DType, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import relabelled
from ngraph_ir.op_graph.symbolic import Length, greatest


def pairs(flat: Sequence[Length]) -> list[tuple[Length, Length]]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def with_stated_lengths(x: Op, stated: Sequence[Length | None] | None) -> Op:
    """`x` with the lengths that the file states in place of counted ones. A run checks them."""
    if stated is None or len(stated) != ps.rank(x):
        return x
    axes = [
        axis_of(n, axis.name) if n is not None and axis._counts else axis
        for axis, n in zip(x.axes, stated, strict=True)
    ]
    return relabelled(x, axes) if x.axes._counts else x


@tf_op("Shape", "VariableShape")
def shape(x: Op, *, out_type: DType = INT32) -> Op:
    return ps.shape_op(x, out_type)


@tf_op("ShapeN", outputs=["output"])
def shapes(*xs: Op, N: int, out_type: DType = INT32) -> list[Op]:
    return [ps.shape_op(x, out_type) for x in xs]


@tf_op("Size")
def size(x: Op, *, out_type: DType = INT32) -> Op:
    return ps.length_op(ps.product(ps.shape(x)), out_type)


@tf_op("Rank")
def rank(x: Op) -> Op:
    return ps.constant(ps.rank(x), INT32)


@tf_op("BroadcastArgs")
def broadcast_args(first: Lengths, second: Lengths, *, T: DType = INT32) -> Op:
    return ps.shape_op(ps.expand(ps.full(first, False), second), T)


@tf_op("InvertPermutation")
def invert_permutation(order: Op) -> Op:
    return ng.cast(ng.argsort(order, order.axes[0]), order.dtype)


@tf_op("Fill")
def fill(lengths: Lengths, value: Op) -> Op:
    return ps.full(lengths, ps.reshape(value, []))


@tf_op("Empty")
def empty(lengths: Lengths, *, dtype: DType, init: bool = False) -> Op:
    return ps.full(lengths, 0, dtype)


@tf_op("Range")
def arange(start: Op, limit: Op, delta: Op) -> Op:
    steps = ps.arange(start, limit, delta)
    # Lists tell by the op itself that indices count up from 0.
    is_plain = known_or_none(start) == 0 and known_or_none(delta) == 1
    return (
        ps.iota(ps.shape(steps)[0], start.dtype)
        if is_plain and not is_float(start.dtype)
        else steps
    )


@tf_op("LinSpace")
def linspace(start: Op, stop: Op, count: OneLength) -> Op:
    gaps = ps.length_op(greatest(count - 1, 1), start.dtype)
    return start + ps.iota(count, start.dtype) * ((stop - start) / gaps)


@tf_op("Reshape")
def reshape(x: Op, lengths: Bounds) -> Op:
    asked = list(map(ps.as_signed, lengths))
    plain = [n for n in asked if not isinstance(n, Op)]
    if len(plain) == len(asked):
        total, given = ps.product(ps.shape(x)), ps.product(n for n in plain if n != -1)
        if -1 not in plain or not ps.is_counted(given) or total // given * given == total:
            return ps.reshape(x, plain)
    # Beside a length of 0, the -1 is worked out from the lengths that are not 0.
    sizes = [abs(ps.as_op(n)) for n in asked]
    floor = ng.cast(ng.equal(math.prod(sizes), 0), INT64)
    held = math.prod(ng.maximum(ps.length_op(n), floor) for n in ps.shape(x))
    rest = held // math.prod(ng.maximum(n, 1) for n in sizes)
    return ps.reshape(x, [ps.length_or(n, rest) for n in asked])


@tf_op("Squeeze")
def squeeze(x: Op, *, squeeze_dims: Sequence[int] = ()) -> Op:
    return ps.squeeze(x, squeeze_dims or None)


@tf_op("ExpandDims")
def expand_dims(x: Op, axis: Int) -> Op:
    return ps.unsqueeze(x, axis)


@tf_op("Transpose", "ConjugateTranspose")
def transpose(x: Op, order: Ints) -> Op:
    return ps.transpose(x, order)


@tf_op("BroadcastTo")
def broadcast_to(x: Op, lengths: Lengths) -> Op:
    pairs = zip(ps.shape(x)[::-1], lengths[::-1], strict=False)
    counted = [n if ps.is_counted(n) or ps.is_counted(own) else None for own, n in pairs]
    return ps.expand(ps.stretched(x, counted[::-1]), lengths)


@tf_op("Tile")
def tile(x: Op, repeats: Lengths) -> Op:
    return ps.tile(x, repeats)


@tf_op("ConcatV2")
def concat(*inputs: Op, N: int = 0) -> Op:
    return concat_by_first(known_ints(inputs[-1])[0], *inputs[:-1])


@tf_op("Concat")
def concat_by_first(axis: Int, *pieces: Op, N: int = 0) -> Op:
    return ps.concat(pieces, axis)


@tf_op("Pack")
def pack(*pieces: Op, N: int = 0, axis: int = 0) -> Op:
    return ps.stack(pieces, axis)


@tf_op("Unpack", outputs=["output"])
def unpack(x: Op, *, num: int, axis: int = 0) -> list[Op]:
    if ps.axis_at(x, axis)._differs(num):
        raise ModelError(f"cannot unpack {num} tensors along dimension {axis} of {ps.shape(x)}")
    lengths = list(ps.shape(x))
    lengths[axis] = num
    return ps.unstack(ps.reshape(x, lengths), axis)


@tf_op("Split", outputs=["output"])
def split(axis: Int, x: Op, *, num_split: int) -> list[Op]:
    length = ps.shape(x)[ps.dimension(axis, ps.rank(x))]
    return ps.split(x, axis, [length // num_split] * num_split)


@tf_op("SplitV", outputs=["output"])
def split_by_sizes(x: Op, sizes: Bounds, axis: Int, *, num_split: int) -> list[Op]:
    rest = ps.shape(x)[ps.dimension(axis, ps.rank(x))] - sum(ps.length_or(n, 0) for n in sizes)
    return ps.split(x, axis, [ps.length_or(n, rest) for n in sizes])


@tf_op("ReverseV2")
def reverse(x: Op, axis: Ints) -> Op:
    return ps.flip(x, axis) if axis else x


@tf_op("Reverse")
def reverse_by_mask(x: Op, is_reversed: Ints) -> Op:
    return reverse(x, [place for place, each in enumerate(is_reversed) if each])


@tf_op("Pad", "PadV2")
def pad(x: Op, widths: Lengths, value: Op | None = None) -> Op:
    if any(isinstance(width, int) and width < 0 for width in widths):
        raise ModelError(f"the paddings {widths} cannot be negative")
    fill = 0 if value is None else ps.reshape(value, [])
    if not any(map(ps.is_counted, widths)):
        return ps.pad(x, pairs(widths), value=fill)
    # Borders cannot cut, so padding a selection up to a fixed length gives just that length.
    for place, sides in zip(range(ps.rank(x)), pairs(widths), strict=True):
        others = ps.shape(x)
        before, after = (
            [] if n == 0 else [ps.full([*others[:place], n, *others[place + 1 :]], fill, x.dtype)]
            for n in sides
        )
        x = ps.concat([*before, x, *after], place)
    return x


@tf_op("MirrorPad")
def mirror_pad(x: Op, widths: Lengths, *, mode: str) -> Op:
    return ps.pad(x, pairs(widths), {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}[mode])


@tf_op("SpaceToBatchND")
def space_to_batch(x: Op, blocks: Ints, widths: Lengths) -> Op:
    count, rest = len(blocks), ps.shape(x)[1 + len(blocks) :]
    padded = ps.pad(x, [(0, 0), *pairs(widths), *[(0, 0)] * len(rest)])
    batch, *lengths = ps.shape(padded)[: 1 + count]
    coarse = [length // block for length, block in zip(lengths, blocks, strict=True)]
    tiled = ps.reshape(padded, [batch, *itertools.chain(*zip(coarse, blocks, strict=True)), *rest])
    end = 1 + 2 * count
    moved = ps.transpose(
        tiled, [*range(2, end, 2), 0, *range(1, end, 2), *range(end, ps.rank(tiled))]
    )
    return ps.reshape(moved, [ps.product(blocks) * batch, *coarse, *rest])


@tf_op("BatchToSpaceND")
def batch_to_space(x: Op, blocks: Ints, crops: Lengths) -> Op:
    count, (stacked, *others) = len(blocks), ps.shape(x)
    batch = stacked // ps.product(blocks)
    tiled = ps.reshape(x, [*blocks, batch, *others])
    order = [count, *(place for k in range(count) for place in (count + 1 + k, k))]
    moved = ps.transpose(tiled, [*order, *range(len(order), ps.rank(tiled))])
    fine = [length * block for length, block in zip(others, blocks, strict=False)]
    result = ps.reshape(moved, [batch, *fine, *others[count:]])
    for place, (length, (before, after)) in enumerate(zip(fine, pairs(crops), strict=True), 1):
        result = ps.split(result, place, [before, length - before - after, after])[1]
    return result


@tf_op("SpaceToBatch")
def space_to_batch_square(x: Op, widths: Lengths, *, block_size: int) -> Op:
    return space_to_batch(x, [block_size] * 2, widths)


@tf_op("BatchToSpace")
def batch_to_space_square(x: Op, crops: Lengths, *, block_size: int) -> Op:
    return batch_to_space(x, [block_size] * 2, crops)
