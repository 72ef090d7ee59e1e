"""Gives the lengths that were left unset the values of one call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.errors import AxisError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt
from ngraph_ir.transformers.passes.graph import Graph


class Fed(NamedTuple):
    """The shape that a call gives to the parameter described by `label`."""

    label: str
    axes: Axes
    shape: tuple[int, ...]


def bind_lengths(graph: Graph, feeds: Sequence[Fed]) -> Graph:
    """A copy with every length known. Each op's axis rule runs again, on those lengths."""
    bound = _copy(graph, _axis_map(feeds)) if feeds else graph
    require_lengths(bound)
    return bound


def require_decidable(graph: Graph, parameter_axes: Sequence[Axes]) -> None:
    """Raises if a length would stay unset whatever the arguments of a call are."""
    unset = [axis for axes in parameter_axes for axis in axes if axis.length is None]
    if any(isinstance(axis, DerivedAxis) for axis in unset):
        return  # A derived length can settle those that it follows from; the call will tell.
    decided = AxisMap(lambda axis: axis, [(axis, Axis(1, axis.name)) for axis in unset])
    for op in with_nested(graph.ops()):
        if not op.args or isinstance(op._primitive, Scan):
            _require_set(op, [decided(axis) for axis in _mentioned_axes(op)])


def require_lengths(graph: Graph) -> None:
    for op in with_nested(graph.ops()):
        _require_set(op, _mentioned_axes(op))


def _mentioned_axes(op: Op) -> Sequence[Axis]:
    if isinstance(op._primitive, Scan):
        return [op._primitive.axis]
    return op.axes or getattr(op._primitive, "axes", ())


def _require_set(op: Op, axes: Sequence[Axis]) -> None:
    for axis in axes:
        if axis.length is None:
            with op._origin():
                raise AxisError.at_source(
                    f"the length of axis {axis.name!r} is not set, and no argument decides it",
                    [op],
                    "set its length, or use the same Axis object in a parameter",
                )


def _axis_map(feeds: Sequence[Fed]) -> AxisMap:
    given = [
        (fed, axis, length)
        for fed in feeds
        for axis, length in zip(fed.axes, fed.shape, strict=True)
        if axis.length is None
    ]
    # Plain axes go first, since derived ones may follow from them.
    given.sort(key=lambda entry: isinstance(entry[1], DerivedAxis))
    pairs: list[tuple[Axis, Axis]] = []
    deciders: dict[Axis, str] = {}
    for fed, axis, length in given:
        expected = AxisMap(lambda axis: axis, pairs)(axis).length
        if expected is None:
            pairs.append((axis, DerivedAxis(axis, Total(length), ())))
            deciders.setdefault(axis, fed.label)
        elif expected != length:
            raise IncompatibleAxesError(
                f"axis {axis.name!r} has length {length} in the value for {fed.label}, but must "
                f"have length {expected}, as decided by {deciders.get(axis, 'the other arguments')}"
            )
    return AxisMap(lambda axis: axis, pairs)


def _copy(graph: Graph, axis_map: AxisMap) -> Graph:
    copies: dict[Op, Op] = {}
    for op in graph.ops():
        copies[op] = rebuilt(op, [copies[arg] for arg in op.args], axis_map)
    return graph.mapped(copies.__getitem__)
