"""The state that an optimiser keeps for a variable, and how one step changes it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from ngraph_ir import language as ng
from ngraph_ir.nn.precision import in_dtype, storage_dtype, widened
from ngraph_ir.op_graph import places
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, is_half
from ngraph_ir.saving import optimizer_state

_COPY = "float32"


def roles_of(w: ng.Op, initial: Mapping[str, float]) -> dict[str, float]:
    """The role and the first value of each tensor that is kept for `w`."""
    return {**initial, _COPY: 0.0} if is_half(w.dtype) else dict(initial)


class Slots:
    """All the state of one optimiser. A tensor takes memory only in a computation that uses it."""

    def __init__(self) -> None:
        self.place = places.new_place()
        self._tensors: dict[tuple[ng.Op, str], ng.Op] = {}

    def get(self, w: ng.Op, role: str, initial: float) -> ng.Op:
        if (w, role) not in self._tensors:
            with w._origin():
                dtype, name = storage_dtype(w.dtype), _state_name(w, role)
                self._tensors[w, role] = ng.persistent_tensor(w.axes, dtype, initial, name=name)
            places.kept_by(self.place, self._tensors[w, role], w, role)
            if role == _COPY:
                optimizer_state.copies.add(self._tensors[w, role])
        return self._tensors[w, role]

    def step(self, w: ng.Op, initial: Mapping[str, float]) -> Step:
        return Step(w, {role: self.get(w, role, x) for role, x in roles_of(w, initial).items()})

    def number(self, name: str) -> ng.Op:
        """A new float64 scalar."""
        number = ng.persistent_tensor((), FLOAT64, name=name)
        places.owned_by(self.place, number, name)
        return number

    def iteration(self, name: str, start: Any) -> ng.Op:
        """A new count for a schedule."""
        if not (start >= 0 and float(start).is_integer()):
            raise ng.GraphError.at_source(f"an iteration is a whole number from 0, not {start}")
        count = ng.persistent_tensor((), INT64, int(start), name=name)
        places.owned_by(self.place, count, name)
        optimizer_state.added_counts[count] = None
        return count


class Step:
    """One variable's part of a step. `start` is its value, in 32 bits or more."""

    def __init__(self, w: ng.Op, slots: Mapping[str, ng.Op]) -> None:
        self.w = w
        self.start = widened(w)
        self.slots = {role: slot for role, slot in slots.items() if role != _COPY}
        self.updates: dict[ng.Op, ng.Op] = {}
        self._holders = [w]
        self._descents: dict[ng.Op, ng.Op] = {}
        if is_half(w.dtype):
            # Steps too small for 16 bits add up in the copy. It counts only while it rounds to
            # the variable, which anything else may have written.
            copy = slots[_COPY]
            self.start = ng.where(ng.equal(ng.cast(copy, w.dtype), w), copy, self.start)
            self._holders.append(copy)

    def advance(self, role: str, rule: Callable[[ng.Op], ng.Op]) -> ng.Op:
        """Replace a slot by `rule` of it, and give the new value."""
        slot = self.slots[role]
        self.updates[slot] = rule(slot)
        return self.updates[slot]

    def less(self, descent: ng.Op) -> ng.Op:
        """`start - descent`."""
        moved = self.start - descent
        self._descents[moved] = descent
        return moved

    def finished(self, value: ng.Op) -> dict[ng.Op, ng.Op]:
        """The next value of each tensor, if the variable moves to `value`."""
        if not (is_half(self.w.dtype) and value in self._descents):
            return self.updates | dict.fromkeys(self._holders, value)
        # An element that stays keeps its copy as it is, so a step on a table need not visit it.
        stays, (w, copy) = ng.equal(self._descents[value], 0), self._holders
        kept = ng.where(stays, copy, value)
        return self.updates | {copy: kept, w: ng.where(stays, w, in_dtype(kept, w.dtype))}


def _state_name(w: ng.Op, role: str) -> str:
    # The name that was asked for is the same in every process; `w.name` may have a suffix.
    return f"{w._asked_name or 'variable'}/{role}"


class Counts(Protocol):
    """How many steps some variables have taken."""

    def advance(self, steps: Iterable[Step]) -> ng.Op: ...

    def of(self, w: ng.Op, vector: ng.Op) -> ng.Op: ...


class CommonCount:
    """One count for all the parameters of a tree."""

    def __init__(self, count: ng.Op) -> None:
        self._count = count

    def advance(self, steps: Iterable[Step]) -> ng.Op:
        return self._count + 1

    def of(self, w: ng.Op, vector: ng.Op) -> ng.Op:
        return vector


class StepCounts:
    """How many steps each of some variables has taken, as one vector: a kernel serves them all."""

    def __init__(self, weights: list[ng.Op], slots: Slots) -> None:
        ordered = sorted(weights, key=lambda w: places.place_of(w).order)
        self._positions = {w: position for position, w in enumerate(ordered)}
        name = _state_name(ordered[0], "steps")
        self._counts = ng.persistent_tensor({"variable": len(ordered)}, INT64, name=name)
        places.kept_by(slots.place, self._counts, ordered[0], "steps")
        # Format 1 has one count for all of them.
        self.former = ng.persistent_tensor((), INT64, name=_state_name(weights[0], "steps"))
        optimizer_state.added_counts[self._counts] = self.former

    def advance(self, steps: Iterable[Step]) -> ng.Op:
        """Count those of `steps` that move these variables, and give the new counts."""
        own = {step.w: step for step in steps if step.w in self._positions}
        added = ng.constant([int(w in own) for w in self._positions], self._counts.axes, INT64)
        counts = self._counts + added
        for step in own.values():
            step.updates[self._counts] = counts
        return counts

    def of(self, w: ng.Op, vector: ng.Op) -> ng.Op:
        """The element for `w` of what was computed from the counts."""
        return ng.slice_along_axis(vector, self._counts.axes[0], self._positions[w])
