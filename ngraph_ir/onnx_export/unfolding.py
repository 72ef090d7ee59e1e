"""Convolution and pooling as look-ups, for the types and lengths that ONNX's ops refuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis, renamed_axis
from ngraph_ir.op_graph.dtypes import INT32, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Iota, filled, length_value
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.pooling import _NO_TAP, FromWinners, MaxPool, ToWinners, _OverWindows
from ngraph_ir.op_graph.ops.reductions import Reduce, flat_positions, total
from ngraph_ir.op_graph.ops.slicing import bordered
from ngraph_ir.op_graph.ops.views import relabelled
from ngraph_ir.op_graph.symbolic import Length


class Geometry(NamedTuple):
    """Along one axis, tap t of window i reads `i * stride + t * dilation - before`."""

    inputs: Axis
    windows: Axis
    taps: Axis
    stride: int
    dilation: int
    before: Length

    @property
    def after(self) -> Length:
        """How far the last window reaches beyond the input. It is negative if it stops short."""
        reach = (self.windows._length - 1) * self.stride + (self.taps._length - 1) * self.dilation
        return reach + 1 - self.before - self.inputs._length


def correlation_geometry(op: Op, primitive: Correlation) -> list[Geometry]:
    return [
        Geometry(
            axis,
            windows,
            renamed_axis(taps, Axis()),
            slide.stride,
            slide.dilation,
            slide.pads(axis._length, taps._length)[0],
        )
        for slide, axis, taps, windows in zip(
            primitive.slides, *primitive._sliding_axes(op.args), strict=True
        )
    ]


def pool_geometry(primitive: _OverWindows) -> list[Geometry]:
    return [
        Geometry(track.axis, windows, Axis(track.taps), track.stride, track.dilation, track.before)
        for track, windows in zip(primitive._tracks(), primitive._outputs(), strict=True)
    ]


def _looked_up(x: Op, axis: Axis, positions: Op, fill: float) -> Op:
    """`x` at `positions` along `axis`, and `fill` beyond its ends."""
    end = length_value(axis._length)
    padded = bordered(x, [(0, int(own == axis)) for own in x.axes], filled(fill, x.dtype))
    return Op(Gather(axis), padded, select(AND(positions >= 0, positions < end), positions, end))


def _windows(x: Op, geometry: Sequence[Geometry], fill: float = 0) -> Op:
    """What each tap of each window reads."""
    for g in geometry:
        positions = Op(Iota(g.windows)) * g.stride + Op(Iota(g.taps)) * g.dilation
        x = _looked_up(x, g.inputs, positions - length_value(g.before), fill)
    return x


def _readers(y: Op, geometry: Sequence[Geometry], fill: float = 0) -> Op:
    """For each position of the input and each tap, the value of the window that reads it so."""
    for g in geometry:
        start = Op(Iota(g.inputs)) + length_value(g.before) - Op(Iota(g.taps)) * g.dilation
        window = select(EQUAL(start % g.stride, 0), start // g.stride, filled(-1, INT64))
        y = _looked_up(y, g.windows, window, fill)
    return y


def unfolded_correlation(op: Op, primitive: Correlation) -> Op:
    (x, y), geometry = op.args, correlation_geometry(op, primitive)
    taps = {g.inputs: g.taps for g in geometry}
    if primitive.gives == "filters":
        sums = Op(Dot(primitive.over + primitive.sliding), _windows(x, geometry), y)
        names = dict(zip(taps.values(), primitive.sliding, strict=True))
        return relabelled(sums, [names.get(axis, axis) for axis in sums.axes])
    seen = _windows(x, geometry) if primitive.gives == "output" else _readers(x, geometry)
    filters = relabelled(y, [taps.get(axis, axis) for axis in y.axes])
    return Op(Dot(primitive.over + Axes(taps.values())), seen, filters)


def unfolded_pool(op: Op, primitive: _OverWindows) -> Op:
    x, other, geometry = op.args[0], op.args[-1], pool_geometry(primitive)
    taps, lowest = Axes(g.taps for g in geometry), dtypes.extremes(x.dtype)[0]
    number, zero = converted(flat_positions(taps), INT32), filled(0, x.dtype)
    if isinstance(primitive, MaxPool):
        return Op(Reduce("max", taps), _windows(x, geometry, lowest))
    if isinstance(primitive, FromWinners):
        return total(select(EQUAL(other, number), _windows(x, geometry), zero), taps)
    if isinstance(primitive, ToWinners):
        return total(
            select(EQUAL(_readers(other, geometry, -1), number), _readers(x, geometry), zero), taps
        )
    seen = _windows(x, geometry, lowest)
    is_inside = _windows(filled(True, dtypes.BOOL, primitive.inputs), geometry, False)
    wins = AND(is_inside, OR(EQUAL(seen, other), ~EQUAL(seen, seen)))
    return Op(Reduce("min", taps), select(wins, number, _NO_TAP))
