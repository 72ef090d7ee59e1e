"""How the devices of a group hold a value: whole, cut along an axis, or as partial results."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.symbolic import Length, ceil_div, greatest, least
from ngraph_ir.transformers.passes.placement import Placement


class Stretch(NamedTuple):
    """The positions from `start` up to `stop` along the axis with this key."""

    key: Hashable
    start: Length
    stop: Length

    @property
    def length(self) -> Length:
        return self.stop - self.start

    def within(self, other: Stretch) -> Stretch:
        """The positions that it shares with `other`, counted from where that starts."""
        start, stop = (
            least(greatest(bound - other.start, 0), other.length)
            for bound in (self.start, self.stop)
        )
        return Stretch(self.key, start, stop)

    def shrink(self, axis: Axis) -> Axis:
        return sized(axis, self.length) if axis._key == self.key else axis

    def index(self, axes: Axes) -> tuple[slice, ...]:  # type: ignore[override]
        own = slice(self.start, self.stop)
        return tuple(own if axis._key == self.key else slice(None) for axis in axes)


@dataclass(frozen=True)
class Cut:
    """Device number i of the group has the positions from `bounds[i]` up to `bounds[i + 1]`."""

    key: Hashable
    bounds: tuple[Length, ...]

    def __getitem__(self, member: int) -> Stretch:
        return Stretch(self.key, self.bounds[member], self.bounds[member + 1])


@dataclass(frozen=True)
class Partial:
    """The value is the sum, prod, max or min of what the devices have. Floats are widened."""

    kind: str


SUMMANDS = Partial("sum")

# None stands for the whole value on every device. A region has a layout for each output.
Layout: TypeAlias = "Cut | Partial | tuple[Layout, ...] | None"


class Choice(NamedTuple):
    """How a group computes an op: `local(member, its arguments)` is what one device computes."""

    needs: Sequence[Layout]
    gives: Layout
    local: Callable[[int, Sequence[Op]], Op]


def length_along(axes: Axes, key: Hashable) -> Length | None:
    return next((axis._length for axis in axes if axis._key == key), None)


def even_cut(axes: Axes, placement: Placement) -> Cut | None:
    """The cut of `np.array_split` along the group's parallel axis, if that is among `axes`."""
    length = length_along(axes, placement.parallel)
    if length is None:
        return None
    count = len(placement.devices)
    shares = [ceil_div(length - member, count) for member in range(count - 1)]
    bounds = (0, *itertools.accumulate(shares), length)
    _note_order(*bounds[-2:])
    return Cut(placement.parallel, bounds)


def _note_order(*lengths: Length) -> None:
    """They never decrease. Where no proof shows that, the guards tell later passes of it."""
    if not all(x <= y for x, y in itertools.pairwise(lengths)):
        raise AssertionError(f"the bounds {lengths} are out of order")


def stretch_of(layout: Layout, member: int) -> Stretch | None:
    return layout[member] if isinstance(layout, Cut) else None


def shrunk(axes: Axes, stretch: Stretch | None) -> Axes:
    return axes if stretch is None else Axes(map(stretch.shrink, axes))


def sliced(x: Op, stretch: Stretch | None) -> Op:
    if stretch is None or (length := length_along(x.axes, stretch.key)) is None:
        return x
    if stretch.length == length:
        return x
    _note_order(0, stretch.start, stretch.stop, length)
    span = Span(stretch.start, stretch.stop)
    return Op(Slice(tuple(span if axis._key == stretch.key else WHOLE for axis in x.axes)), x)
