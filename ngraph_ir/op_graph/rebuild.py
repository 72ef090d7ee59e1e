"""Copies of a graph on other inputs or other axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, TypeVar

from ngraph_ir.op_graph.axes import Axes, Axis, CountedAxis, DerivedAxis, FlattenedAxis
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.operands import converted, operand_as
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.walk import post_order

Results = TypeVar("Results")


class AxisMap:
    """Replaces axes by identity, never by name. Derived axes follow their sources.

    `replace_plain` gives the replacement of a plain axis that `pairs` does not mention.
    """

    def __init__(
        self, replace_plain: Callable[[Axis], Axis], pairs: Iterable[tuple[Axis, Axis]] = ()
    ) -> None:
        self._replace_plain = replace_plain
        # Keyed by id, since axes compare by name; holding the old axis keeps its id unique.
        self._pairs = {id(old): (old, new) for old, new in pairs}

    def __call__(self, axis: Axis) -> Axis:
        pending = [axis]
        while pending:
            top = pending[-1]
            if id(top) in self._pairs:
                pending.pop()
            elif missing := [part for part in axis_parts(top) if id(part) not in self._pairs]:
                pending += missing
            else:
                self._pairs[id(top)] = top, self._replacement(top)
        return self._pairs[id(axis)][1]

    def _replacement(self, axis: Axis) -> Axis:
        if not isinstance(axis, DerivedAxis):
            return self._replace_plain(axis)
        old = axis_parts(axis)
        new = [self._pairs[id(part)][1] for part in old]
        if old and all(a is b for a, b in zip(old, new, strict=True)):
            return axis
        if isinstance(axis, FlattenedAxis):
            return FlattenedAxis(new)
        return DerivedAxis(new[0], axis._rule, new[1:])


def with_count(axis: Axis, done: Mapping[Any, Op | None]) -> Axis:
    """A counted axis on the copy of its count. Any other stays."""
    count = done.get(axis.count) if isinstance(axis, CountedAxis) else None
    return axis if count is None or count in axis._counts else CountedAxis(count, axis.name)


class Recounter:
    """Gives an op on the same arguments whose axes follow the copies in `done` of its counts."""

    def __init__(self, done: Mapping[Any, Op | None]) -> None:
        self._done = done
        self._axes = AxisMap(lambda axis: with_count(axis, done))

    def __call__(self, op: Op) -> Op:
        if op._counts and any(self._done.get(count, count) is not count for count in op._counts):
            return rebuilt(op, op.args, self._axes, op._follows)
        return op


def axis_parts(axis: Axis) -> tuple[Axis, ...]:
    if isinstance(axis, FlattenedAxis):
        return axis._sources
    return (axis._namesake, *axis._sources) if isinstance(axis, DerivedAxis) else ()


def rebuilt(
    op: Op,
    args: Sequence[Op],
    axis_map: Callable[[Axis], Axis] | None = None,
    follows: Op | None = None,
) -> Op:
    """A copy of `op` on other arguments. Its axis rule runs again, and blames `op`'s line."""
    with op._origin():
        primitive = op._primitive if axis_map is None else op._primitive.with_axes(axis_map)
        copy = Op(primitive, *args, follows=follows)
    copy._asked_name = op._asked_name
    return copy


def rebuilt_as(op: Op, primitive: Primitive, args: Sequence[Op]) -> Op:
    """An op with the line, the metadata and the name of `op`."""
    with op._origin():
        copy = Op(primitive, *args)
    copy._asked_name = op._asked_name
    return copy


@intercepted
def substitute(results: Results, replacements: Mapping[Op, Operand]) -> Results:
    """Rebuild `results` (an op, or nested lists, tuples and dicts of ops) with some ops replaced.

    Variables and whatever else does not depend on a replaced op are shared, not copied.
    A replacement has the same axis names as the op that it replaces, but may have other lengths.
    """
    done: dict[Op, Op] = {}
    for old, new in replacements.items():
        if not isinstance(old, Op):
            raise TypeError(f"substitute replaces ops, not {old!r}")
        done[old] = _stand_in(old, new)
    pairs = [
        pair
        for old, new in done.items()
        for pair in zip(old.axes, new.axes, strict=True)
        if pair[0] is not pair[1]
    ]
    axis_map = AxisMap(lambda axis: with_count(axis, done), pairs)

    def uses_replaced_axes(op: Op) -> bool:
        replaced: list[bool] = []

        def note(axis: Axis) -> Axis:
            replaced.append(axis_map(axis) is not axis)
            return axis

        op._primitive.with_axes(note)
        return any(replaced) and op._primitive.adapts_to_lengths

    def needs(op: Op) -> Sequence[Op]:
        return () if op in done else op._predecessors()

    roots: list[Op] = []

    def listed(root: Op) -> Op:
        roots.append(root)
        return root

    results = _mapped(listed, results)
    # Reads and writes take turns in the order in which they were made. So the copies keep it, and
    # what uses a tensor after a copied write is copied too.
    written: set[Op] = set()
    for op in post_order(sorted(post_order(roots, needs), key=attrgetter("_serial")), needs):
        if op in done:
            continue
        changed = any(done[earlier] is not earlier for earlier in op._predecessors())
        if changed or not written.isdisjoint(op.args) or (pairs and uses_replaced_axes(op)):
            written.update(_written_by(op))
            follows = None if op._follows is None else done[op._follows]
            done[op] = rebuilt(op, [done[arg] for arg in op.args], axis_map, follows)
        else:
            done[op] = op
    copies: Results = _mapped(done.__getitem__, results)
    return copies


def _written_by(op: Op) -> list[Op]:
    """The tensors that a write changes, or those that a sequential's own steps do."""
    if not isinstance(op._primitive, Sequential):
        return [op.args[0]] if isinstance(op._primitive, Assign) else []
    steps = post_order(
        op.args, lambda step: step.args if isinstance(step._primitive, DoAll) else ()
    )
    return [step.args[0] for step in steps if isinstance(step._primitive, Assign)]


def _mapped(function: Callable[[Op], Op], results: Any) -> Any:
    if isinstance(results, Op):
        return function(results)
    if isinstance(results, Mapping):
        return {key: _mapped(function, each) for key, each in results.items()}
    if results is None:
        return None
    if isinstance(results, str) or not isinstance(results, Iterable):
        raise TypeError(f"substitute rebuilds ops, not {results!r}")
    copies = [_mapped(function, each) for each in results]
    return tuple(copies) if isinstance(results, tuple) else copies


def _stand_in(old: Op, replacement: Operand) -> Op:
    """`replacement` with the dtype and the axis order of `old`, but with its own lengths."""
    new = converted(operand_as(replacement, old.dtype), old.dtype)
    if new.axes - old.axes:
        raise IncompatibleAxesError.at_source(
            f"cannot substitute: the replacement has the extra axes {new.axes - old.axes}",
            [old, new],
            "give it the axes of the op that it replaces with ng.rename or ng.cast_axes",
        )
    axes = [new.axes[new.axes.index(axis)] if axis in new.axes else axis for axis in old.axes]
    return broadcast_to(new, Axes(axes))
