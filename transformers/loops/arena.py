"""Places intermediate buffers in one arena, reusing the memory of those that are dead."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    greatest,
    unit_of,
)
from ngraph_ir.runtime.memory import ALIGNMENT

# A multiple of a free length is padded only if that wastes little.
_PADDED_MULTIPLE = 16 * ALIGNMENT


class Lifetime(NamedTuple):
    """A buffer's size, and the first and the last step that use it."""

    nbytes: Length
    first: int
    last: int


def lay_out(buffers: Sequence[Lifetime]) -> tuple[list[Length], Length]:
    """The offset of each buffer, which are in the order of their first steps, and the whole size.

    Buffers whose sizes are multiples of one length are packed as numbers are, in a region that is
    scaled by that length. Regions that are never in use together share a slot, which is as large
    as the largest of them.
    """
    sizes = [_in_units(buffer.nbytes) for buffer in buffers]
    regions: dict[Length, ArenaPlanner] = defaultdict(ArenaPlanner)
    spans: dict[Length, tuple[int, int]] = {}
    starts: list[int] = []
    alive: list[tuple[int, int]] = []
    for (_, first, last), (count, unit) in zip(buffers, sizes, strict=True):
        while alive and alive[0][0] < first:
            dead = heapq.heappop(alive)[1]
            regions[sizes[dead][1]].free(starts[dead], sizes[dead][0])
        heapq.heappush(alive, (last, len(starts)))
        starts.append(regions[unit].allocate(count))
        begin, end = spans.get(unit, (first, last))
        spans[unit] = begin, max(end, last)

    bases: dict[Length, Length] = {}
    total: Length = 0
    for units in _slots(spans):
        bases |= dict.fromkeys(units, total)
        total += reduce(greatest, [regions[unit].size * unit for unit in units])
    return [
        bases[unit] + start * unit for start, (_, unit) in zip(starts, sizes, strict=True)
    ], total


def _in_units(nbytes: Length) -> tuple[int, Length]:
    count, unit = unit_of(nbytes)
    if unit == 1 or count % ALIGNMENT == 0 or count >= _PADDED_MULTIPLE:
        return count, unit
    return ALIGNMENT, ceil_div(nbytes, ALIGNMENT)


def _slots(spans: Mapping[Length, tuple[int, int]]) -> list[list[Length]]:
    slots: list[list[Length]] = []
    ends: list[tuple[int, int]] = []
    for unit, (first, last) in spans.items():
        if ends and ends[0][0] < first:
            slot = heapq.heappop(ends)[1]
        else:
            slot = len(slots)
            slots.append([])
        slots[slot].append(unit)
        heapq.heappush(ends, (last, slot))
    return slots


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
