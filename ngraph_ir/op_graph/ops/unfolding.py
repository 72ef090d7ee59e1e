"""Windows as views, and the transpose of that, with nothing stored for each tap."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.strided import Walk, place, read_along
from ngraph_ir.op_graph.ops.windows import Track, sized, spare_axis
from ngraph_ir.op_graph.symbolic import greatest, least, positive_part


def tap_axes(tracks: Sequence[Track], taken: Axes) -> Axes:
    return Axes(spare_axis(f"{track.axis.name}.tap", taken, track.taps) for track in tracks)


def window_walks(tracks: Sequence[Track], taps: Axes) -> dict[Axis, Walk]:
    """For each sliding axis, the position that each tap of each window reads."""
    return {
        t.axis: Walk(-t.before, ((sized(t.axis, t.windows), t.stride), (tap, t.dilation)))
        for t, tap in zip(tracks, taps, strict=True)
    }


def unfolded(x: Op, tracks: Sequence[Track], taps: Axes, fill: float = 0) -> Op:
    """`x` with each sliding axis replaced by its windows and their taps."""
    return read_along(x, window_walks(tracks, taps), fill)


class _Phases(NamedTuple):
    """Along one axis, the positions that equally many taps reach, and what reaches them."""

    terms: Axis
    taps: Walk
    windows: Walk
    positions: Walk


def _phases(track: Track, taken: Axes) -> Iterator[_Phases]:
    """Taps that are `period` apart reach the same positions, from windows that are `lag` apart."""
    common = math.gcd(track.stride, track.dilation)
    period, lag = track.stride // common, track.dilation // common
    fewer, longer = divmod(track.taps, period)
    for first, stop, count in ((0, longer, fewer + 1), (longer, period, fewer)):
        low, high = (tap * track.dilation - track.before for tap in (first, stop - 1))
        start = positive_part(-(high // track.stride))
        end = least((track.length - 1 - low) // track.stride + 1, track.windows + (count - 1) * lag)
        if not count or first == stop or end <= start:
            continue
        row = sized(track.axis, end - start)
        phase = spare_axis(f"{track.axis.name}.phase", taken, stop - first)
        term = spare_axis(f"{track.axis.name}.term", taken, count)
        # The taps go backwards, so that the larger operand is read forwards.
        yield _Phases(
            term,
            Walk(first + (count - 1) * period, ((term, -period), (phase, 1))),
            Walk(start - (count - 1) * lag, ((row, 1), (term, lag))),
            Walk(start * track.stride + low, ((row, track.stride), (phase, track.dilation))),
        )


# (tensors with a value for each window, the walks over the taps, the axes to sum) -> the sum
Gathering = Callable[[list[Op], dict[Axis, Walk], Axes], Op]


def folded(
    sources: Sequence[Op], tracks: Sequence[Track], axes: Axes, dtype: DType, gather: Gathering
) -> Op:
    """For each input position, a sum over the taps of the windows that read it.

    Adding window by window would be serial. Instead each phase of the strides is a sum over
    windows of the zero-padded `sources`, and the phases are interleaved.
    """
    taken = axes | sources[0].axes
    choices = [list(_phases(track, taken)) for track in tracks]
    if not all(choices):
        return filled(0, dtype)
    sliding = [track.axis for track in tracks]
    # One padded copy serves every phase.
    reach = {}
    for axis, options in zip(sliding, choices, strict=True):
        lows, highs = zip(*(option.windows.bounds() for option in options), strict=True)
        low, high = reduce(least, lows), reduce(greatest, highs)
        reach[axis] = Walk(low, ((sized(axis, high - low), 1),))
    padded = [read_along(source, reach) for source in sources]
    pieces = []
    for chosen in itertools.product(*choices):
        phases = dict(zip(sliding, chosen, strict=True))
        windows = {axis: p.windows.shifted(-reach[axis].start) for axis, p in phases.items()}
        value = gather(
            [read_along(source, windows) for source in padded],
            {axis: p.taps for axis, p in phases.items()},
            Axes(p.terms for p in chosen),
        )
        pieces.append((value, {axis: p.positions for axis, p in phases.items()}))
    return place(axes, pieces, filled(0, dtype))
