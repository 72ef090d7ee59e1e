"""Operators that pad, resize and rearrange images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op, channel, channels_last
from ngraph_ir.importers.caffe2.ops.windows import pad_pairs
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import Floats
from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, scaled


@c2_op("NCHW2NHWC")
def channels_to_last(x: Op) -> Op:
    return ps.move(x, 1, -1)


@c2_op("NHWC2NCHW")
def channels_to_first(x: Op) -> Op:
    return ps.move(x, -1, 1)


@c2_op("ChannelShuffle")
def channel_shuffle(x: Op, *, group: int = 1, kernel: int = 1, order: str = "NCHW") -> Op:
    if kernel != 1:
        raise UnsupportedError(f"kernel={kernel} is not supported")
    axis = ps.axis_at(x, channel(order))
    grouped = ng.split_axis(x, axis, {"POS_group": group, "POS_member": None})
    return ng.axes_with_order(ng.merge_axes(grouped, ["POS_member", "POS_group"], axis), x.axes)


@c2_op("PadImage")
def pad_image(
    x: Op,
    *,
    pads: Sequence[int] = (),
    mode: str = "constant",
    value: float = 0.0,
    order: str = "NCHW",
) -> Op:
    if mode not in ("constant", "reflect", "edge"):
        raise ModelError(f"the mode is {mode!r}, not 'constant', 'reflect' or 'edge'")
    places = ps.spatial(x, channels_last(order))
    widths = dict(zip(places, pad_pairs(pads, len(places)), strict=True))
    return ps.pad(x, [widths.get(place, (0, 0)) for place in range(ps.rank(x))], mode, value)


def _scaled(x: Op, order: str, scales: Sequence[float]) -> list[tuple[int, float, Length]]:
    """Each spatial position, with its scale and its new length, which Caffe2 finds in float32."""
    places = ps.spatial(x, channels_last(order))
    if len(scales) != len(places) or min(scales) <= 0:
        raise ModelError(f"cannot resize the shape {ps.shape(x)} by {list(scales)}")

    def new(length: Length, scale: float) -> Length:
        if float(scale).is_integer():
            return length * int(scale)
        return scaled(length, scale, in_float32=True)

    return [(p, s, new(ps.shape(x)[p], s)) for p, s in zip(places, scales, strict=True)]


@c2_op("ResizeNearest")
def resize_nearest(
    x: Op,
    scales: Floats | None = None,
    *,
    height_scale: float = 1.0,
    width_scale: float = 1.0,
    order: str = "NCHW",
) -> Op:
    for place, scale, length in _scaled(x, order, scales or [height_scale, width_scale]):
        if float(scale).is_integer():
            axis = x.axes[place]
            copies = ng.expand_dims(x, ng.make_axis(int(scale), "POS_copy"), place + 1)
            x = ng.merge_axes(copies, [axis, "POS_copy"], axis.name)
        else:
            sources = ps.iota(length, FLOAT32) / ps.constant(scale, FLOAT32)
            x = ps.resample(x, place, [(sources, None)])
    return x


@c2_op("UpsampleBilinear")
def upsample_bilinear(
    x: Op, scales: Floats | None = None, *, height_scale: float = 1.0, width_scale: float = 1.0
) -> Op:
    sizes = _scaled(x, "NCHW", scales or [height_scale, width_scale])
    lengths = {x.axes[place]: ps.axes_for([length])[0] for place, _, length in sizes}
    return ng.resize(x, lengths, "linear", align_corners=True)


def _require_channels_first(order: str) -> None:
    if channels_last(order):
        raise UnsupportedError("Caffe2 has only the order NCHW for this op")


@c2_op("SpaceToBatch")
def space_to_batch(x: Op, *, pad: int = 0, block_size: int = 2, order: str = "NCHW") -> Op:
    _require_channels_first(order)
    padded = pad_image(x, pads=[pad] * 4)
    n, c, h, w = ps.shape(padded)
    h, w = h // block_size, w // block_size
    blocks = ps.reshape(padded, [n, c, h, block_size, w, block_size])
    return ps.reshape(ps.transpose(blocks, [3, 5, 0, 1, 2, 4]), [n * block_size**2, c, h, w])


@c2_op("BatchToSpace")
def batch_to_space(x: Op, *, pad: int = 0, block_size: int = 2, order: str = "NCHW") -> Op:
    _require_channels_first(order)
    n, c, h, w = ps.shape(x)
    n = n // block_size**2
    blocks = ps.transpose(ps.reshape(x, [block_size, block_size, n, c, h, w]), [2, 3, 4, 0, 5, 1])
    return pad_image(ps.reshape(blocks, [n, c, h * block_size, w * block_size]), pads=[-pad] * 4)


@c2_op("PackedInt8BGRANHWCToNCHWCStylizerPreprocess")
def stylizer_preprocess(
    pixels: Op, mean: Op, *, noise_std: float = 10.0, noise_size: int = 491
) -> Op:
    """Drops the alpha channel, centres, and adds a cycle of noise that is the same in each call."""
    colours = ng.cast(ps.slice_along(pixels, 3, 0, 3), FLOAT32)
    centred = colours - ps.along(ps.reshape(mean, [3]), colours, 3)
    if noise_std:
        limits.require_size([noise_size], FLOAT32, "the noise")
        cycle = ps.constant(np.random.default_rng(0).normal(0, noise_std, noise_size), FLOAT32)
        image = ps.shape(centred)[1:]
        places = ps.reshape(ps.iota(ps.product(image)), image) % noise_size
        centred = ps.elementwise(ng.add, centred, ps.gather(cycle, places, 0))
    return channels_to_first(centred)


@c2_op("BRGNCHWCToPackedInt8BGRAStylizerDeprocess")
def stylizer_deprocess(x: Op, mean: Op) -> Op:
    """Bytes with an opaque alpha channel. The cast saturates."""
    colours = channels_to_last(ng.cast(x + ps.along(ps.reshape(mean, [3]), x, 1), "uint8"))
    return ps.pad(colours, [(0, 0), (0, 0), (0, 0), (0, 1)], value=255)
