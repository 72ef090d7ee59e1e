"""Loop nests. Each generator here emits a loop around whatever its consumer emits."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    hint,
    least,
    product,
)
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Position, Value

# An item is long enough that finding its place costs little.
ITEM_CYCLES = 1000
# A vector has up to four registers, so the rest of a free length takes up to this many more steps.
_REST_STEPS = 3


class Loop(NamedTuple):
    """The kernel's loop `number`, taken `lanes` points at a time if it is the vector loop.

    Where a free length leaves a rest, that is taken one masked register at a time, or else
    `singly`.
    """

    number: int
    extent: Length
    lanes: int = 1
    singly: bool = False

    @property
    def steps(self) -> Length:
        return ceil_div(self.extent, self.lanes)

    @property
    def is_free(self) -> bool:
        return isinstance(self.extent, Symbolic)

    def enter(self, scope: LLVMScope, index: Position, active: int) -> LLVMScope:
        return scope.at(self.number, index, Lanes.holding(active) if self.lanes > 1 else None)

    def over(self, scope: LLVMScope, origin: Position = 0) -> Iterator[LLVMScope]:
        """A scope for the whole vectors, and one for the rest."""
        if not isinstance(rest := self.extent % self.lanes, int):
            yield from self.between(scope, origin, origin + self.extent)
            return
        if self.extent != rest:
            with scope.fn.loop(0, self.extent - rest, self.lanes) as index:
                yield self.enter(scope, index + origin, self.lanes)
        if rest:
            yield self.enter(scope, origin + (self.extent - rest), rest)

    def over_chunk(self, scope: LLVMScope, start: Position, length: Length) -> Iterator[LLVMScope]:
        fn, rest = scope.fn, self.extent % self.lanes
        stop = fn.index(start + length)
        if not isinstance(rest, int):
            yield from self.between(scope, start, stop.at_most(self.extent))
            return
        with fn.loop(start, stop.at_most(self.extent - rest), self.lanes) as index:
            yield self.enter(scope, index, self.lanes)
        if rest:
            with fn.when(stop >= self.extent):
                yield self.enter(scope, self.extent - rest, rest)

    def between(self, scope: LLVMScope, start: Position, stop: Position) -> Iterator[LLVMScope]:
        """`start` is a whole number of registers in, and so is `stop` unless it is the end."""
        fn = scope.fn
        narrow = 1 if self.singly else min(self.lanes, fn.target.vector_bytes // 4)
        whole = fn.index(stop) - (fn.index(stop - start) & (self.lanes - 1))
        with fn.loop(start, whole, self.lanes) as index:
            yield self.enter(scope, index, self.lanes)
        with fn.loop(whole, stop, narrow) as index:
            is_whole = self.extent % narrow == 0
            active = narrow if is_whole else (fn.index(stop) - index).at_most(narrow)
            yield scope.at(self.number, index, Lanes(narrow, active))


def points(loops: Sequence[Loop]) -> Length:
    return product(loop.extent for loop in loops)


def typical_steps(loops: Sequence[Loop]) -> int:
    return math.prod(ceil_div(hint(loop.extent), loop.lanes) for loop in loops)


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
        within = points(loops[depth + 1 :])
        index = point / within if isinstance(point, Value) else point // within
        scope = scope.at(loop.number, index % loop.extent if depth else index)
    return scope


class Division(NamedTuple):
    """A nest cut into items: each is one point of the loops before `cut`, `chunk` points of that
    loop, and all of the loops after it. Only the last loop may be the vector loop."""

    loops: tuple[Loop, ...]
    cut: int = 0
    chunk: Length | None = None

    @classmethod
    def of(cls, loops: Sequence[Loop], steps: float, joins_free: bool = False) -> Division:
        """Items of about equal size, with at most `steps` steps of the innermost loop.

        The cut is at the innermost free loop at the latest. If it `joins_free` loops, a guard
        lets an item have all of one that is short.
        """
        within: Length = 1
        for cut, loop in reversed(list(enumerate(loops) if steps < math.inf else ())):
            total = within * loop.steps
            if isinstance(total, Symbolic):
                if not (joins_free and cut and total <= int(steps)):
                    return cls(tuple(loops), cut, int(steps) // within * loop.lanes)
            elif total > steps:
                chunks = ceil_div(loop.steps, max(1, int(steps / int(within))))
                return cls(tuple(loops), cut, ceil_div(loop.steps, chunks) * loop.lanes)
            within = total
        return cls(tuple(loops))

    def in_steps_of(self, lanes: int) -> Division:
        """The same items, with so many points of the last loop at a time."""
        return self._replace(loops=(*self.loops[:-1], self.loops[-1]._replace(lanes=lanes)))

    @property
    def items(self) -> Length:
        if self.chunk is None:
            return 1
        return points(self.loops[: self.cut]) * ceil_div(self.loops[self.cut].extent, self.chunk)

    @property
    def steps(self) -> Length:
        """The most that an item has."""
        counts = [
            loop.steps + _REST_STEPS * (loop.is_free and loop.lanes > 1) for loop in self.loops
        ]
        if self.chunk is None:
            return product(counts)
        loop = self.loops[self.cut]
        rest = counts[self.cut] - loop.steps
        return (least(ceil_div(self.chunk, loop.lanes), loop.steps) + rest) * product(
            counts[self.cut + 1 :]
        )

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
