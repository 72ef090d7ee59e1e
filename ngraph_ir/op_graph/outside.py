"""Ops on state that were made outside a traced function, such as tied weights or a schedule's rate.

They stand for a formula and not for a value, so a use after a write computes them again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.state import Assign, DoAll
from ngraph_ir.op_graph.program_order import is_effect
from ngraph_ir.op_graph.rebuild import Recounter, rebuilt
from ngraph_ir.op_graph.walk import post_order


class OutsideOps:
    """Those that are older than `first_serial`."""

    def __init__(self, first_serial: int) -> None:
        self._first_serial = first_serial
        # Each op that has been used, dependencies first, and what now stands for it.
        self._current: dict[Op, Op] = {}
        self._outdated: set[Op] = set()
        self._written: set[Op] = set()
        self._originals: dict[Op, Op] = {}

    def is_outside(self, op: Op) -> bool:
        return op._serial < self._first_serial and bool(op._inputs)

    def note_writes(self, statement: Op) -> None:
        for op in statement.args if isinstance(statement._primitive, DoAll) else [statement]:
            if isinstance(op._primitive, Assign) and op.args[0] in self._current:
                self._written.add(op.args[0])

    def current(self, ops: Sequence[Op]) -> list[Op]:
        """`ops`, with a copy for each outside one whose state was written since its last use."""
        outside = list(filter(self.is_outside, ops))
        if outside and self._written:
            self._outdated |= _readers(self._current, self._written)
            self._written = set()
        for op in post_order(outside, lambda op: () if self._holds(op) else op._predecessors()):
            if not self._holds(op):
                self._outdated.discard(op)
                self._current[op] = self._renewed(op)
                self.note_writes(op)
        return [self._current.get(op, op) for op in ops]

    def as_used_by(self, user: Op, op: Op) -> Op:
        """`op`, or the latest copy of it that `user` is computed from."""
        if self._current.get(op, op) is op:
            return op
        copies = [each for each in Op.ordered_ops(user) if self._originals.get(each) is op]
        return max(copies, key=lambda copy: copy._serial, default=op)

    def changed_by(self, body: Sequence[Op]) -> set[Op]:
        """The outside ops, and copies of them, that must follow the writes among `body`."""
        written = {op.args[0] for op in body if isinstance(op._primitive, Assign)}
        used = [op for op in body if self.is_outside(op) or op in self._originals]
        return _readers(post_order(used, Op._predecessors), written) if written else set()

    def _holds(self, op: Op) -> bool:
        return op in self._current and op not in self._outdated

    def _renewed(self, op: Op) -> Op:
        args = [self._current[arg] for arg in op.args]
        recounted = Recounter(self._current)(op)
        is_same = recounted is op and args == list(op.args)
        if op not in self._current and (is_same or is_effect(op)):
            return op
        follows = None if op._follows is None else self._current[op._follows]
        copy = rebuilt(recounted, args, follows=follows)
        self._originals[copy] = op
        return copy


def _readers(ops: Iterable[Op], tensors: set[Op]) -> set[Op]:
    """Those of `ops`, which are in order, that read `tensors` and have no effects to repeat."""
    readers: set[Op] = set()
    once: set[Op] = set()
    for op in ops:
        earlier = op._predecessors()
        if is_effect(op) or not once.isdisjoint(earlier):
            once.add(op)
        elif not (tensors.isdisjoint(earlier) and readers.isdisjoint(earlier)):
            readers.add(op)
    return readers
