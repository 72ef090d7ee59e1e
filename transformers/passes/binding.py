"""Gives the axes that were left unset their lengths: a symbol each, or the numbers of one call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ngraph_ir import progress
from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.errors import AxisError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt
from ngraph_ir.op_graph.symbolic import Assumptions, Length
from ngraph_ir.transformers.passes.graph import Graph


class Fed(NamedTuple):
    """The shape that a call gives to the parameter described by `label`. A scalar decides none."""

    label: str
    axes: Axes
    shape: tuple[int, ...]


class Bound(NamedTuple):
    """A graph in which every length is set. `deciders` has the parameter and the dimension that
    each of the symbols is read from, and `shapes` what the parameters must then be."""

    graph: Graph
    assumptions: Assumptions
    deciders: list[tuple[int, int]]
    shapes: list[tuple[Length, ...]]


@progress.stage("working out lengths")
def bind_lengths(graph: Graph, feeds: Sequence[Fed], are_free: bool) -> Bound:
    """A copy on which each op's axis rule has run again. Unless they `are_free`, it serves the
    lengths of these feeds alone."""
    if all(fed.axes._are_set for fed in feeds):
        require_lengths(graph)
        return Bound(graph, Assumptions(), [], [fed.axes._lengths for fed in feeds])
    try:
        return _bound(graph, feeds, are_free)
    except GraphError:
        if not are_free:
            raise
    # With numbers in place of the symbols, the error says what the user needs to know.
    return _bound(graph, feeds, False)


def _bound(graph: Graph, feeds: Sequence[Fed], are_free: bool) -> Bound:
    assumptions, deciders = Assumptions(), _deciders(feeds)
    axes = [feeds[parameter].axes[dimension] for parameter, dimension in deciders]
    for axis, (parameter, dimension) in zip(axes, deciders, strict=True):
        length = assumptions.symbol(axis.name, feeds[parameter].shape[dimension])
        if not are_free:
            int(length)
    # What the axis rules find out about lengths simplifies those that were derived before.
    while True:
        known = len(assumptions.solved), dict(assumptions.lower_bounds)
        axis_map = _with_lengths(zip(axes, assumptions.lengths(), strict=True))
        bound = _copy(graph, axis_map)
        require_lengths(bound)
        for op in bound.state:
            _ = op.axes._extents  # State keeps its shape.
        if len(assumptions.solved) == known[0] and (
            assumptions.lower_bounds == known[1] or not assumptions.atoms
        ):
            shapes = [tuple([axis_map(axis)._length for axis in fed.axes]) for fed in feeds]
            return Bound(bound, assumptions, deciders, shapes)


def require_decidable(graph: Graph, parameter_axes: Sequence[Axes]) -> None:
    """Raises if a length would stay unset whatever the arguments of a call are."""
    unset = [axis for axes in parameter_axes for axis in axes if not axis._is_set]
    if any(isinstance(axis, DerivedAxis) for axis in unset):
        return  # A derived length can settle those that it follows from; the call will tell.
    decided = AxisMap(
        lambda axis: Axis(1, axis.name) if axis._counts else axis,
        [(axis, Axis(1, axis.name)) for axis in unset],
    )
    for op in with_nested(graph.ops()):
        if not op.args or isinstance(op._primitive, Scan):
            _require_set(op, [decided(axis) for axis in _mentioned_axes(op)])


def require_lengths(graph: Graph) -> None:
    for op in with_nested(graph.ops()):
        _require_set(op, _mentioned_axes(op))


def _mentioned_axes(op: Op) -> Sequence[Axis]:
    if isinstance(op._primitive, Scan):
        return [op._primitive.axis]
    if isinstance(op._primitive, CheckedIndex):
        return [*op.axes, op._primitive.axis]
    return op.axes or getattr(op._primitive, "axes", ())


def _require_set(op: Op, axes: Sequence[Axis]) -> None:
    for axis in axes:
        if not axis._is_set:
            with op._origin():
                raise AxisError.at_source(
                    f"the length of axis {axis.name!r} is not set, and no argument decides it",
                    [op],
                    "set its length, or use the same Axis object in a parameter",
                )


def _deciders(feeds: Sequence[Fed]) -> list[tuple[int, int]]:
    """The dimensions that decide the others, which are checked against them."""
    unset = [
        (parameter, dimension, axis)
        for parameter, fed in enumerate(feeds)
        for dimension, axis in enumerate(fed.axes)
        if fed.shape and not axis._is_set
    ]
    # Plain axes go first, since derived ones may follow from them.
    unset.sort(key=lambda entry: isinstance(entry[2], DerivedAxis))
    found, pairs, labels = [], list[tuple[Axis, Length]](), dict[Axis, str]()
    for parameter, dimension, axis in unset:
        label, length = feeds[parameter].label, feeds[parameter].shape[dimension]
        expected = _with_lengths(pairs)(axis).length
        if expected is None:
            found.append((parameter, dimension))
            pairs.append((axis, length))
            labels.setdefault(axis, label)
        elif expected != length:
            raise IncompatibleAxesError(
                f"axis {axis.name!r} has length {length} in the value for {label}, but must "
                f"have length {expected}, as decided by {labels.get(axis, 'the other arguments')}"
            )
    return found


def _with_lengths(lengths: Iterable[tuple[Axis, Length]]) -> AxisMap:
    pairs = [(axis, DerivedAxis(axis, Total(length), ())) for axis, length in lengths]
    return AxisMap(lambda axis: axis, pairs)


def _copy(graph: Graph, axis_map: AxisMap) -> Graph:
    copies: dict[Op, Op] = {}
    for op in graph.ops():
        copies[op] = rebuilt(op, [copies[arg] for arg in op.args], axis_map)
    return graph.mapped(copies.__getitem__)
