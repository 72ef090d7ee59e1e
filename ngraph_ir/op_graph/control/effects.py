"""Turns reads and writes into data flow, for a whole computation or for one body."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Output
from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Print, PrintEach, Seen
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.logic import select
from ngraph_ir.op_graph.ops.state import Assign, AssignWhere
from ngraph_ir.op_graph.ordering import Order, Version, WriteOrder
from ngraph_ir.op_graph.program_order import ProgramOrder
from ngraph_ir.op_graph.rebuild import Recounter
from ngraph_ir.op_graph.walk import post_order

# What a value is looked up by. A tensor itself stands for its value from before any write.
Source: TypeAlias = Op | Version


class Printed(NamedTuple):
    """`values` is printed wherever `mask`, which has its leading axes, is set."""

    prefix: str | None
    mask: Op
    values: Op


class EffectResolver(ABC):
    """Copies the graph under `roots`, giving each read the version of the tensor that it sees."""

    def __init__(self, roots: Sequence[Op], first_serial: int | None = None) -> None:
        """With `first_serial`, the ops from there on are in Python's order."""
        self._order: Order
        if first_serial is None:
            self._order = WriteOrder(roots, self._is_given)
            self._effects: list[Op] = []
        else:
            self._order = ProgramOrder(roots, first_serial, self._is_given)
            self._effects = self._order.effects
        self._values: dict[Source, Op | None] = {}
        self._recounted = Recounter(self._values)
        self.prints: list[Printed] = []

    def _is_given(self, op: Op) -> bool:
        """Whether `op` is computed elsewhere, so that what lies under it does not matter."""
        return False

    @abstractmethod
    def _copy(self, op: Op, needs: Sequence[Source]) -> Op | None:
        """The value of `op`, from those of `needs`."""

    @abstractmethod
    def _axes_of(self, tensor: Op) -> Axes:
        """The axes that a tensor has in the copy."""

    def _resolve(self, roots: Sequence[Op]) -> tuple[list[Op], dict[Op, Version]]:
        """The values of the roots that have one, and each written tensor's last version."""
        self._build([op for op in self._effects if not isinstance(op._primitive, Assign)])
        self._build([op for op in (*roots, *self._effects) if op._storage_kind is None])
        final: dict[Op, Version] = {}
        for tensor, writes in self._order.writes.items():
            if version := self._order.after(write for write in writes if write in self._values):
                final[tensor] = version
        returned = [final.get(op, op) for op in roots if op._primitive.has_value]
        self._build(returned)
        return [self._value(source) for source in returned], final

    def _build(self, roots: Sequence[Source]) -> None:
        needs: dict[Source, Sequence[Source]] = {}

        def sources(source: Source) -> Sequence[Source]:
            if source in self._values:
                return ()
            found = needs.setdefault(source, self._needs(source))
            if isinstance(source, Version) or not source._counts or self._is_given(source):
                return found
            return [*found, *(count for count in source._counts if not self._is_given(count))]

        for source in post_order(roots, sources):
            if source in self._values:
                continue
            op = source.write if isinstance(source, Version) else source
            with op._origin():
                if any(need not in self._values for need in needs[source]):
                    raise GraphError.at_source(
                        "the sequentials contradict each other: this op is ordered after itself"
                    )
                if isinstance(source, Version):
                    self._values[source] = self._written(source, needs[source])
                else:
                    self._note_print(op, needs[source])
                    self._values[source] = self._copy(op, needs[source])

    def _needs(self, source: Source) -> Sequence[Source]:
        if isinstance(source, Version):
            write = source.write
            assert isinstance(write._primitive, Assign)
            old = source.previous or write.args[0]
            return [write, old] if write._primitive.is_partial else [write]
        if self._is_given(source):
            return ()
        primitive = source._primitive
        reader = source._follows if isinstance(primitive, Seen) else source
        assert reader is not None
        args = source.args[1:] if isinstance(primitive, Assign) else source.args
        return [self._order.seen_by(reader, arg) or arg for arg in args]

    def _written(self, version: Version, needs: Sequence[Source]) -> Op:
        assign, tensor = version.write._primitive, version.write.args[0]
        assert isinstance(assign, Assign)
        values = [self._value(need) for need in needs]
        if not isinstance(assign, AssignWhere):
            return assign.written(self._axes_of(tensor), *values)
        _, mask, output = version.write.args
        # The region has passed on the other elements as it read them, which usually still holds.
        is_direct = isinstance(output._primitive, Output)
        if is_direct and version.previous is self._order.seen_by(output.args[0], tensor):
            return values[0]
        return select(self._value(mask), *values)

    def _note_print(self, op: Op, needs: Sequence[Source]) -> None:
        primitive = op._primitive
        if needs and isinstance(primitive, Print | PrintEach):
            mask = self._value(needs[0]) if isinstance(primitive, PrintEach) else filled(1, BOOL)
            self.prints.append(Printed(primitive.prefix, mask, self._value(needs[-1])))

    def _value(self, source: Source) -> Op:
        value = self._values[source]
        assert value is not None
        return value


def from_gradients(roots: Sequence[Op]) -> set[Op]:
    """The ops that are computed from a derivative. A write among them is a training step."""
    found: set[Op] = set()
    for op in Op.ordered_ops(roots):
        is_seed = op._follows is not None and not isinstance(op._primitive, Seen)
        if is_seed or not found.isdisjoint(op.args):
            found.add(op)
    return found
