"""From a function's ops, in Python's order, to a graph that needs no order.

Each read becomes the value that it sees, and each written tensor gets one last write.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.effects import EffectResolver, Source
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Reread, Seen
from ngraph_ir.op_graph.ops.state import Assign, DoAll, Sequential
from ngraph_ir.op_graph.ordering import Version
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.program_order import is_effect
from ngraph_ir.op_graph.rebuild import rebuilt, rebuilt_as
from ngraph_ir.op_graph.walk import post_order


class Flattened(NamedTuple):
    """`values` has an op for each result, and `finals` one for each tensor that is written."""

    values: list[Op]
    prints: list[Op]
    writes: list[Op]
    finals: dict[Op, Op]

    def roots(self) -> list[Op]:
        """The prints, the values, and an op for the writes if there are any."""
        return [*self.prints, *self.values, *([Op(DoAll(), *self.writes)] if self.writes else [])]


def in_program_order(
    results: Sequence[Op], made: Sequence[Op], first_serial: int, is_part: bool
) -> Flattened:
    """The effects of `made` happen too. If `is_part`, the ops before `first_serial` are kept."""
    return _Flattener(results, made, first_serial, range(first_serial * is_part)).flattened


def in_graph_order(results: Sequence[Op], kept: range) -> Flattened:
    """By the rules of graphs. Every read is copied, unless its serial is among those `kept`."""
    return _Flattener(results, (), None, kept).flattened


class _Flattener(EffectResolver):
    def __init__(
        self, results: Sequence[Op], made: Sequence[Op], first_serial: int | None, kept: range
    ) -> None:
        self._kept_serials = kept
        self._copies_reads = first_serial is None
        super().__init__([*made, *results], first_serial)
        effects = self._effects
        if first_serial is None:
            live = post_order(results, lambda op: () if self._is_given(op) else op._inputs)
            effects = [op for op in live if is_effect(op) and not self._is_given(op)]
        prints = [op for op in effects if not isinstance(op._primitive, Assign)]
        if not self._order.writes:
            self.flattened = Flattened(list(results), prints, [], {})
            return
        returned, final = self._resolve(results)
        self._build(list(final.values()))
        values = iter(returned)
        self.flattened = Flattened(
            [next(values) if op._primitive.has_value else self._kept(op) for op in results],
            list(map(self._value, prints)),
            list(map(self._last_write, final.values())),
            {tensor: self._value(version) for tensor, version in final.items()},
        )

    def _kept(self, op: Op) -> Op:
        return op if self._is_given(op) else rebuilt_as(op, DoAll(), [self._value(op)])

    def _last_write(self, version: Version) -> Op:
        write = version.write
        assert isinstance(write._primitive, Assign)
        if write._primitive.is_partial:
            return rebuilt_as(write, Assign(()), [write.args[0], self._value(version)])
        # It keeps its primitive, by which the files of an optimiser know its steps.
        return rebuilt(write, [write.args[0], self._value(write)])

    def _is_given(self, op: Op) -> bool:
        return op._serial in self._kept_serials

    def _axes_of(self, tensor: Op) -> Axes:
        return tensor.axes

    def _needs(self, source: Source) -> Sequence[Source]:
        needs = super()._needs(source)
        if isinstance(source, Version) or source._follows is None or self._is_given(source):
            return needs
        return [source._follows, *needs]

    def _copy(self, op: Op, needs: Sequence[Source]) -> Op | None:
        primitive = op._primitive
        if self._is_given(op):
            return op
        recounted = self._recounted(op)
        if not needs:
            return recounted
        copies = [self._value(need) for need in needs]
        if isinstance(primitive, Assign):
            # Groups keep the value in its place, so draws and kernels keep their order too.
            return copies[-1]
        if isinstance(primitive, Seen) and isinstance(needs[-1], Version):
            return rebuilt_as(op, IDENTITY, copies[-1:])
        if isinstance(primitive, Sequential) and not primitive.has_value:
            return rebuilt_as(op, DoAll(), copies)
        is_same = all(new is old for new, old in zip(copies, op._predecessors(), strict=False))
        if is_same and not (self._copies_reads and any(arg._storage_kind for arg in op.args)):
            return recounted
        if op._follows is None:
            return rebuilt(recounted, copies)
        return rebuilt(recounted, copies[1:], follows=copies[0])

    def _written(self, version: Version, needs: Sequence[Source]) -> Op:
        return Op(Reread(), version.write.args[0], super()._written(version, needs))
