"""The trees of ops that loops and branches take and give."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ngraph_ir.op_graph import dtypes, trees
from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, CountedAxis
from ngraph_ir.op_graph.constructor import Tags, require_keywords
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.control.ragged import named_after
from ngraph_ir.op_graph.control.scope import Scope
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import LateNumber, converted, valued
from ngraph_ir.op_graph.ops.stretching import may_differ
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.origin import Origin, current_origin

Extra = TypeVar("Extra")


class Tree:
    """A tree taken apart. Errors call it `role`."""

    def __init__(self, tree: Any, role: str) -> None:
        self._role = role
        self.leaves, self._structure = trees.flatten(tree)

    def paths(self) -> list[str]:
        return trees.paths(self._structure, self._role)

    def path(self, position: int) -> str:
        return self.paths()[position]

    def leaves_of(self, other: Any, label: str, model: str) -> list[Any]:
        return trees.flatten_like(self._structure, other, label, model)

    def holding(self, leaves: Sequence[Any]) -> Any:
        return self._structure.unflatten(leaves)

    def op(self, position: int, leaf: Any) -> Op:
        """A leaf as an op. An integer is int32, and other numbers are float32."""
        if isinstance(leaf, Op):
            return leaf
        if not is_number(leaf):
            raise TypeError(
                f"{self.path(position)} must be an op or a number, not {type(leaf).__name__}; "
                "ng.constant(array, axes) gives an array the axes to be matched by"
            )
        if isinstance(leaf, np.generic):
            return filled(leaf.item(), dtypes.as_dtype(leaf.dtype))
        if _is_float(leaf):
            return _filled(leaf, dtypes.FLOAT32)
        return _filled(leaf, dtypes.INT32 if -(2**31) <= leaf < 2**31 else dtypes.INT64)

    def ops(self) -> list[Op]:
        return [self.op(position, leaf) for position, leaf in enumerate(self.leaves)]


def is_number(leaf: Any) -> bool:
    return isinstance(leaf, int | float | np.number | np.bool_ | LateNumber)


def _is_float(number: Any) -> bool:
    if isinstance(number, LateNumber):
        return number.is_float
    return isinstance(number, float | np.floating)


def _filled(number: Any, dtype: dtypes.DType, axes: Axes = NO_AXES) -> Op:
    if isinstance(number, LateNumber):
        return broadcast_to(number.as_op(dtype), axes)
    return filled(number, dtype, axes)


def number_beside(number: Any, other: Op) -> Op:
    """A number in the type of `other`, unless that would drop its fraction."""
    is_lost = _is_float(number) and not dtypes.is_float(other.dtype)
    return _filled(number, dtypes.FLOAT32 if is_lost else other.dtype)


def as_predicate(value: Any, role: str) -> Op:
    op = valued(value)
    if op.axes:
        raise GraphError.at_source(
            f"{role} must be a scalar, but has the axes {op.axes}",
            [op],
            "reduce it, as in ng.max(x, out_axes=()), or select elements with ng.where",
        )
    return converted(op, dtypes.BOOL)


def tagging(function: Callable[..., Any], tags: Tags) -> Origin:
    """The context to build a region in. User functions run outside it, and keep their lines."""
    require_keywords(function.__name__, tags, Tags.__annotations__)
    outer = current_origin()
    return Origin(outer.line, {**outer.metadata, **(tags.get("metadata") or {})})


def named(results: Sequence[Op], tags: Tags) -> list[Op]:
    """`name=` goes to the first result."""
    name = tags.get("name")
    return [results[0].named(name), *results[1:]] if results and name is not None else [*results]


class Carry:
    """What a loop passes from trip to trip. If it `may_change_lengths`, counted ones may change."""

    def __init__(self, init: Any, may_change_lengths: bool = False) -> None:
        self._may_change_lengths = may_change_lengths
        # The count that a trip is given of each length that changes, by leaf and dimension.
        self.counts: dict[tuple[int, int], Op] = {}
        self.tree = Tree(init, "carry")
        self.initial = [valued(op) for op in self.tree.ops()]
        self._paths = self.tree.paths()

    def trace(
        self, trip: Op, call: Callable[[Any], tuple[Any, Extra]]
    ) -> tuple[Scope, list[Op], list[Op], Extra]:
        """Calls the body on stand-ins. Gives its scope, those, their next values, and the rest.

        A carry that starts as a number takes on the axes and the dtype that the body gives it,
        and the body is then called again.
        """
        # A wider type reaches at least one more leaf in each round, or it will never settle.
        rounds_left = len(self.initial) + 1
        changing: list[tuple[int, int]] = []
        while True:
            scope = Scope(trip)
            self.counts = {key: Op(Parameter(NO_AXES, dtypes.INT64)) for key in changing}
            parameters = [self._parameter(position) for position in range(len(self.initial))]
            returned, extra = call(self.tree.holding(parameters))
            leaves = self.tree.leaves_of(returned, "the new carry", "init")
            nexts = [
                number_beside(leaf, old) if is_number(leaf) else valued(self.tree.op(i, leaf))
                for i, (leaf, old) in enumerate(zip(leaves, parameters, strict=True))
            ]
            widened = [self._widened(position, new) for position, new in enumerate(nexts)]
            self._require_outer_lengths(widened, Under({*parameters, *self.counts.values()}))
            if self._may_change_lengths and (more := self._changing(parameters, nexts)):
                changing += more
                continue
            if widened == self.initial or not rounds_left:
                checked = [self._checked(position, new) for position, new in enumerate(nexts)]
                return scope, parameters, checked, extra
            self.initial, rounds_left = widened, rounds_left - 1

    def counted_axes(
        self, position: int, counts: Mapping[tuple[int, int], Op]
    ) -> list[Axis | None]:
        """For each axis of a leaf whose length changes, one with that of `counts`."""
        return [
            named_after(CountedAxis(counts[position, place], axis.name), axis)
            if (position, place) in counts
            else None
            for place, axis in enumerate(self.initial[position].axes)
        ]

    def _parameter(self, position: int) -> Op:
        old, counted = self.initial[position], self.counted_axes(position, self.counts)
        axes = Axes(new or own for new, own in zip(counted, old.axes, strict=True))
        return Op(Parameter(axes if any(counted) else old.axes, old.dtype))

    def _changing(self, parameters: Sequence[Op], nexts: Sequence[Op]) -> list[tuple[int, int]]:
        return [
            (position, place)
            for position, (old, new) in enumerate(zip(parameters, nexts, strict=True))
            for place, axis in enumerate(old.axes)
            if (position, place) not in self.counts and axis in new.axes
            if may_differ(axis, new.axes[new.axes.index(axis)])
        ]

    def _widened(self, position: int, new: Op) -> Op:
        old, leaf = self.initial[position], self.tree.leaves[position]
        dtype = dtypes.promote(old.dtype, new.dtype)
        if not is_number(leaf) and old.dtype == dtypes.BOOL:
            return converted(old, dtype)  # A predicate turns into numbers in arithmetic.
        if not is_number(leaf) or (dtype == old.dtype and new.axes.is_sub_set(old.axes)):
            return old
        return _filled(leaf, dtype, new.axes | old.axes)

    def _require_outer_lengths(self, widened: Sequence[Op], inside: Under) -> None:
        for path, start in zip(self._paths, widened, strict=True):
            if inside.sizes(start):
                raise IncompatibleAxesError.at_source(
                    f"{path} begins as a number, which cannot take a length that a trip decides",
                    [start],
                    "begin with a tensor that has these axes",
                )

    def _checked(self, position: int, new: Op) -> Op:
        old, path = self.initial[position], self._paths[position]
        if extra := new.axes - old.axes:
            raise IncompatibleAxesError.at_source(
                f"{path} must keep its axes from trip to trip, but gains {extra}",
                [old, new],
                "give the initial value these axes with ng.broadcast, or ng.rename them back",
            )
        refine(old.axes, new.axes, f"pass {path} to the next trip", [old, new])
        if is_number(self.tree.leaves[position]) or new.dtype == dtypes.BOOL:
            new = converted(new, old.dtype)
        elif new.dtype != old.dtype:
            raise GraphError.at_source(
                f"{path} must keep its dtype from trip to trip, but turns from {old.dtype} "
                f"into {new.dtype}",
                [old, new],
                "convert one of them with ng.cast",
            )
        changed = {axis: axis for axis in new.axes if self.counts}
        return broadcast_to(new, Axes(changed.get(axis, axis) for axis in old.axes))
