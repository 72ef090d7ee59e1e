"""How a window slides along an axis: the geometry that convolution and pooling share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.errors import AxisError, GraphError, did_you_mean
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    exceeds,
    greatest,
    least,
    positive_part,
)

Steps: TypeAlias = "int | Sequence[int] | Mapping[Any, int]"
Padding: TypeAlias = "int | str | Sequence[Any] | Mapping[Any, Any]"

_PADDINGS = ("valid", "same", "same_lower", "causal", "full")


@dataclass(frozen=True)
class Slide:
    """As a rule of (the input's length, the number of taps), the number of windows."""

    stride: int
    dilation: int
    padding: str | tuple[int, int]
    rounds_up: bool = False

    saved_as = SavedForm(
        "slide",
        stride=int,
        dilation=int,
        padding=Literal["valid", "same", "same_lower", "causal", "full"] | tuple[int, ...],
        rounds_up=bool,
    )

    def __post_init__(self) -> None:
        # A saved graph has not been through `slides_along`.
        count(self.stride, "a stride", least=1)
        count(self.dilation, "a dilation", least=1)
        _padding(self.padding)

    def __call__(self, *lengths: Length) -> Length:
        return positive_part(self.windows(*lengths))

    def windows(self, length: Length, taps: Length) -> Length:
        """It is less than 1 if none fits."""
        if self.keeps_length:
            return ceil_div(length, self.stride)
        before, after = self.pads(length, taps)
        room = before + length + after - self.span(taps)
        count = room // self.stride + 1
        if not self.rounds_up:
            return count
        # The extra window must start before the input ends.
        starts = ceil_div(before + length, self.stride)
        return greatest(least(ceil_div(room, self.stride) + 1, starts), count)

    @property
    def keeps_length(self) -> bool:
        return self.padding in ("same", "same_lower")

    def span(self, taps: Length) -> Length:
        return self.dilation * (taps - 1) + 1

    def pads(self, length: Length, taps: Length) -> tuple[Length, Length]:
        reach = self.span(taps) - 1
        if not isinstance(self.padding, str):
            return self.padding
        if not self.keeps_length:
            return reach, reach if self.padding == "full" else 0
        needed = positive_part(reach - (length - 1) % self.stride)
        before = (needed + (self.padding == "same_lower")) // 2
        return before, needed - before


@dataclass(frozen=True)
class Unslide:
    """Of (the number of windows, the number of taps), the length that they came from."""

    slide: Slide
    extra: int

    saved_as = SavedForm("unslide", slide=Slide, extra=int)

    def __call__(self, *lengths: Length) -> Length:
        count, taps = lengths
        slide = self.slide
        if slide.keeps_length or exceeds(1, count):
            return count * slide.stride
        covered = (count - 1) * slide.stride + slide.span(taps)
        length = positive_part(covered - sum(slide.pads(0, taps)) + self.extra)
        # With no call at hand, a count that may be 0 has passed the test above.
        is_open = isinstance(count, Symbolic) and count.judge is None
        return length * least(count, 1) if is_open else length


class Track(NamedTuple):
    """A slide with its lengths: tap t of window i reads `i * stride + t * dilation - before`.

    Taps at either end that are known to read only padding are left out, the first `skipped` here.
    """

    axis: Axis
    length: Length
    taps: int
    windows: Length
    stride: int
    dilation: int
    before: Length
    skipped: int

    def inside(self, tap: int) -> tuple[slice, slice]:
        """The windows in which a tap is not padding, and the positions that it reads in them."""
        length, windows, before = map(operator.index, (self.length, self.windows, self.before))
        offset = tap * self.dilation - before
        first = max(-(offset // self.stride), 0)
        count = max(min((length - 1 - offset) // self.stride + 1, windows) - first, 0)
        start = first * self.stride + offset
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


def tracks_of(slides: Sequence[Slide], inputs: Axes, taps: Axes, outputs: Axes) -> list[Track]:
    tracks = []
    for slide, axis, tap, output in zip(slides, inputs, taps, outputs, strict=True):
        length, windows, stride, gap = axis._length, output._length, slide.stride, slide.dilation
        before, first, last = slide.pads(length, tap._extent)[0], 0, tap._extent - 1
        if isinstance(length, int) and isinstance(windows, int) and isinstance(before, int):
            last = max(min((length - 1 + before) // gap, last), 0)
            first = min(max(-(((windows - 1) * stride - before) // gap), 0), last)
        count, before = last - first + 1, before - first * gap
        tracks.append(Track(axis, length, count, windows, stride, gap, before, first))
    return tracks


class Tap(NamedTuple):
    """For reference values: what one tap takes of the filters, the output and the input."""

    own: dict[Axis, slice]
    windows: dict[Axis, slice]
    positions: dict[Axis, slice]


def each_tap(tracks: Sequence[Track]) -> Iterator[Tap]:
    """In row-major order."""
    for taps in itertools.product(*(range(track.taps) for track in tracks)):
        found = Tap({}, {}, {})
        for track, tap in zip(tracks, taps, strict=True):
            found.own[track.axis] = slice(track.skipped + tap, track.skipped + tap + 1)
            found.windows[track.axis], found.positions[track.axis] = track.inside(tap)
        yield found


def region(axes: Axes, slices: Mapping[Axis, slice]) -> tuple[Any, ...]:
    return (*(slices.get(axis, slice(None)) for axis in axes), ...)


def namesakes(x: Op, axes: Axes) -> Axes:
    """The axes of `x` that have the names of `axes`, in that order."""
    return Axes._distinct(x.axes[x.axes.index(axis)] for axis in axes)


def replacing(axes: Axes, new: Iterable[Axis]) -> Axes:
    """`axes`, with some exchanged for their namesakes of other lengths."""
    by_name = {axis: axis for axis in new}
    return Axes._distinct(by_name.get(axis, axis) for axis in axes)


def sized(axis: Axis, length: Length) -> Axis:
    """An axis with the name of `axis` and a fixed length."""
    return DerivedAxis(axis, Total(length), ())


def spare_axis(stem: str, taken: Axes, length: Length | None = None) -> Axis:
    """An axis for use within an op. Unlike a generated name, its name lets equal ops merge."""
    while stem in taken:
        stem += "'"
    return Axis(length, stem)


def slid_axes(slides: Sequence[Slide], inputs: Axes, taps: Axes) -> Axes:
    parts = zip(slides, inputs, taps, strict=True)
    return Axes._distinct(DerivedAxis(axis, slide, [axis, tap]) for slide, axis, tap in parts)


def require_fit(slides: Sequence[Slide], inputs: Axes, taps: Axes, args: Sequence[Op]) -> None:
    for slide, axis, tap in zip(slides, inputs, taps, strict=True):
        if tap._is_below(1):
            raise AxisError.at_source(f"the window along {axis.name!r} is empty", args)
        if not (axis._is_set and tap._is_set) or axis._is_below(1):
            continue
        if exceeds(1, slide.windows(axis._length, tap._length)):
            padded = axis._extent + sum(slide.pads(axis._extent, tap._extent))
            raise AxisError.at_source(
                f"a window that spans {slide.span(tap._extent)} positions does not fit {axis}, "
                f"which has {padded} with its padding",
                args,
                "use a smaller window or more padding",
            )


def slides_along(
    x: Op, axes: Axes, strides: Steps, padding: Padding, dilation: Steps, rounds_up: bool = False
) -> tuple[Slide, ...]:
    """The checked arguments of a public function."""
    if len(axes) == 1 and isinstance(padding, tuple | list) and len(padding) == 2:
        padding = [padding]
    return tuple(
        Slide(stride, gap, pads, rounds_up and pads not in ("same", "same_lower"))
        for stride, gap, pads in zip(
            counts_along(x, axes, strides, "strides", least=1),
            counts_along(x, axes, dilation, "dilation", least=1),
            map(_padding, per_axis(x, axes, padding, "padding", 0)),
            strict=True,
        )
    )


def counts_along(x: Op, axes: Axes, given: Steps, what: str, least: int) -> list[int]:
    return [count(value, what, least) for value in per_axis(x, axes, given, what, least)]


def per_axis(x: Op, axes: Axes, given: Any, what: str, default: Any) -> list[Any]:
    """One value for all of `axes`, a sequence with one for each, or a dict by axis."""
    if isinstance(given, Mapping):
        values = {pick_axis(x, pick, f"give {what} for"): value for pick, value in given.items()}
        if extra := Axes(values.keys()) - axes:
            raise AxisError.at_source(
                f"{what} is given for {extra}, but the window slides along {axes}", [x]
            )
        return [values.get(axis, default) for axis in axes]
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given] * len(axes)
    if len(listed := list(given)) != len(axes):
        raise AxisError.at_source(
            f"{what} has {len(listed)} values for the sliding axes {axes}",
            [x],
            "give one value, one for each sliding axis, or a dict by axis",
        )
    return listed


def count(value: Any, what: str, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise GraphError.at_source(f"{what} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def counts_by_axis(
    x: Op, given: Mapping[AxisPick, int], what: str, least: int
) -> tuple[Axes, list[int]]:
    """An argument of the form `{axis: integer}`."""
    if not isinstance(given, Mapping):
        raise GraphError.at_source(
            f"{what} must be a dict from axes to lengths, not {given!r}",
            [x],
            "write it as in {'H': 2, 'W': 2}",
        )
    axes = Axes([pick_axis(x, pick, f"give {what} for") for pick in given])
    return axes, [count(value, what, least) for value in given.values()]


def _padding(value: Any) -> str | tuple[int, int]:
    if isinstance(value, str):
        if value not in _PADDINGS:
            raise GraphError.at_source(
                f"unknown padding {value!r}", hint=did_you_mean(value, _PADDINGS)
            )
        return (0, 0) if value == "valid" else value
    pair = tuple(value) if isinstance(value, Iterable) else (value, value)
    if len(pair) != 2:
        raise GraphError.at_source(f"an axis's padding is (before, after), not {value!r}")
    return count(pair[0], "padding", 0), count(pair[1], "padding", 0)
