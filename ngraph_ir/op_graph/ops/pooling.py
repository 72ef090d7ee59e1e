"""The maximum, the sum or the average of each window."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT32, INT64, Array, DType
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.matching import aligned, refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, MINIMUM
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Constant, Iota, Size, filled, length_value
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER_EQUAL, LESS, NOT_EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import converted, in_float32_at_least, valued
from ngraph_ir.op_graph.ops.reductions import Reduce, total
from ngraph_ir.op_graph.ops.strided import Walk
from ngraph_ir.op_graph.ops.unfolding import folded, tap_axes, unfolded, window_walks
from ngraph_ir.op_graph.ops.views import along
from ngraph_ir.op_graph.ops.windows import (
    Padding,
    Slide,
    Steps,
    Track,
    counts_by_axis,
    each_tap,
    per_axis,
    region,
    replacing,
    require_fit,
    sized,
    slid_axes,
    slides_along,
    tracks_of,
)
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import is_at_most

_KINDS = ("max", "avg", "sum")
# The winner of a window that holds only padding.
_NO_TAP = np.iinfo(INT32).max
_SAVED_FIELDS = {"inputs": Axes, "taps": Axes, "slides": tuple[Slide, ...]}


@dataclass(frozen=True, eq=False)
class _OverWindows(Primitive):
    """`inputs` and `taps` are the sliding axes, with the lengths of the input and of a window."""

    inputs: Axes
    taps: Axes
    slides: tuple[Slide, ...]

    def result_type(self, *args: Op) -> TensorType:
        require_fit(self.slides, self.inputs, self.taps, args)
        outputs = self._outputs()
        _require_lengths(args, [self.inputs, outputs])
        return replacing(args[0].axes, outputs), args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.inputs), Argument()]

    def acts_along(self, op: Op) -> Axes:
        return self.inputs

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return self, [along(axis, x) for x in args]

    def _outputs(self) -> Axes:
        return slid_axes(self.slides, self.inputs, self.taps)

    def _tracks(self) -> list[Track]:
        return tracks_of(self.slides, self.inputs, self.taps, self._outputs())

    def _is_empty(self) -> bool:
        return self.inputs._is_empty()

    def _apply(self, kind: type[_OverWindows], *args: Op) -> Op:
        return Op(kind(self.inputs, self.taps, self.slides), *args)

    def _windows(self, x: Op, fill: float) -> tuple[Op, Axes]:
        taps = tap_axes(self._tracks(), x.axes)
        return unfolded(x, self._tracks(), taps, fill), taps

    def _tap_numbers(self, positions: Sequence[Op]) -> Op:
        """Row-major, from the position along each axis of a window."""
        number = filled(0, INT32)
        for track, position in zip(self._tracks(), positions, strict=True):
            number = number * track.taps + position
        return number


def _require_lengths(args: Sequence[Op], sliding: Sequence[Axes]) -> None:
    for arg, axes in zip(args, sliding, strict=False):
        refine(arg.axes, axes, "pool", args)


def _positions(walk: Walk) -> Op:
    steps = (Op(Iota(axis)) * step for axis, step in walk.steps)
    return sum(steps, length_value(walk.start))


def _counter(axis: Axis) -> Op:
    return converted(Op(Iota(axis)), INT32)


def _lowest(dtype: DType) -> float:
    return dtypes.extremes(dtype)[0]


class MaxPool(_OverWindows):
    saved_as = SavedForm("max_pool", **_SAVED_FIELDS)

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.inputs)]

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.full(op.axes._extents, _lowest(op.dtype), op.dtype)
        for tap in each_tap(self._tracks()):
            best = result[region(op.axes, tap.windows)]
            np.maximum(best, values[0][region(op.axes, tap.positions)], out=best)
        return result

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return self._apply(ToWinners, dy, self._apply(Winners, args[0], op))

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        if self._is_empty():
            return filled(_lowest(x.dtype), x.dtype)
        windows, taps = self._windows(x, _lowest(x.dtype))
        return Op(Reduce("max", taps), windows)


class Winners(_OverWindows):
    """Of (the input, its maxima): the first tap of each window that is the maximum, or NaN."""

    saved_as = SavedForm("pool_winners", **_SAVED_FIELDS)

    def result_type(self, *args: Op) -> TensorType:
        return super().result_type(*args)[0], INT32

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.inputs), Argument(axes=op.axes)]

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.full(op.axes._extents, _NO_TAP, INT32)
        for number, tap in enumerate(each_tap(self._tracks())):
            windows = region(op.axes, tap.windows)
            seen = values[0][region(op.axes, tap.positions)]
            wins = (seen == values[1][windows]) | (seen != seen)
            result[windows][wins & (result[windows] == _NO_TAP)] = number
        return result

    def expand(self, *args: Op) -> Op | None:
        x, largest = args
        if self._is_empty():
            return filled(_NO_TAP, INT32)
        windows, taps = self._windows(x, _lowest(x.dtype))
        number = self._tap_numbers([_counter(tap) for tap in taps])
        # Padding would tie with an input that is as low as it.
        for axis, walk in window_walks(self._tracks(), taps).items():
            low, high = walk.bounds()
            if not (is_at_most(0, low) and is_at_most(high, axis._length)):
                at, end = _positions(walk), length_value(axis._length)
                number = select(AND(GREATER_EQUAL(at, 0), LESS(at, end)), number, _NO_TAP)
        wins = OR(EQUAL(windows, largest), NOT_EQUAL(windows, windows))
        return Op(Reduce("min", taps), select(wins, number, _NO_TAP))


class FromWinners(_OverWindows):
    """Of (a tensor like the input, winners): each window's element at its winning tap."""

    saved_as = SavedForm("from_pool_winners", **_SAVED_FIELDS)

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.zeros(op.axes._extents, op.dtype)
        winners = aligned(values[1], op.args[1].axes, op.axes)
        for number, tap in enumerate(each_tap(self._tracks())):
            windows = region(op.axes, tap.windows)
            seen = values[0][region(op.axes, tap.positions)]
            np.copyto(result[windows], seen, where=winners[windows] == number)
        return result

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None if position else self._apply(ToWinners, dy, args[1])

    def expand(self, *args: Op) -> Op | None:
        x, winners = args
        if self._is_empty():
            return filled(0, x.dtype)
        windows, taps = self._windows(x, 0)
        wins = EQUAL(winners, self._tap_numbers([_counter(tap) for tap in taps]))
        return total(select(wins, windows, 0), taps)


