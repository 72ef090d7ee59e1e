"""The lengths of a call: symbols while it is traced, and then a formula for every other call."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, cast

from ngraph_ir.functional.value_types import Lengths, components, with_lengths
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import AxisMap, Recounter, rebuilt
from ngraph_ir.op_graph.symbolic import Assumptions, Length
from ngraph_ir.op_graph.walk import post_order

# From the lengths of a call to those of each result, or to None if the trace does not hold.
ResultLengths: TypeAlias = Callable[[Lengths], list[Lengths] | None]

_REMEMBERED_CALLS = 64


class FreeLengths:
    """Makes the axes of a trace's arguments, in the order of the call's lengths.

    Each free one has its own symbol, so two that are equal by chance may differ in the next call.
    """

    def __init__(self) -> None:
        self.assumptions = Assumptions()
        self._axes: list[Axis] = []
        self._values: list[int] = []
        self._is_free: list[bool] = []

    def traced(self, axis: Axis, is_free: bool, owner: str = "") -> Axis:
        """What stands for `axis` in the trace."""
        lengths: list[Length] = []
        for part in components([axis]):
            label, value = f"{owner}.{part.name}" if owner else part.name, part._extent
            lengths.append(self.assumptions.symbol(label, value) if is_free else value)
            self._values.append(value)
            self._is_free.append(is_free)
        if not is_free:
            return axis
        made = with_lengths(axis, iter(lengths))
        self._axes += components([made])
        return made

    @property
    def has_symbols(self) -> bool:
        return bool(self._axes)

    def close(self) -> AxisMap:
        """Gives the axes their numbers, so that one which leaks from the trace is an ordinary axis.

        The map leads from those that were not pinned to unset ones.
        """
        unset: dict[tuple[str, Length], Axis] = {}
        pairs = []
        values = itertools.compress(self._values, self._is_free)
        for axis, length, value in zip(self._axes, self.assumptions.lengths(), values, strict=True):
            if not isinstance(length, int):
                pairs.append((axis, unset.setdefault((axis.name, length), Axis(name=axis.name))))
            Axis._resize(axis, value)
        return AxisMap(lambda axis: axis, pairs)

    def results(self, lengths: Sequence[Sequence[Length]]) -> ResultLengths:
        """To be asked for once all the guards are in."""
        if not self.has_symbols:
            return {tuple(self._values): cast(list[Lengths], list(map(tuple, lengths)))}.get
        is_free, guards = self._is_free, self.assumptions.guards()
        is_exact = [not free for free in is_free]
        exact = list(itertools.compress(self._values, is_exact))
        formula = self.assumptions.formula(itertools.chain(guards, *lengths))
        ends = list(itertools.accumulate(map(len, lengths), initial=len(guards)))
        parts = list(itertools.starmap(slice, itertools.pairwise(ends)))

        @functools.lru_cache(_REMEMBERED_CALLS)
        def of_call(given: Lengths) -> list[Lengths] | None:
            if list(itertools.compress(given, is_exact)) != exact:
                return None
            found = tuple(formula(list(itertools.compress(given, is_free))))
            return None if min(found[: ends[0]], default=0) < 0 else [found[at] for at in parts]

        return of_call

    def is_changed(self, given: Lengths) -> bool:
        """Whether one of these first lengths of a call is not free, and is not what it was."""
        rows = zip(given, self._values, self._is_free, strict=False)
        return any(new != old and not is_free for new, old, is_free in rows)

    def objection(self, given: Lengths) -> str:
        """The guard that a call's free lengths do not pass."""
        return self.assumptions.objection(list(itertools.compress(given, self._is_free)))


def traced_lengths(axes: Axes) -> list[Length]:
    """A length that the data decides is 0 here."""
    return [0 if axis._counts else axis._length for axis in components(axes)]


def on_axes(roots: Sequence[Op], axis_map: AxisMap, replaced: Mapping[Op, Op]) -> list[Op]:
    """`roots`, rebuilt as far as ops are `replaced` or axes are mapped. State stays what it is."""
    done = dict(replaced)
    recounted = Recounter(done)

    def is_changed(op: Op) -> bool:
        if any(done[earlier] is not earlier for earlier in op._predecessors()):
            return True
        mentioned: list[Axis] = []

        def note(axis: Axis) -> Axis:
            mentioned.append(axis)
            return axis

        op._primitive.with_axes(note)
        return any(axis_map(axis) is not axis for axis in mentioned)

    for op in post_order(roots, lambda op: () if op in done else op._predecessors()):
        if op in done:
            continue
        if not op._is_state and is_changed(op):
            follows = None if op._follows is None else done[op._follows]
            done[op] = rebuilt(recounted(op), [done[arg] for arg in op.args], axis_map, follows)
        else:
            done[op] = op
    return [done[root] for root in roots]
