"""Resizing, cropping, and moving between space and depth. Positions are worked out in float32."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Ints, Known, Lengths
from ngraph_ir.importers.tensorflow.ops.windows import is_channels_last
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length

_Taps = list[tuple[Op, Op | None]]
# TensorFlow looks cubic weights up in a table of this many steps.
_CUBIC_STEPS = 1024


def _scale(old: Length, new: Length, align_corners: bool) -> Op:
    source, target = ps.length_op(old, FLOAT32), ps.length_op(new, FLOAT32)
    if not align_corners:
        return source / target
    return ng.where(target > 1, (source - 1) / ng.maximum(target - 1, 1), source)


def _resized(x: Op, size: Lengths, taps: Callable[[Length, Length], _Taps]) -> Op:
    if ps.rank(x) != 4 or len(size) != 2:
        raise ModelError(f"cannot resize the shape {ps.shape(x)} to {size}")
    for place, new in (2, size[1]), (1, size[0]):
        if new != ps.shape(x)[place]:
            x = ps.resample(x, place, taps(ps.shape(x)[place], new))
    return x


def _positions(old: Length, new: Length, align_corners: bool, centred: bool) -> Op:
    steps, scale = ps.iota(new, FLOAT32), _scale(old, new, align_corners)
    return (steps + 0.5) * scale - 0.5 if centred else steps * scale


@tf_op("ResizeNearestNeighbor")
def resize_nearest(
    x: Op, size: Lengths, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Op:
    def taps(old: Length, new: Length) -> _Taps:
        at = (ps.iota(new, FLOAT32) + 0.5 * half_pixel_centers) * _scale(old, new, align_corners)
        return [(ng.floor(at + 0.5 * align_corners), None)]

    return _resized(x, size, taps)


@tf_op("ResizeBilinear")
def resize_bilinear(
    x: Op, size: Lengths, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Op:
    def taps(old: Length, new: Length) -> _Taps:
        at = _positions(old, new, align_corners, half_pixel_centers)
        low = ng.floor(at)
        return [(low, 1 - (at - low)), (ng.ceil(at), at - low)]

    return _resized(ng.cast(x, FLOAT32), size, taps)


@tf_op("ResizeBicubic")
def resize_bicubic(
    x: Op, size: Lengths, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Op:
    """With centred pixels it is Keys' kernel, and what lies outside is left out, not clamped."""
    a = -0.5 if half_pixel_centers else -0.75

    def taps(old: Length, new: Length) -> _Taps:
        at = _positions(old, new, align_corners, half_pixel_centers)
        low = ng.floor(at)
        fraction = ng.round((at - low) * _CUBIC_STEPS) / _CUBIC_STEPS
        weights = {}
        for offset in -1, 0, 1, 2:
            d = abs(fraction - offset)
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
            weights[offset] = near if offset in (0, 1) else far
            if half_pixel_centers:
                weights[offset] *= (low + offset >= 0) * (low + offset < ps.length_op(old, FLOAT32))
        total = sum(weights.values()) if half_pixel_centers else 1
        return [(low + offset, weight / total) for offset, weight in weights.items()]

    return _resized(ng.cast(x, FLOAT32), size, taps)


@tf_op("ResizeArea")
def resize_area(x: Op, size: Lengths, *, align_corners: bool = False) -> Op:
    def taps(old: Length, new: Length) -> _Taps:
        scale, steps = _scale(old, new, align_corners), ps.iota(new, FLOAT32)
        start, end = steps * scale, (steps + 1) * scale
        widest = (old - 1) // max(new - 1, 1) if align_corners else old // new
        cells = [ng.floor(start) + offset for offset in range(widest + 2)]
        return [
            (at, ng.relu(ng.minimum(at + 1, end) - ng.maximum(at, start)) / scale) for at in cells
        ]

    return _resized(ng.cast(x, FLOAT32), size, taps)


def _lanczos(radius: int) -> Callable[[Array], Array]:
    return lambda d: np.sinc(d) * np.sinc(d / radius) * (d <= radius)


def _cubic(near: list[float], far: list[float]) -> Callable[[Array], Array]:
    return lambda d: np.where(d < 1, np.polyval(near, d), np.polyval(far, d) * (d < 2))


