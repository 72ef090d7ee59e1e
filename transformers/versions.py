"""The programs of one computation. One is enough, unless its structure depends on a length."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ngraph_ir.transformers.passes.binding import Bound
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.state import Held

Shapes = Sequence[tuple[int, ...]]

# How many programs a computation keeps, if it needs several.
MAX_PROGRAMS = 32
# How many shapes it keeps bound, so that calls which take turns cost no more than repeated ones.
_MAX_BINDINGS = 16


@dataclass
class CompileLog:
    """How often a computation has been compiled, and the latest reasons."""

    count: int = 0
    reasons: tuple[str, ...] = ()

    def add(self, reason: str, count: int = 1) -> None:
        self.count += count
        self.reasons = (*self.reasons, *filter(None, [reason]))[-MAX_PROGRAMS:]


class Version:
    """A program with its state arrays, and the shapes that it serves.

    It is made once compiling is over, so that all the guards are in.
    """

    def __init__(
        self, bound: Bound, program: Program, state: Sequence[Held], first: Shapes
    ) -> None:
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
        if wanted != list(shapes) and any(
            a and a != b for a, b in zip(shapes, wanted, strict=True)
        ):
            return None
        return self.program.at(lengths), wanted

    def objection(self, shapes: Shapes) -> str:
        """Why it does not serve valid shapes."""
        if list(map(len, shapes)) != self._fed_ranks:
            return "a scalar takes the place of an array, or an array that of a scalar"
        return self._assumptions.objection(self._lengths(shapes))


class Binding(NamedTuple):
    """What runs for arguments of `shapes`, once the scalars among them are `broadcast`."""

    shapes: Shapes
    version: Version
    program: Program
    broadcast: list[tuple[int, tuple[int, ...]]]

    def current(self) -> Program:
        """The program, with the figures of these shapes: all the shapes of a version share them."""
        self.version.call(self.shapes)
        return self.program


class Versions:
    """The programs of one graph, with the one that was used last in front."""

    def __init__(self) -> None:
        self.bound: dict[tuple[tuple[int, ...], ...], Binding] = {}
        self.latest: Binding | None = None
        self._versions: list[Version] = []

    def bind(self, shapes: tuple[tuple[int, ...], ...]) -> Binding | None:
        """For shapes that are not yet `bound`. None if no version serves them."""
        for version in self._versions:
            if found := version.call(shapes):
                break
        else:
            return None
        self._versions.remove(version)
        self._versions = [version, *self._versions[: MAX_PROGRAMS - 1]]
        program, wanted = found
        broadcast = [(at, shape) for at, shape in enumerate(wanted) if shape and not shapes[at]]
        if len(self.bound) >= _MAX_BINDINGS:
            del self.bound[next(iter(self.bound))]
        self.latest = self.bound[shapes] = Binding(shapes, version, program, broadcast)
        return self.latest

    def add(self, version: Version, shapes: tuple[tuple[int, ...], ...]) -> Binding:
        self.bound.clear()  # They would keep a program that is about to be dropped.
        self._versions.insert(0, version)
        binding = self.bind(shapes)
        assert binding is not None
        return binding

    def objection(self, shapes: Shapes, transformer: object, are_free: bool) -> str:
        """Why they need another version, if there is one."""
        if not self._versions:
            return ""
        if are_free:
            return self._versions[0].objection(shapes)
        name = getattr(transformer, "transformer_name", type(transformer).__name__)
        return f"the {name} transformer compiles this for exact lengths"
