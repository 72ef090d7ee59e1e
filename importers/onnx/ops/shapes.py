"""Ops that move elements without computing."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Bounds, Ints, Lengths, SignedLengths
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Symbolic, coincide, exceeds


@onnx_op("Identity")
def identity(x: Any = None) -> list[Any]:
    return [x]


@onnx_op("Shape")
def shape_of(x: Op, *, start: int = 0, end: int | None = None) -> Op:
    return ps.lengths_op(ps.shape(x)[start:end])


@onnx_op("Size")
def size(x: Op) -> Op:
    return ps.length_op(ps.product(ps.shape(x)))


@onnx_op("Reshape")
def reshape(x: Op, shape: Bounds, *, allowzero: int = 0) -> Op:
    # A free length that is the old one needs no test: if it is 0, a copy gives the same.
    old = ps.shape(x)
    copies = [
        not (allowzero or isinstance(length, Op))
        and old[at : at + 1] != (length,)
        and coincide(length, 0)
        for at, length in enumerate(shape)
    ]
    if any(copies[ps.rank(x) :]):
        raise ModelError(f"cannot reshape {ps.shape(x)} to {tuple(shape)}")
    asked = [old[at] if copies[at] else n for at, n in enumerate(shape)]
    return ps.reshape(x, ps.resolved_shape(x, asked, copies_zeros=not allowzero))


@onnx_op("Flatten")
def flatten(x: Op, *, axis: int = 1) -> Op:
    return ps.flatten(x, axis)


@onnx_op("Transpose")
def transpose(x: Op, *, perm: list[int] | None = None) -> Op:
    return ps.transpose(x, perm)


@onnx_op("Squeeze")
def squeeze(x: Op, axes: Ints | None = None) -> Op:
    return ps.squeeze(x, axes or None)


@onnx_op("Unsqueeze")
def unsqueeze(x: Op, axes: Ints) -> Op:
    return ps.unsqueeze(x, axes)


@onnx_op("Expand")
def expand(x: Op, shape: Lengths) -> Op:
    return ps.expand(x, shape)


@onnx_op("Tile", since=6)
def tile(x: Op, repeats: Lengths) -> Op:
    return ps.tile(x, repeats)


@onnx_op("Concat")
def concat(*pieces: Op, axis: int) -> Op:
    return ps.concat(pieces, axis)


@onnx_op("Split")
def split_up(
    x: Op, split: Lengths | None = None, *, axis: int = 0, num_outputs: int = 0, node: Call
) -> list[Op]:
    if not split:
        count, length = node.output_count, ps.shape(x)[ps.dimension(axis, ps.rank(x))]
        if num_outputs not in (0, count):
            raise ModelError(f"num_outputs is {num_outputs}, but it has {count} outputs")
        each = (length + count - 1) // count
        split = [each] * (count - 1) + [length - each * (count - 1)]
    return ps.split(x, axis, split)


@onnx_op("Slice")
def slice_out(
    x: Op, starts: Bounds, ends: Bounds, axes: Ints | None = None, steps: Bounds | None = None
) -> Op:
    places = ps.dimensions(axes or range(len(starts)), ps.rank(x))
    for place, start, end, step in zip(
        places, starts, ends, steps or [1] * len(starts), strict=True
    ):
        length = ps.shape(x)[place]
        # Going backwards, Python would give nothing from before the start.
        if isinstance(step, Op | Symbolic) or (
            step < 0 and (isinstance(start, Op) or ps.is_counted(length))
        ):
            start = ng.maximum(ps.as_op(start), -ps.length_op(length))
        elif step < 0 and not isinstance(start, Op) and start != -1 and exceeds(-start, length):
            start = -length
        x = ps.slice_along(x, place, start, end, step)
    return x


@onnx_op("Pad", since=2)
def pad_by_attributes(x: Op, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Op:
    return pad(x, list(pads), ps.constant(value, x.dtype), mode=mode)


@onnx_op("Pad", since=11, settings=[2])
def pad(
    x: Op,
    pads: SignedLengths,
    value: Op | None = None,
    axes: Ints | None = None,
    *,
    mode: str = "constant",
) -> Op:
    places = ps.dimensions(axes, ps.rank(x))
    if len(pads) != 2 * len(places):
        raise ModelError(f"{len(pads)} pads do not fit {len(places)} dimensions")
    given = dict(zip(places, zip(pads, pads[len(places) :], strict=False), strict=True))
    widths = [given.get(place, (0, 0)) for place in range(ps.rank(x))]
    is_given = value is not None and not value.axes._is_empty()
    return ps.pad(x, widths, mode, value if value is not None and is_given else 0)


@onnx_op("DepthToSpace")
def depth_to_space(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    batch, depth, height, width = ps.shape(x)
    channels, block = depth // blocksize**2, [blocksize] * 2
    forms = {
        "DCR": ([*block, channels], [0, 3, 4, 1, 5, 2]),
        "CRD": ([channels, *block], [0, 1, 4, 2, 5, 3]),
    }
    parts, order = choose("mode", mode, forms)
    moved = ps.transpose(ps.reshape(x, [batch, *parts, height, width]), order)
    result = ps.reshape(moved, [batch, channels, height * blocksize, width * blocksize])
    return ps.named(result, ps.names(x))


@onnx_op("SpaceToDepth")
def space_to_depth(x: Op, *, blocksize: int, mode: str = "DCR") -> Op:
    batch, channels, height, width = ps.shape(x)
    height, width = height // blocksize, width // blocksize
    order = choose("mode", mode, {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]})
    moved = ps.transpose(
        ps.reshape(x, [batch, channels, height, blocksize, width, blocksize]), order
    )
    return ps.named(ps.reshape(moved, [batch, channels * blocksize**2, height, width]), ps.names(x))