# The weight of a pixel at a distance.
_KERNELS: dict[str, Callable[[Array], Array]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda d: np.exp(-2 * d * d) * (d < 1.5),
    "box": lambda d: (d < 0.5) + (d == 0.5) / 2,
    "triangle": lambda d: np.maximum(1 - d, 0),
    "keyscubic": _cubic([1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": _cubic([7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
}


@tf_op("ScaleAndTranslate")
def scale_and_translate(
    x: Op,
    size: Ints,
    scales: Known,
    shifts: Known,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Op:
    """One matrix of weights for each dimension. A pixel whose centre falls outside is 0."""
    x, kernel = ng.cast(x, FLOAT32), _KERNELS[kernel_type.lower()]
    for place, new, inverse, shift in zip((1, 2), size, 1 / scales, shifts, strict=True):
        old, axis = operator.index(ps.shape(x)[place]), x.axes[place]
        limits.require_size([new, old], FLOAT32, "a table of weights")
        centres = ((np.arange(new, dtype=FLOAT32) + 0.5) * inverse - inverse * shift)[:, None]
        distances = np.abs(np.arange(old, dtype=FLOAT32) + 0.5 - centres)
        weights = kernel(distances * (1 / max(inverse, 1) if antialias else 1))
        totals = weights.sum(1, keepdims=True)
        weights = weights * ((centres >= 0) & (centres <= old)) / np.where(totals, totals, 1)
        table = ps.labelled(ps.constant(weights, FLOAT32), ["POS_new", axis.name])
        x = ps.named(ps.move(ng.dot(x, table, axis), -1, place), ps.names(x))
    return x


@tf_op("CropAndResize")
def crop_and_resize(
    images: Op,
    boxes: Op,
    owners: Op,
    size: Lengths,
    *,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Op:
    """Each box is `(top, left, bottom, right)`, in fractions of the image that `owners` names."""
    source = ps.labelled(ng.cast(images, FLOAT32), ["image", "row", "column", "channel"])
    edges = [ps.labelled(edge, ["box"]) for edge in ps.unstack(boxes, 1)]
    inside: Op | float = 1.0
    taps = []
    for k, name in enumerate(["y", "x"]):
        last = ps.length_op(ps.shape(images)[k + 1] - 1, FLOAT32)
        first, second = edges[k], edges[k + 2]
        if size[k] == 1:
            first = second = (first + second) / 2
        step = (second - first) * last / ng.maximum(ps.length_op(size[k] - 1, FLOAT32), 1)
        at = first * last + ps.labelled(ps.iota(size[k], FLOAT32), [name]) * step
        inside = inside * (at >= 0) * (at <= last)
        at = ng.clip(at, 0, last)
        linear = [(ng.floor(at), 1 - (at - ng.floor(at))), (ng.ceil(at), at - ng.floor(at))]
        taps.append({"bilinear": linear, "nearest": [(ng.floor(at + 0.5), ng.as_op(1.0))]}[method])
    cells = ng.merge_axes(source, ["image", "row", "column"], "cell")
    height, width = (ps.length_op(length) for length in ps.shape(images)[1:3])
    top = ps.labelled(ng.cast(owners, INT64), ["box"]) * height
    blended = sum(
        ng.take(cells, "cell", (top + ng.cast(y, INT64)) * width + ng.cast(x, INT64), False)
        * (u * v)
        for y, u in taps[0]
        for x, v in taps[1]
    )
    crops = ng.where(inside, blended, extrapolation_value)
    return ps.named(ng.axes_with_order(crops, ["box", "y", "x", "channel"]), [None] * 4)


@tf_op("DepthToSpace")
def depth_to_space(x: Op, *, block_size: int, data_format: str = "NHWC") -> Op:
    channel = -1 if is_channels_last(data_format) else 1
    moved, k = ps.move(x, channel, -1), block_size
    n, h, w, c = ps.shape(moved)
    tiles = ps.transpose(ps.reshape(moved, [n, h, w, k, k, c // k**2]), [0, 1, 3, 2, 4, 5])
    return ps.named(
        ps.move(ps.reshape(tiles, [n, h * k, w * k, c // k**2]), -1, channel), ps.names(x)
    )


@tf_op("SpaceToDepth")
def space_to_depth(x: Op, *, block_size: int, data_format: str = "NHWC") -> Op:
    channel = -1 if is_channels_last(data_format) else 1
    moved, k = ps.move(x, channel, -1), block_size
    n, h, w, c = ps.shape(moved)
    tiles = ps.transpose(ps.reshape(moved, [n, h // k, k, w // k, k, c]), [0, 1, 3, 2, 4, 5])
    return ps.named(
        ps.move(ps.reshape(tiles, [n, h // k, w // k, c * k**2]), -1, channel), ps.names(x)
    )
