"""How the devices of a group hold a value: whole, cut along an axis, or as partial results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.transformers.passes.placement import Placement


class Stretch(NamedTuple):
    """The positions from `start` up to `stop` along the axis with this key."""

    key: Hashable
    start: int
    stop: int

    def shrink(self, axis: Axis) -> Axis:
        return sized(axis, self.stop - self.start) if axis._key == self.key else axis

    def index(self, axes: Axes) -> tuple[slice, ...]:  # type: ignore[override]
        own = slice(self.start, self.stop)
        return tuple(own if axis._key == self.key else slice(None) for axis in axes)


@dataclass(frozen=True)
class Cut:
    """Device number i of the group has the positions from `bounds[i]` up to `bounds[i + 1]`."""

    key: Hashable
    bounds: tuple[int, ...]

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


def length_along(axes: Axes, key: Hashable) -> int | None:
    return next((axis._extent for axis in axes if axis._key == key), None)


def even_cut(axes: Axes, placement: Placement) -> Cut | None:
    """The cut of `np.array_split` along the group's parallel axis, if that is among `axes`."""
    length = length_along(axes, placement.parallel)
    if length is None:
        return None
    count = len(placement.devices)
    least, longer = divmod(length, count)
    return Cut(placement.parallel, tuple(i * least + min(i, longer) for i in range(count + 1)))


def stretch_of(layout: Layout, member: int) -> Stretch | None:
    return layout[member] if isinstance(layout, Cut) else None


def shrunk(axes: Axes, stretch: Stretch | None) -> Axes:
    return axes if stretch is None else Axes(map(stretch.shrink, axes))


def sliced(x: Op, stretch: Stretch | None) -> Op:
    if stretch is None or stretch.stop - stretch.start == length_along(x.axes, stretch.key):
        return x
    span = Span(stretch.start, stretch.stop)
    return Op(Slice(tuple(span if axis._key == stretch.key else WHOLE for axis in x.axes)), x)
