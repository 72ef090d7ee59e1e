"""A key that is equal for graphs which compute the same function, whatever their lengths."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from ngraph_ir.functional.value_types import FixedAxis
from ngraph_ir.op_graph.axes import Axis, CountedAxis, DerivedAxis
from ngraph_ir.op_graph.control.body import Body, Region
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.rebuild import AxisMap, axis_parts
from ngraph_ir.op_graph.symbolic import Length, Symbolic
from ngraph_ir.op_graph.walk import post_order


class GraphKey(AxisMap):
    """The axes of tensors are free, and so is any other with the name and length of a parameter's.

    As a map, it gives each axis a namesake whose length is its number in the key. `carried` are the
    free axes that no parameter has. `resolved` spells equal lengths alike.
    """

    def __init__(
        self,
        parameters: Sequence[Op],
        results: Sequence[Op],
        resolved: Callable[[Length], Length],
    ) -> None:
        super().__init__(lambda axis: axis)
        self._resolved = resolved
        plain = [axis for op in parameters for axis in op.axes if not isinstance(axis, DerivedAxis)]
        self._fed = set(map(self._identity, plain))
        self._free: dict[Hashable, Axis] = {}
        self._numbered: dict[Hashable, Axis] = {}
        self._definitions: list[Hashable] = []
        # For each op, how deep in bodies it lies and its number there.
        self._places: dict[Op, tuple[int, int]] = {}
        self.key = self._structure(parameters, results), tuple(self._definitions)
        self.carried = [axis for each, axis in self._free.items() if each not in self._fed]

    def unset_axes(self) -> AxisMap:
        """To the axes of a graph that serves all those with this key."""
        unset = {each: Axis(name=axis.name) for each, axis in self._free.items()}
        return AxisMap(
            lambda axis: unset.get(self._identity(axis), axis) if self._is_free(axis) else axis
        )

    def _identity(self, axis: Axis) -> Hashable:
        length = axis._set_length()
        return axis._name, self._resolved(length) if isinstance(length, Symbolic) else length

    def _is_free(self, axis: Axis) -> bool:
        return axis._is_set and (isinstance(axis, FixedAxis) or self._identity(axis) in self._fed)

    def _replacement(self, axis: Axis) -> Axis:
        identity: Hashable
        definition: Hashable
        if isinstance(axis, DerivedAxis):
            parts = [self._pairs[id(part)][1]._given for part in axis_parts(axis)]
            identity = definition = axis.is_flattened, cast(Hashable, axis._rule), *parts
        elif isinstance(axis, CountedAxis):
            identity, definition = (
                (axis._name, id(axis.count)),
                (axis._name, self._places[axis.count]),
            )
        else:
            identity = definition = self._identity(axis)
            if self._is_free(axis):
                self._free.setdefault(identity, axis)
                identity, definition = (identity,), (axis._name, identity in self._fed, "free")
        if identity not in self._numbered:
            self._numbered[identity] = Axis(len(self._definitions), axis.name)
            self._definitions.append(definition)
        return self._numbered[identity]

    def _structure(
        self, parameters: Sequence[Op], results: Sequence[Op], depth: int = 0
    ) -> Hashable:
        numbers = {op: number for number, op in enumerate(parameters)}
        self._places |= {op: (depth, number) for op, number in numbers.items()}
        parts: list[Hashable] = [
            (op.dtype, *[self(axis)._given for axis in op.axes]) for op in parameters
        ]
        ops = post_order(results, Under(set(parameters))) if depth else Op.ordered_ops(results)
        for op in ops:
            if op not in numbers:
                numbers[op] = len(numbers)
                self._places[op] = depth, numbers[op]
                parts.append((self._primitive_key(op, depth), *[numbers[arg] for arg in op.args]))
        return len(parameters), tuple(parts), *[numbers[op] for op in results]

    def _primitive_key(self, op: Op, depth: int) -> Hashable:
        primitive = op._primitive
        if isinstance(primitive, Constant):
            return primitive.with_axes(self).key(), primitive.value.shape
        if not isinstance(primitive, Region):
            return primitive.with_axes(self).key()
        key = primitive.with_own_axes(self).key()
        assert isinstance(key, tuple)
        return tuple(
            self._structure(part.parameters, part.results, depth + 1)
            if isinstance(part, Body)
            else part
            for part in key
        )
