"""The primitive behind every convolution and its derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.strided import Packed, Walk, place, read_along
from ngraph_ir.op_graph.ops.unfolding import folded, tap_axes, unfolded
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.ops.windows import (
    Slide,
    Track,
    each_tap,
    namesakes,
    region,
    replacing,
    require_fit,
    sized,
    tracks_of,
)
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import hint

_MIN_USES_TO_PACK = 256
_MIN_WINDOWS_PER_TAP = 8
_MAX_DECODING_STEPS = 12
# For each of the three tensors, the two from which it is computed.
_ARGUMENTS = {
    "output": ("input", "filters"),
    "filters": ("input", "output"),
    "input": ("output", "filters"),
}


@dataclass(frozen=True, eq=False)
class Correlation(Primitive):
    """One of an input, its filters and their output, from the other two.

    The sum of `input[window, tap] * filters[tap] * output[window]` is linear in each, and this is
    its derivative by the one that it `gives`. So the three are each other's derivatives. All have
    the sliding axes under the same names; `sliding` holds the result's. Other axes are treated as
    by Dot.
    """

    gives: str
    sliding: Axes
    slides: tuple[Slide, ...]
    over: Axes

    saved_as = SavedForm(
        "correlation",
        gives=Literal["input", "filters", "output"],
        sliding=Axes,
        slides=tuple[Slide, ...],
        over=Axes,
    )

    def _sliding_axes(self, args: Sequence[Op]) -> tuple[Axes, Axes, Axes]:
        """Those of the input, the filters and the output."""
        found = {self.gives: self.sliding}
        for role, arg in zip(_ARGUMENTS[self.gives], args, strict=True):
            found[role] = namesakes(arg, self.sliding)
        return found["input"], found["filters"], found["output"]

    def _tracks(self, args: Sequence[Op]) -> list[Track]:
        return tracks_of(self.slides, *self._sliding_axes(args))

    def result_type(self, *args: Op) -> TensorType:
        x, y = args
        require_fit(self.slides, *self._sliding_axes(args)[:2], args)
        others = y.axes - self.sliding
        axes = refine(x.axes, others, "convolve", args) | others
        return replacing(axes - self.over, self.sliding), x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(op.dtype, self.over)] * 2

    def acts_along(self, op: Op) -> Axes:
        return self.sliding

    def reference(self, op: Op, *values: Array) -> Array:
        wide = dtypes.widened(op.dtype)
        result = np.zeros(op.axes._extents, wide)
        labels = {axis: number for number, axis in enumerate(op.args[0].axes | op.args[1].axes)}
        tensors = dict(zip(_ARGUMENTS[self.gives], zip(op.args, values, strict=True), strict=True))
        tensors = {role: (x, v.astype(wide, copy=False)) for role, (x, v) in tensors.items()}
        tensors[self.gives] = op, result
        for tap in each_tap(self._tracks(op.args)):
            slices = {"input": tap.positions, "filters": tap.own, "output": tap.windows}
            operands: list[Any] = []
            for role, (x, value) in tensors.items():
                part, axes = value[region(x.axes, slices[role])], x.axes
                if role == "filters":
                    part = part.squeeze(tuple(axes.index(axis) for axis in self.sliding))
                    axes -= self.sliding
                operands += [part, [labels[axis] for axis in axes]]
            target = operands.pop(-2)
            with no_fork:  # As for a dot.
                target += np.einsum(*operands, optimize=True)
        return result.astype(op.dtype, copy=False)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        roles = _ARGUMENTS[self.gives]
        own, other = args[position], converted(args[1 - position], dy.dtype)
        known = {self.gives: dy, roles[1 - position]: other}
        sliding = namesakes(own, self.sliding)
        transpose = Correlation(roles[position], sliding, self.slides, other.axes - own.axes)
        return Op(transpose, *(known[role] for role in _ARGUMENTS[roles[position]]))

    def expand(self, *args: Op) -> Op | None:
        x, y = args
        if any(axes._is_empty() for axes in self._sliding_axes(args)) or 0 in (
            x.axes._size,
            y.axes._size,
        ):
            return filled(0, x.dtype)
        tracks, axes = self._tracks(args), self.result_type(*args)[0]
        whole = self._sliding_axes(args)[1]
        used = {
            axis: Walk(track.skipped, ((sized(axis, track.taps), 1),))
            for axis, track in zip(whole, tracks, strict=True)
            if track.taps < axis._extent
        }
        if self.gives != "filters":
            y = self._packed(x, read_along(y, used) if used else y, axes)
        if self.gives == "input":

            def gather(windows: list[Op], walks: dict[Axis, Walk], terms: Axes) -> Op:
                return Op(Dot(self.over + terms), windows[0], read_along(y, walks))

            return folded([x], tracks, axes, x.dtype, gather)
        taps = tap_axes(tracks, x.axes | y.axes)
        windows = unfolded(x, tracks, taps)
        if self.gives == "output":
            filters = Op(Relabel(self._with_taps(y.axes, taps)), y)
            return Op(Dot(self.over + taps), windows, filters)
        sums = self._over_windows(windows, y, taps)
        part = replacing(axes, (walk.axes[0] for walk in used.values()))
        sums = Op(Relabel(part), Op(Broadcast(self._with_taps(axes, taps)), sums))
        return place(axes, [(sums, used)], filled(0, x.dtype)) if used else sums

    def _packed(self, x: Op, filters: Op, result: Axes) -> Op:
        """Filters that are read many times are first laid out as the kernel will read them."""
        channels = filters.axes - self.sliding
        uses = hint((result - channels)._size)
        is_depthwise = (channels - x.axes)._size == 1
        # A back end lays out a product's constant operand itself, and only once.
        is_needless = uses < _MIN_USES_TO_PACK or _comes_from_constant(filters)
        if channels._size == 1 or (is_needless and not is_depthwise):
            return filters
        order = sorted(
            channels, key=lambda axis: (axis._length != 1, axis not in x.axes, axis in result)
        )
        return Op(Packed(), broadcast_to(filters, namesakes(filters, self.sliding) + order))

    def _over_windows(self, windows: Op, dy: Op, taps: Axes) -> Op:
        image = namesakes(dy, self.sliding)
        is_small = hint(image._size) < _MIN_WINDOWS_PER_TAP * taps.size
        if (dy.axes - windows.axes)._size != 1 or is_small:
            return Op(Dot(self.over + image), windows, dy)
        # With no output channel it is a pass for each tap. Image by image, those stay in the cache.
        wide = dtypes.widened(dy.dtype)
        by_image = total(converted(windows, wide) * converted(dy, wide), image)
        return converted(total(by_image, self.over), dy.dtype)

    def _with_taps(self, axes: Axes, taps: Axes) -> Axes:
        return Axes(taps[self.sliding.index(a)] if a in self.sliding else a for a in axes)


def _comes_from_constant(filters: Op) -> bool:
    """Narrow filters are not folded: they reach the product through casts and scales."""
    for _ in range(_MAX_DECODING_STEPS):
        filters = filters.args[0] if filters.args else filters
    return filters.is_constant and bool(filters.axes)
