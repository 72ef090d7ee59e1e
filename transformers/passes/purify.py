"""From the user's graph to a private, pure copy of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Identity, Print, Seen
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.ops.random import RandomBits, next_key
from ngraph_ir.op_graph.ops.state import Assign, Sequential
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.transformers.passes.graph import Graph, Initial, Input
from ngraph_ir.transformers.passes.ordering import Version, WriteOrder

# What a value is looked up by. A tensor itself stands for its value from before the call.
Source: TypeAlias = Op | Version


@dataclass(frozen=True)
class Purified:
    """`graph.results` are the values that were asked for, and then one for each of `prefixes`."""

    graph: Graph
    tensors: tuple[Op, ...]
    parameter_axes: tuple[Axes, ...]
    prefixes: tuple[str | None, ...]


def purify(
    results: Sequence[Op], parameters: Sequence[Op], random_key: Callable[[], Op]
) -> Purified:
    """Copy the graph as it is now, axes included. `tensors` are the user's ops for its state."""
    return _Purifier(results, parameters, random_key).purified


class _Purifier:
    def __init__(
        self, results: Sequence[Op], parameters: Sequence[Op], random_key: Callable[[], Op]
    ) -> None:
        live = Op.ordered_ops(results)
        self._order = WriteOrder(results, set(live))
        self._random_key = random_key
        self._axes = AxisMap(lambda axis: Axis(axis.length, axis.name))
        self._values: dict[Source, Op | None] = {}
        self._state: dict[Op, Op] = {}
        self._prints: list[tuple[str | None, Op]] = []
        self._draws = 0

        placeholders = [op for op in parameters if op.is_placeholder]
        arguments = [self._input(op, position) for position, op in enumerate(placeholders)]
        self._values.update(zip(placeholders, arguments, strict=True))
        self._build([op for op in parameters if op._is_state])
        self._build([op for op in results if op._storage_kind is None])
        final = {tensor: self._final(tensor) for tensor in self._order.writes}
        returned = [final.get(op, op) for op in results if op._primitive.has_value]
        written = {t: source for t, source in final.items() if t._is_state and source is not t}
        self._build([*returned, *written, *written.values()])

        updates = {tensor: self._value(source) for tensor, source in written.items()}
        if self._draws:
            updates[random_key()] = next_key(self._state[random_key()])
        graph = Graph(
            tuple(arguments),
            tuple(self._state.values()),
            (*map(self._value, returned), *(value for _, value in self._prints)),
            {position: updates[t] for position, t in enumerate(self._state) if t in updates},
        )
        self.purified = Purified(
            graph,
            tuple(self._state),
            tuple(self._value(op).axes for op in parameters),
            tuple(prefix for prefix, _ in self._prints),
        )

    def _final(self, tensor: Op) -> Source:
        performed = [write for write in self._order.writes[tensor] if write in self._values]
        return self._order.after(performed) or tensor

    def _build(self, roots: Sequence[Source]) -> None:
        needs: dict[Source, Sequence[Source]] = {}

        def sources(source: Source) -> Sequence[Source]:
            return () if source in self._values else needs.setdefault(source, self._needs(source))

        for source in post_order(roots, sources):
            if source in self._values:
                continue
            op = source.write if isinstance(source, Version) else source
            with op._origin():
                if any(need not in self._values for need in needs[source]):
                    raise GraphError.at_source(
                        "the sequentials contradict each other: this op is ordered after itself"
                    )
                self._values[source] = self._pure(source, needs[source])

    def _needs(self, source: Source) -> Sequence[Source]:
        if isinstance(source, Version):
            write = source.write
            assert isinstance(write._primitive, Assign)
            return [write, source.previous or write.args[0]] if write._primitive.path else [write]
        primitive = source._primitive
        reader = source._follows if isinstance(primitive, Seen) else source
        assert reader is not None
        args = source.args[1:] if isinstance(primitive, Assign) else source.args
        return [self._order.seen_by(reader, arg) or arg for arg in args]

    def _pure(self, source: Source, needs: Sequence[Source]) -> Op | None:
        if isinstance(source, Version):
            assign, tensor = source.write._primitive, source.write.args[0]
            assert isinstance(assign, Assign)
            axes = Axes(map(self._axes, tensor.axes))
            return assign.written(axes, *map(self._value, needs))
        primitive = source._primitive
        if isinstance(primitive, Storage):
            return self._tensor(source, primitive)
        if isinstance(primitive, Print):
            self._prints.append((primitive.prefix, self._value(needs[0])))
        if isinstance(primitive, Identity | Sequential | Assign):
            value = self._values[needs[-1]]
            if value is not None and value._asked_name is None:
                value._asked_name = source._asked_name
            return value
        if not primitive.has_value:
            return None
        if isinstance(primitive, RandomBits):
            self._build([self._random_key()])
            self._draws += 1
            key = self._value(self._random_key())
            return primitive.with_axes(self._axes).drawn(key, self._draws)
        copy = rebuilt(source, [self._value(need) for need in needs], self._axes)
        stable = primitive.stable_form(copy)
        return copy if stable is None else stable

    def _tensor(self, tensor: Op, storage: Storage) -> Op:
        if tensor._is_state:
            return self._state.setdefault(tensor, self._input(tensor, len(self._state)))
        if tensor.is_placeholder and storage.initial is None:
            raise GraphError(
                f"the computation needs the placeholder {tensor._describe()}, which is not among "
                "its parameters\n  hint: list it as a parameter, or give it an initial_value"
            )
        return Op(Initial(storage, Axes(map(self._axes, tensor.axes))))

    def _input(self, tensor: Op, position: int) -> Op:
        axes = Axes(map(self._axes, tensor.axes))
        with tensor._origin():
            copy = Op(Input(position, tensor._is_state, axes, tensor.dtype))
        copy._asked_name = tensor._asked_name
        return copy

    def _value(self, source: Source) -> Op:
        value = self._values[source]
        assert value is not None
        return value
