"""The programs of one computation. One is enough, unless its structure depends on a length."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ngraph_ir.transformers.passes.binding import Bound
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.state import Held

Shapes = Sequence[tuple[int, ...]]


class Version:
    """A program with its state arrays, and the shapes that it serves.

    It is made once compiling is over, so that all the guards are in.
    """

    def __init__(self, bound: Bound, program: Program, state: list[Held], first: Shapes) -> None:
        self.graph, self.program, self.state = bound.graph, program, state
        self._assumptions, self._deciders = bound.assumptions, bound.deciders
        self._ranks, self._fed_ranks = [len(each) for each in bound.shapes], list(map(len, first))
        guards, ends = bound.assumptions.guards(), itertools.accumulate(self._ranks, initial=0)
        self._formula = bound.assumptions.formula(itertools.chain(*bound.shapes, guards))
        self._shapes = [slice(*pair) for pair in itertools.pairwise(ends)]
        self._guards = slice(sum(self._ranks), None)

    def _lengths(self, shapes: Shapes) -> list[int]:
        return [shapes[parameter][dimension] for parameter, dimension in self._deciders]

    def call(self, shapes: Shapes) -> tuple[Program, Shapes] | None:
        """The program for these shapes, and the shapes that scalars are broadcast to."""
        if list(map(len, shapes)) != self._fed_ranks:
            return None
        lengths = self._lengths(shapes)
        values = tuple(self._formula(lengths))
        if min(values[self._guards], default=0) < 0:
            return None
        wanted = list(map(values.__getitem__, self._shapes))
        if wanted != shapes and any(a and a != b for a, b in zip(shapes, wanted, strict=True)):
            return None
        return self.program.at(lengths), wanted

    def objection(self, shapes: Shapes) -> str:
        """Why it does not serve valid shapes."""
        if list(map(len, shapes)) != self._fed_ranks:
            return "a scalar takes the place of an array, or an array that of a scalar"
        return self._assumptions.objection(self._lengths(shapes))
