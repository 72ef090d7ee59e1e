"""A record of the ops that a function builds, including those that it does not return."""

from __future__ import annotations

import bisect
import weakref
from contextvars import ContextVar

from ngraph_ir.op_graph.op import Op, serials
from ngraph_ir.op_graph.outside import OutsideOps

# Writes that a body has taken over. They happen there, and not where they were made.
enclosed_writes: weakref.WeakSet[Op] = weakref.WeakSet()


class Statements:
    """If they are `is_ordered`, all of them take effect, in Python's order."""

    def __init__(self, is_ordered: bool, rereads_outside: bool = False) -> None:
        self.is_ordered = is_ordered
        self.first_serial = next(serials)
        self.outside = OutsideOps(self.first_serial if rereads_outside else 0)
        self._made: list[tuple[int, Op]] = []

    def add(self, op: Op) -> None:
        self._made.append((next(serials), op))
        self.outside.note_writes(op)

    def made(self, since: int = 0) -> list[Op]:
        """Those that were added after the serial `since` was given out."""
        return [op for _, op in self._made[bisect.bisect_left(self._made, (since,)) :]]

    def take(self, since: int) -> list[Op]:
        """Removes and gives those that were added after the serial `since` was given out."""
        taken = []
        while self._made and self._made[-1][0] >= since:
            taken.append(self._made.pop()[1])
        return taken[::-1]


active_statements: ContextVar[Statements | None] = ContextVar("ngraph_ir.statements", default=None)
