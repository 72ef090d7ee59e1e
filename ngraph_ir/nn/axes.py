"""The axes that models share, and those that layers make for themselves."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from types import SimpleNamespace

from ngraph_ir import language as ng
from ngraph_ir.op_graph.axes import AxesPick, AxisPick, make_axis, renamed_axis

ax = SimpleNamespace(N=make_axis(name="N"), REC=make_axis(name="REC"), Y=make_axis(name="Y"))


def spare_axis(like: ng.Axis, name: str, taken: Iterable[ng.Axis]) -> ng.Axis:
    """An axis as long as `like`, called `name`, or `name` and a number if that is taken."""
    used = {axis.name for axis in taken}
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))
    return renamed_axis(like, next(free for free in names if free not in used))


def own_axis(x: ng.Op, pick: AxisPick, needed_by: object) -> ng.Axis:
    """The axis of `x` that `pick` names."""
    if pick not in x.axes:
        name = pick if isinstance(pick, str) else pick.name
        raise ng.IncompatibleAxesError.at_source(
            f"{needed_by} needs an axis {name!r}", [x], "give an axis that name with ng.rename"
        )
    return x.axes[x.axes.index(pick)]


def own_axes(x: ng.Op, picks: AxesPick, needed_by: object) -> ng.Axes:
    """The axes of `x` that `picks` names, in the order of `x`."""
    items = [picks] if isinstance(picks, str | ng.Axis) else picks
    return x.axes & [own_axis(x, pick, needed_by) for pick in items]


def as_axis(given: int | ng.Axis, name: str, taken: Iterable[ng.Axis] = ()) -> ng.Axis:
    """An argument that is an Axis, or only a length."""
    return given if isinstance(given, ng.Axis) else spare_axis(make_axis(given), name, taken)


def in_order(x: ng.Op, axes: Iterable[AxisPick]) -> ng.Op:
    """`x` with those of `axes` that it has first, in that order."""
    first = ng.make_axes([x.axes[x.axes.index(axis)] for axis in axes if axis in x.axes])
    return x if x.axes[: len(first)] == first else ng.axes_with_order(x, first | x.axes)