class ToWinners(_OverWindows):
    """The transpose of FromWinners: each window's value is added at its winning tap."""

    saved_as = SavedForm("to_pool_winners", **_SAVED_FIELDS)

    def result_type(self, *args: Op) -> TensorType:
        _require_lengths(args, [self._outputs()] * 2)
        return replacing(args[0].axes, self.inputs), args[0].dtype

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.zeros(op.axes._extents, dtypes.widened(op.dtype))
        winners = aligned(values[1], op.args[1].axes, op.axes)
        for number, tap in enumerate(each_tap(self._tracks())):
            windows = region(op.axes, tap.windows)
            won = np.where(winners[windows] == number, values[0][windows].astype(result.dtype), 0)
            result[region(op.axes, tap.positions)] += won
        return result.astype(op.dtype, copy=False)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None if position else self._apply(FromWinners, dy, args[1])

    def expand(self, *args: Op) -> Op | None:
        def gather(windows: list[Op], walks: dict[Axis, Walk], terms: Axes) -> Op:
            taps = [converted(_positions(walk), INT32) for walk in walks.values()]
            return total(select(EQUAL(windows[1], self._tap_numbers(taps)), windows[0], 0), terms)

        axes, dtype = self.result_type(*args)
        if self._is_empty():
            return filled(0, dtype)
        tracks = self._tracks()
        lie_apart = all(track.stride > (track.taps - 1) * track.dilation for track in tracks)
        if lie_apart and isinstance(self.inputs._size, int):
            return self._from_own_window(*args)
        return folded(args, tracks, axes, dtype, gather)

    def _from_own_window(self, dy: Op, winners: Op) -> Op:
        """Where windows do not overlap, each position looks one up, which fuses with its users."""
        taps, size = [], math.prod(track.taps for track in self._tracks())
        for track in self._tracks():
            window = np.zeros(track.length, INT64)
            # Where no window reads, this makes the whole tap number negative.
            tap = np.full(track.length, -size, INT32)
            for number in range(track.taps):
                windows, positions = track.inside(number)
                window[positions], tap[positions] = range(track.windows)[windows], number
            at = Op(Constant(window, Axes(track.axis)))
            dy, winners = (Op(Gather(track.axis), x, at) for x in (dy, winners))
            taps.append(Op(Constant(tap, Axes(track.axis))))
        return select(EQUAL(winners, self._tap_numbers(taps)), dy, 0)


