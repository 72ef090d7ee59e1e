"""Reading images between their pixels, as the ops of detectors do. Operands align by name."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.tables import take_nearest
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.op import Op


class Taps(NamedTuple):
    """The two pixels around each position along `axis`, and their weights, along `side`."""

    axis: Axis
    side: Axis
    pixels: Op
    weights: Op

    def only(self, is_kept: Op) -> Taps:
        return self._replace(weights=ng.where(is_kept, self.weights, 0))


def last_pixel(axis: Axis, like: Op) -> Op:
    return ps.length_op(axis._length - 1, like.dtype)


def linear_taps(at: Op, axis: Axis) -> Taps:
    """A pixel beyond the edges has no weight."""
    side = Axis(2, f"{axis.name}_side")
    is_after, before = ng.arange(side, at.dtype), ng.floor(at)
    pixels, share = before + is_after, at - before
    taps = Taps(axis, side, pixels, ng.where(is_after, share, 1 - share))
    return taps.only((pixels >= 0) & (pixels <= last_pixel(axis, at)))


def channels_last(x: Op, channel: str) -> Op:
    """`x`, stored so that one vector holds many channels of a pixel."""
    axes = x.axes - x.axes[channel] + x.axes[channel]
    return ng.split_axis(
        ng.merge_axes(ng.axes_with_order(x, axes), axes, "POS_all"), "POS_all", axes
    )


def weighted_corners(images: Op, taps: Sequence[Taps], image: Op | None = None) -> Op:
    """The pixels around each position times their weights. The sides are left to be summed.

    `image` picks among the first axis of `images`. It goes last, so that no image is ever copied.
    """
    batch, weight = images.axes[0], functools.reduce(ng.multiply, [t.weights for t in taps])
    for each in taps:
        images = take_nearest(images, each.axis, each.pixels)
    return (images if image is None else ng.take(images, batch, image, wraps=False)) * weight
