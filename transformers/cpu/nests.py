"""Loop nests. Each generator here emits a loop around whatever its consumer emits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Position

# An item is long enough that finding its place costs little.
ITEM_CYCLES = 1000


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


class Loop(NamedTuple):
    """The kernel's loop `number`, taken `lanes` points at a time if it is the vector loop."""

    number: int
    extent: int
    lanes: int = 1

    @property
    def steps(self) -> int:
        return ceil_div(self.extent, self.lanes)

    def enter(self, scope: LLVMScope, index: Position, active: int) -> LLVMScope:
        return scope.at(self.number, index, Lanes.holding(active) if self.lanes > 1 else None)

    def over(self, scope: LLVMScope, origin: Position = 0) -> Iterator[LLVMScope]:
        """A scope for the whole vectors, and one for the rest."""
        rest = self.extent % self.lanes
        if self.extent > rest:
            with scope.fn.loop(0, self.extent - rest, self.lanes) as index:
                yield self.enter(scope, index + origin, self.lanes)
        if rest:
            yield self.enter(scope, origin + (self.extent - rest), rest)

    def over_chunk(self, scope: LLVMScope, start: Position, length: int) -> Iterator[LLVMScope]:
        fn, rest = scope.fn, self.extent % self.lanes
        stop = fn.index(start + length)
        with fn.loop(start, stop.at_most(self.extent - rest), self.lanes) as index:
            yield self.enter(scope, index, self.lanes)
        if rest:
            with fn.when(stop >= self.extent):
                yield self.enter(scope, self.extent - rest, rest)


def nested(
    scope: LLVMScope, loops: Sequence[Loop], hoisted: Sequence[int] = ()
) -> Iterator[LLVMScope]:
    """Each of `hoisted` is evaluated in the outermost loop that allows it, if not the last."""
    if not loops:
        yield scope
        return
    scope.hoist(hoisted)
    for inner in loops[0].over(scope):
        yield from nested(inner, loops[1:], hoisted)


def decoded(scope: LLVMScope, loops: Sequence[Loop], point: Position) -> LLVMScope:
    """Inside scalar loops, at their row-major `point`."""
    scope = scope.child()
    for depth, loop in enumerate(loops):
        within = math.prod(inner.extent for inner in loops[depth + 1 :])
        index = point // within if isinstance(point, int) else point / within
        scope = scope.at(loop.number, index % loop.extent if depth else index)
    return scope


class Division(NamedTuple):
    """A nest cut into items: each is one point of the loops before `cut`, `chunk` points of that
    loop, and all of the loops after it. Only the last loop may be the vector loop."""

    loops: tuple[Loop, ...]
    cut: int = 0
    chunk: int | None = None

    @classmethod
    def of(cls, loops: Sequence[Loop], steps: float) -> Division:
        """Items of about equal size, with at most `steps` steps of the innermost loop."""
        within = 1
        for cut, loop in reversed(list(enumerate(loops))):
            if within * loop.steps > steps:
                chunks = ceil_div(loop.steps, max(1, int(steps / within)))
                return cls(tuple(loops), cut, ceil_div(loop.steps, chunks) * loop.lanes)
            within *= loop.steps
        return cls(tuple(loops))

    @property
    def items(self) -> int:
        if self.chunk is None:
            return 1
        before = math.prod(loop.extent for loop in self.loops[: self.cut])
        return before * ceil_div(self.loops[self.cut].extent, self.chunk)

    @property
    def steps(self) -> int:
        """The most that an item has."""
        if self.chunk is None:
            return math.prod(loop.steps for loop in self.loops)
        after = math.prod(loop.steps for loop in self.loops[self.cut + 1 :])
        return ceil_div(self.chunk, self.loops[self.cut].lanes) * after

    def over(
        self, scope: LLVMScope, item: Position, hoisted: Sequence[int] = ()
    ) -> Iterator[LLVMScope]:
        if self.chunk is None:
            yield from nested(scope.child(), self.loops, hoisted)
            return
        loop, after = self.loops[self.cut], self.loops[self.cut + 1 :]
        if self.chunk == 1 and loop.lanes == 1:
            yield from nested(decoded(scope, self.loops[: self.cut + 1], item), after, hoisted)
            return
        item, chunks = scope.fn.index(item), ceil_div(loop.extent, self.chunk)
        scope = decoded(scope, self.loops[: self.cut], item / chunks)
        scope.hoist(hoisted)
        start = (item % chunks if self.cut else item) * self.chunk
        for inner in loop.over_chunk(scope, start, self.chunk):
            yield from nested(inner, after, hoisted)
