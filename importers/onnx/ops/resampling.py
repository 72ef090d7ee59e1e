"""Resizing, and sampling on a grid."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import Floats, Lengths
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    is_float,
    promote,
    widened,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, coincide, scaled

# ONNX Runtime takes a position that is this close to the middle of two pixels for a tie.
_TIE = 1e-6
_ROUNDINGS: dict[str, Callable[[Op], Op]] = {
    "round_prefer_floor": lambda at: ng.ceil(converted(at, FLOAT64) - (0.5 + _TIE)),
    "round_prefer_ceil": lambda at: ng.floor(converted(at, FLOAT64) + (0.5 + _TIE)),
    "floor": ng.floor,
    "ceil": ng.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    """How one dimension changes. `scale` is None if it is the ratio of the two lengths."""

    old: Length
    new: Length
    scale: float | None
    region: tuple[float, float]

    def sources(self, mode: str) -> Op:
        """Where each new position lies among the old ones.

        The steps and their types are ONNX Runtime's, since their rounding picks the nearest pixel.
        """
        at = ps.iota(self.new, FLOAT32)
        old, new = (ps.length_op(n, FLOAT32) for n in (self.old, self.new))
        scale = new / old if self.scale is None else ps.constant(self.scale, FLOAT32)
        start, end = (ps.constant(each, FLOAT32) for each in self.region)
        centred = (at + 0.5) / scale - 0.5
        offset = old / 2 * (1 - new / (scale * old))
        forms = {
            "half_pixel": centred,
            "half_pixel_symmetric": converted(
                offset + (converted(at, FLOAT64) + 0.5) / scale - 0.5, FLOAT32
            ),
            "pytorch_half_pixel": ng.where(new > 1, centred, 0),
            "align_corners": ng.where(new > 1, at * (old - 1) / (new - 1), 0),
            "asymmetric": at / scale,
            "tf_half_pixel_for_nn": (at + 0.5) / scale,
            "tf_crop_and_resize": ng.where(
                new > 1,
                start * (old - 1) + at * (end - start) * (old - 1) / (new - 1),
                (start + end) / 2 * (old - 1),
            ),
        }
        return choose("coordinate_transformation_mode", mode, forms)


def _triangle(distance: Op) -> Op:
    return ng.where(distance < 1, 1 - distance, 0)


def _cubic(distance: Op, a: float = -0.75) -> Op:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return ng.where(distance <= 1, near, ng.where(distance < 2, far, 0))


def _taps(
    at: Op, kernel: Callable[[Op], Op], reach: int, shrink: float = 1.0
) -> list[tuple[Op, Op]]:
    """The positions around `at` and their weights. A `shrink` below 1 widens the kernel."""
    reach = math.ceil(reach / shrink)
    if 2 * reach > limits.MAX_UNROLLED:
        raise UnsupportedError(f"antialiasing over {2 * reach} positions is not supported")
    around = [ng.floor(at) + offset for offset in range(1 - reach, reach + 1)]
    return [(position, kernel(abs(position - at) * shrink)) for position in around]


def _stretches(
    old: list[Length],
    roi: list[float] | None,
    scales: list[float] | None,
    sizes: list[Length] | None,
    policy: str,
) -> list[_Stretch]:
    if bool(scales) == bool(sizes):
        raise ModelError("it takes either scales or sizes")
    regions = list(zip(roi, roi[len(old) :], strict=False)) if roi else [(0.0, 1.0)] * len(old)
    factors: Sequence[float | None] = scales or [None] * len(old)
    if scales:
        if min(scales) <= 0:
            raise ModelError(f"the scales {scales} must be positive")
        # The standard's text scales by the region too, but its reference and the runtimes do not.
        sizes = [
            n * int(scale) if scale.is_integer() else scaled(n, scale, in_float32=True)
            for n, scale in zip(old, scales, strict=True)
        ]
    elif pick := choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    ):
        scale = pick(np.float32(int(new) / int(n)) for new, n in zip(sizes or [], old, strict=True))
        factors = [float(scale)] * len(old)
        sizes = [math.floor(float(scale * np.float32(int(n))) + 0.5) for n in old]
    return [_Stretch(*each) for each in zip(old, sizes or [], factors, regions, strict=True)]


@onnx_op("Resize", since=11)
def resize(
    x: Op,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Lengths | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Op:
    kernels = {
        "nearest": None,
        "linear": (_triangle, 1),
        "cubic": (functools.partial(_cubic, a=cubic_coeff_a), 2),
    }
    kernel: Any = choose("mode", mode, kernels)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    shifts = crops or coordinate_transformation_mode == "tf_half_pixel_for_nn"
    places = ps.dimensions(axes, ps.rank(x))
    old = [ps.shape(x)[place] for place in places]
    stretches = _stretches(old, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    result = (
        x if kernel is None else converted(x, widened(x.dtype) if is_float(x.dtype) else FLOAT32)
    )
    outside = []
    for place, stretch in zip(places, stretches, strict=True):
        # The other modes leave each pixel where it is if free lengths happen to be equal.
        is_same = coincide if shifts else operator.eq
        may_stay = stretch.scale in (None, 1) and stretch.region == (0, 1)
        if may_stay and is_same(stretch.old, stretch.new):
            continue
        at, last = stretch.sources(coordinate_transformation_mode), ps.length_op(stretch.old - 1)
        if crops:
            outside.append((place, ng.logical_or(at < 0, at > last)))
        if kernel is None:
            result = ps.resample(
                result, place, [(choose("nearest_mode", nearest_mode, _ROUNDINGS)(at), None)]
            )
            continue
        shrink = (
            min(stretch.scale or int(stretch.new) / int(stretch.old), 1.0) if antialias else 1.0
        )
        taps = _taps(at, kernel[0], kernel[1], shrink)
        if exclude_outside:
            taps = [
                (p, ng.where(ng.equal(p, ng.clip(p, 0, last)), weight, 0)) for p, weight in taps
            ]
        total = functools.reduce(ng.add, [weight for _, weight in taps])
        result = ps.resample(
            result, place, [(position, weight / total) for position, weight in taps]
        )
    for place, is_outside in outside:
        result = ng.broadcast(
            ng.where(ps.along(is_outside, result, place), extrapolation_value, result), result.axes
        )
    return converted(result if is_float(x.dtype) or kernel is None else ng.round(result), x.dtype)


@onnx_op("Upsample", since=7)
@onnx_op("Resize", since=10)
def upsample(x: Op, scales: Floats, *, mode: str = "nearest") -> Op:
    """The nearest pixel is the one before where a dimension grows, and after where it shrinks."""
    if len(scales) != ps.rank(x):
        raise ModelError(f"cannot resize the shape {ps.shape(x)} by {scales}")
    for rounding, pick in ("ceil", min), ("floor", max):
        x = resize(
            x,
            scales=[pick(scale, 1.0) for scale in scales],
            coordinate_transformation_mode="asymmetric",
            mode=mode.replace("bilinear", "linear"),
            nearest_mode=rounding,
        )
    return x


def _reflected(at: Op, low: Op | float, high: Op) -> Op:
    span = high - low
    phase = (at - low) % (2 * span)
    return ng.where(span > 0, low + ng.minimum(phase, 2 * span - phase), 0)


@onnx_op("GridSample")
def grid_sample(
    x: Op, grid: Op, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Op:
    kernels = {"nearest": None, "linear": (_triangle, 1), "cubic": (_cubic, 2)}
    kernel: Any = choose("mode", mode.removeprefix("bi"), kernels)
    choose("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    working = widened(promote(x.dtype, grid.dtype))
    margin = 0.0 if align_corners else 0.5

    def taps_along(coordinate: Op, length: Length) -> list[tuple[Op, Op]]:
        last = ps.length_op(length - 1, working)
        at = (converted(coordinate, working) + 1) / 2 * (last + 2 * margin) - margin
        taps = [(ng.round(at), ps.constant(1, working))] if kernel is None else _taps(at, *kernel)
        if padding_mode == "reflection":
            taps = [(_reflected(p, -margin, last + margin), weight) for p, weight in taps]
        inside = [converted(ng.clip(position, 0, last), INT64) for position, _ in taps]
        return [
            (i, ng.where(ng.equal(i, position), weight, 0) if padding_mode == "zeros" else weight)
            for i, (position, weight) in zip(inside, taps, strict=True)
        ]

    batch, channels, *lengths = ps.shape(x)
    flat, terms = ps.reshape(converted(x, working), [batch, channels, ps.product(lengths)]), []
    along = [taps_along(c, n) for c, n in zip(ps.unstack(grid, -1)[::-1], lengths, strict=True)]
    for corner in itertools.product(*along):
        index, weight = ps.constant(0, INT64), ps.constant(1, working)
        for (position, factor), length in zip(corner, lengths, strict=True):
            index, weight = index * ps.length_op(length) + position, weight * factor
        spread = ps.unsqueeze(weight, 1) if weight.axes else weight
        terms.append(ps.elementwise(ng.multiply, ps.gather(flat, index, 2, batch_dims=1), spread))
    return converted(functools.reduce(ng.add, terms), x.dtype)
