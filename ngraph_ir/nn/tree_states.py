"""An optimiser's state for a tree of parameters, as a tree of values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.functional.leaves import is_array, is_integer_number, is_number, with_tensors
from ngraph_ir.functional.tensors import Tensor, tensor
from ngraph_ir.functional.tracing import is_building_graph
from ngraph_ir.nn.gradients import checked_gradient
from ngraph_ir.nn.precision import storage_dtype
from ngraph_ir.nn.step import Step, roles_of
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.dtypes import FLOAT32, INT64, is_float
from ngraph_ir.op_graph.trees import TreeError

STEPS = "steps"


def _weights(leaves: Iterable[Any]) -> dict[int, ng.Op]:
    """The floats, by position. Each gets an op of its own, even if two are the same tensor."""
    weights = {}
    for position, leaf in enumerate(leaves):
        if is_number(leaf) and not is_integer_number(leaf):
            weights[position] = ng.cast(leaf, FLOAT32)
        elif isinstance(leaf, ng.Op) and is_float(leaf.dtype):
            weights[position] = ng.value_of(leaf)
    if not weights:
        raise TreeError.at_source(
            "the parameters hold no float to train",
            hint="a layer keeps its own variables: train it with optimiser(cost)",
        )
    return weights


def first_state(parameters: Any, initial: Mapping[str, float]) -> dict[str, Any]:
    """The count of steps, and for each role a tree like `parameters`, with None for the rest."""
    leaves, structure = trees.flatten(with_tensors(parameters))
    weights, given = _weights(leaves), [leaf for leaf in leaves if isinstance(leaf, ng.Op)]
    are_values = not is_building_graph() and all(isinstance(leaf, Tensor) for leaf in given)
    device = next((leaf.device for leaf in given if isinstance(leaf, Tensor)), "cpu")

    def filled(value: float, axes: ng.Axes, dtype: Any) -> ng.Op:
        return tensor(value, axes, dtype, device) if are_values else ng.constant(value, axes, dtype)

    slots: dict[str, list[ng.Op | None]] = {}
    for position, w in weights.items():
        for role, value in roles_of(w, initial).items():
            column = slots.setdefault(role, [None] * len(leaves))
            column[position] = filled(value, w.axes, storage_dtype(w.dtype))
    count = filled(0, ng.make_axes(), INT64)
    return {STEPS: count} | {role: structure.unflatten(column) for role, column in slots.items()}


class TreeStep:
    """Parameters, gradients and state, taken apart for one step and put together after it."""

    def __init__(
        self, parameters: Any, gradients: Any, state: Any, initial: Mapping[str, float]
    ) -> None:
        self._leaves, self._structure = trees.flatten(with_tensors(parameters))
        self._weights = _weights(self._leaves)
        roles = {role: None for w in self._weights.values() for role in roles_of(w, initial)}
        if not isinstance(state, Mapping) or not {STEPS, *roles} <= state.keys():
            raise TreeError.at_source(
                f"the state is {trees.outline(state)}, but this optimiser keeps {[STEPS, *roles]}",
                hint="call update(parameters, gradients, state), with the state that init gave",
            )
        self._state, paths = state, trees.paths(self._structure)
        self.count = ng.cast(state[STEPS], INT64)
        self._slots = {role: self._like(state[role], f"state[{role!r}]") for role in roles}
        self.gradients: dict[Step, ng.Op] = {}
        for position, g in enumerate(self._like(gradients, "gradients")):
            if (w := self._weights.get(position)) is None or g is None:
                continue
            own = {}
            for role in roles_of(w, initial):
                slots = self._slots[role]
                held = checked_gradient(slots[position], w, f"state[{role!r}]{paths[position]}")
                own[role] = slots[position] = ng.value_of(held)
            self.gradients[Step(w, own)] = checked_gradient(g, w, f"gradients{paths[position]}")

    def _like(self, tree: Any, label: str) -> list[Any]:
        found = trees.flatten_like(self._structure, tree, label, "parameters")
        return [with_tensors(leaf) if is_array(leaf) else leaf for leaf in found]

    def finished(self, updates: Mapping[ng.Op, ng.Op]) -> tuple[Any, dict[str, Any]]:
        def moved(old: Any) -> Any:
            if not (isinstance(old, ng.Op) and old in updates):
                return old
            return ng.axes_with_order(ng.cast(updates[old], old.dtype), old.axes)

        leaves = [moved(self._weights.get(at, leaf)) for at, leaf in enumerate(self._leaves)]
        slots = {r: self._structure.unflatten(map(moved, old)) for r, old in self._slots.items()}
        return self._structure.unflatten(leaves), {**self._state, STEPS: self.count + 1, **slots}