def _window_sums(x: Op, taps: Axes, slides: tuple[Slide, ...], inputs: Axes) -> Op:
    sums = Correlation("output", slid_axes(slides, inputs, taps), slides, NO_AXES)
    return Op(sums, x, filled(1, x.dtype, taps))


def _divisor(axis: Axis, tap: Axis, slide: Slide, count_padding: bool, dtype: DType) -> Op:
    """How many cells of each window along one axis count towards the average."""
    if not count_padding and slide.padding != (0, 0):
        inputs = Axes(axis)
        return MAXIMUM(_window_sums(filled(1, dtype, inputs), Axes(tap), (slide,), inputs), 1)
    if not slide.rounds_up:
        return filled(tap._extent, dtype)
    # The last window may reach beyond the padding.
    (windows,) = slid_axes([slide], Axes(axis), Axes(tap))
    padded = Op(Size(Axes(axis))) + int(sum(slide.pads(0, tap._extent)))
    cells = (padded - Op(Iota(windows)) * slide.stride - 1) // slide.dilation + 1
    return converted(MINIMUM(cells, tap._extent), dtype)


@constructor
def pool(
    x: Op,
    window: Mapping[Any, int],
    kind: str = "max",
    strides: Steps | None = None,
    padding: Padding = 0,
    dilation: Steps = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    **_: Unpack[Tags],
) -> Op:
    """The "max", "avg" or "sum" of each window, whose size is given as `{axis: length}`.

    The strides are by default the window's lengths. Padding is ignored, except that it counts in
    the average if `count_padding`. With `ceil_mode`, a last window may reach beyond the end.
    The first maximum of a window gets its gradient.
    """
    x = valued(x)
    if kind not in _KINDS:
        raise GraphError.at_source(
            f"unknown kind of pooling {kind!r}", hint=did_you_mean(str(kind), _KINDS)
        )
    inputs, sizes = counts_by_axis(x, window, "the window", least=1)
    taps = Axes(map(sized, inputs, sizes))
    given = per_axis(x, inputs, strides, "strides", None)
    steps = [size if step is None else step for step, size in zip(given, sizes, strict=True)]
    slides = slides_along(x, inputs, steps, padding, dilation, bool(ceil_mode))
    require_fit(slides, inputs, taps, [x])
    if kind == "max":
        return Op(MaxPool(inputs, taps, slides), x)
    if kind == "sum":
        terms = converted(x, dtypes.sum_dtype(dtypes.as_number(x.dtype)))
        return _window_sums(terms, taps, slides, inputs)

    def average(x: Op) -> Op:
        parts = zip(inputs, taps, slides, strict=True)
        cells = [_divisor(*part, count_padding, x.dtype) for part in parts]
        return _window_sums(x, taps, slides, inputs) / math.prod(cells, start=filled(1, x.dtype))

    return in_float32_at_least(x, average)
