"""Places intermediate buffers in one arena, reusing the memory of those that are dead."""

from __future__ import annotations

import bisect

from ngraph_ir.transformers.memory import ALIGNMENT


class ArenaPlanner:
    """Best-fit allocation of offsets. Free neighbours are joined."""

    def __init__(self) -> None:
        self.size = 0
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def allocate(self, nbytes: int) -> int:
        nbytes = _padded(nbytes)
        best = bisect.bisect_left(self._by_size, (nbytes, 0))
        if best < len(self._by_size):
            start = self._by_size[best][1]
        else:
            start = self._starts.get(self.size, self.size)
        end = self._take(start) if start in self._ends else start
        self._give(start + nbytes, end)
        self.size = max(self.size, start + nbytes)
        return start

    def has_room(self, nbytes: int) -> bool:
        """Whether so much can be allocated without growing."""
        return bool(self._by_size) and self._by_size[-1][0] >= _padded(nbytes)

    def free(self, start: int, nbytes: int) -> None:
        end = start + _padded(nbytes)
        if start in self._starts:
            start = self._starts[start]
            self._take(start)
        self._give(start, self._take(end) if end in self._ends else end)

    def _take(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end

    def _give(self, start: int, end: int) -> None:
        if start < end:
            self._ends[start], self._starts[end] = end, start
            bisect.insort(self._by_size, (end - start, start))


def _padded(nbytes: int) -> int:
    return -(-max(nbytes, 1) // ALIGNMENT) * ALIGNMENT
