"""Reading and writing at affine positions. Window ops expand to these once lengths are bound."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.symbolic import Length, greatest, least, positive_part


class Walk(NamedTuple):
    """Positions along an axis: `start`, plus a multiple of the position along each of some axes."""

    start: Length
    steps: tuple[tuple[Axis, int], ...]

    @property
    def axes(self) -> Axes:
        return Axes._distinct(axis for axis, _ in self.steps)

    def bounds(self) -> tuple[Length, Length]:
        """The least position, and one past the greatest."""
        ends = [self.start, self.start + 1]
        for axis, step in self.steps:
            ends[step > 0] += (axis._length - 1) * step
        return ends[0], ends[1]

    def shifted(self, by: Length) -> Walk:
        return Walk(self.start + by, self.steps)

    def positions(self, target: Axes) -> Array:
        """As an array that broadcasts against `target`."""
        terms = (aligned(np.arange(a._extent) * step, Axes(a), target) for a, step in self.steps)
        return np.asarray(sum(terms, int(self.start)))


# A walk is stored as (start, steps), and goes with as many of a primitive's axes as it has steps.
Route: TypeAlias = tuple[tuple[Length, tuple[int, ...]], ...]


def _route(walks: Sequence[Walk]) -> Route:
    return tuple((walk.start, tuple(step for _, step in walk.steps)) for walk in walks)


def _walks(route: Route, axes: Sequence[Axis]) -> list[Walk]:
    rest = iter(axes)
    return [Walk(start, tuple((next(rest), step) for step in steps)) for start, steps in route]


def _numpy_index(walks: Sequence[Walk], target: Axes) -> tuple[Array, ...]:
    return tuple(walk.positions(target) for walk in walks)


def _whole(axis: Axis) -> Walk:
    return Walk(0, ((axis, 1),))


@dataclass(frozen=True, eq=False)
class Strided(Primitive):
    """A view: one walk for each of the argument's axes. Walks may overlap, as windows do."""

    axes: Axes
    route: Route

    def walks(self) -> list[Walk]:
        return _walks(self.route, self.axes)

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, args[0].dtype

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0][_numpy_index(self.walks(), op.axes)]

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        if not isinstance(x._primitive, Broadcast):
            return None
        # A view of a repeated tensor repeats a view.
        source, walks = x.args[0], dict(zip(x.axes, self.walks(), strict=True))
        return _strided(source, [walks[axis] for axis in source.axes]) if source.axes else source


@dataclass(frozen=True, eq=False)
class Mosaic(Primitive):
    """Of (a scalar, pieces): each piece placed by its route, and the scalar everywhere else.

    No position is written twice.
    """

    axes: Axes
    routes: tuple[Route, ...]

    def pieces(self, op: Op) -> list[tuple[Op, list[Walk]]]:
        pairs = zip(op.args[1:], self.routes, strict=True)
        return [(piece, _walks(route, piece.axes)) for piece, route in pairs]

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, args[0].dtype

    def reference(self, op: Op, *values: Array) -> Array:
        result = np.full(op.axes._extents, values[0])
        for (piece, walks), value in zip(self.pieces(op), values[1:], strict=True):
            result[_numpy_index(walks, piece.axes)] = value
        return result

    def expand(self, *args: Op) -> Op | None:
        fill = scalar_value(args[0])
        sources = [x.args[0] if isinstance(x._primitive, Broadcast) else x for x in args[1:]]
        is_even = fill is not None and all(repr(scalar_value(x)) == repr(fill) for x in sources)
        return args[0] if is_even else None


class Packed(Primitive):
    """The argument, in memory that is contiguous along its last axis."""

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0]


def _axes_of(walks: Sequence[Walk]) -> Axes:
    return Axes([axis for walk in walks for axis in walk.axes])


def _strided(x: Op, walks: Sequence[Walk]) -> Op:
    return Op(Strided(_axes_of(walks), _route(walks)), x)


def read_along(x: Op, walks: Mapping[Axis, Walk], fill: float = 0) -> Op:
    """`x` with some axes replaced by their walks, which read `fill` beyond the ends."""
    padded, inside, shifted = [], {}, []
    for axis in x.axes:
        walk = walks.get(axis, _whole(axis))
        low, high = walk.bounds()
        before = positive_part(-low)
        padded.append(sized(axis, before + greatest(high, axis._length)))
        inside[padded[-1]] = _whole(axis).shifted(before)
        shifted.append(walk.shifted(before))
    if Axes(padded)._lengths != x.axes._lengths:
        x = place(Axes(padded), [(x, inside)], filled(fill, x.dtype))
    return _strided(x, shifted)


def place(axes: Axes, pieces: Sequence[tuple[Op, Mapping[Axis, Walk]]], fill: Op) -> Op:
    """A tensor over `axes` with each piece at its walks. What falls beyond the ends is dropped."""
    routes = [[walks.get(axis, _whole(axis)) for axis in axes] for _, walks in pieces]
    canvas, crop = [], []
    for dim, axis in enumerate(axes):
        lows, highs = zip(*dict.fromkeys(route[dim].bounds() for route in routes), strict=True)
        low, high = reduce(least, (*lows, 0)), reduce(greatest, highs, axis._length)
        canvas.append(sized(axis, high - low))
        crop.append(_whole(axis).shifted(-low))
    routes = [[w.shifted(c.start) for w, c in zip(route, crop, strict=True)] for route in routes]
    # A route is matched with its piece's axes by position.
    ordered = [Op(Broadcast(_axes_of(r)), x) for (x, _), r in zip(pieces, routes, strict=True)]
    mosaic = Op(Mosaic(Axes(canvas), tuple(map(_route, routes))), fill, *ordered)
    return mosaic if Axes(canvas)._lengths == axes._lengths else _strided(mosaic, crop)
