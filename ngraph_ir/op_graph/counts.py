"""Counts: the ops whose values are the lengths of axes. An op depends on those that it mentions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ngraph_ir.op_graph.op import Op

# No computed count may exceed this, and no tensor with such a length that many bytes.
MAX_COUNT = 2**31 - 1
MAX_COUNTED_BYTES = 2**36


class Under:
    """Gives the inputs of an op, less the counts that are computed from none of `sources`.

    A body may mention the counted axes of the graph around it. This keeps a walk within it.
    """

    def __init__(self, sources: Collection[Op] | Mapping[Op, Any]) -> None:
        self._sources = sources
        self._found: dict[Op, bool] = {}
        self._oldest: int | None = None

    def __call__(self, op: Op) -> Sequence[Op]:
        return (*op.args, *filter(self.holds, op._counts)) if op._counts else op.args

    def holds(self, root: Op) -> bool:
        """Whether `root` is one of the sources, or is computed from one."""
        if self._oldest is None:
            self._oldest = min((op._serial for op in self._sources), default=root._serial + 1)
        found, pending = self._found, [root]
        while pending:
            op = pending[-1]
            if op in self._sources or op._serial < self._oldest:
                found[op] = op in self._sources
            elif op not in found:
                if missing := [each for each in op._inputs if each not in found]:
                    pending += missing
                    continue
                found[op] = any(found[each] for each in op._inputs)
            pending.pop()
        return found[root]

    def sizes(self, op: Op) -> bool:
        """Whether such a count decides a length of `op`."""
        return any(self.holds(count) for axis in op.axes for count in axis._counts)
