"""The programs of one computation. One is enough, unless its structure depends on a length."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import make_lock
from ngraph_ir.runtime.guards import Domain, Shapes
from ngraph_ir.transformers.passes.binding import Bound, Fed
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.state import Held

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

    `bound` gives the graph that it was compiled from. `digest` finds it in the disk cache.
    """

    digest: str | None = None

    def __init__(
        self, domain: Domain, program: Program, state: Sequence[Held], bound: Callable[[], Bound]
    ) -> None:
        self.domain, self.program, self.state, self.bound = domain, program, state, bound

    @classmethod
    def of(cls, bound: Bound, program: Program, state: Sequence[Held], first: Shapes) -> Version:
        """Once compiling is over, so that all the guards are in."""
        ends = itertools.accumulate(map(len, bound.shapes), initial=0)
        domain = Domain(
            list(map(len, first)),
            bound.deciders,
            bound.assumptions.as_data(),
            bound.assumptions.formula(itertools.chain(*bound.shapes)),
            [slice(*pair) for pair in itertools.pairwise(ends)],
        )
        return cls(domain, program, state, lambda: bound)

    def call(self, shapes: Shapes) -> tuple[Program, Shapes] | None:
        """The program for these shapes, and the shapes that scalars are broadcast to."""
        found = self.domain.find(shapes)
        return found and (self.program.at(found[0]), found[1])


class Order(NamedTuple):
    """What a back end is asked to compile: a pure graph, which `bind` gives the lengths of `feeds`.

    It may be kept with the program, and so refers to nothing that holds that.
    """

    graph: Graph
    feeds: Sequence[Fed]
    state: Sequence[Any]
    bind: Callable[[], Bound]
    # Whether it will not be wanted again.
    is_fleeting: bool

    @collector_paused()
    def compile(self, back_end: Callable[[Graph, Sequence[Any]], Program]) -> Version:
        bound = self.bind()
        program = back_end(verified(bound.graph, "binding"), self.state)
        return Version.of(bound, program, self.state, [feed.shape for feed in self.feeds])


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
        # It is never held while anything is compiled.
        self._lock = make_lock()

    def bind(self, shapes: tuple[tuple[int, ...], ...]) -> Binding | None:
        """For shapes that are not yet `bound`. None if no version serves them."""
        for version in self._versions:
            if found := version.call(shapes):
                break
        else:
            return None
        return self._remember(version, shapes, *found)

    def add(self, version: Version, shapes: tuple[tuple[int, ...], ...]) -> Binding:
        found = version.call(shapes)
        assert found is not None
        with self._lock:
            self.bound = {}  # They would keep a program that is about to be dropped.
        return self._remember(version, shapes, *found)

    def _remember(
        self,
        version: Version,
        shapes: tuple[tuple[int, ...], ...],
        program: Program,
        wanted: Shapes,
    ) -> Binding:
        broadcast = [(at, shape) for at, shape in enumerate(wanted) if shape and not shapes[at]]
        binding = Binding(shapes, version, program, broadcast)
        with self._lock:
            others = [each for each in self._versions if each is not version]
            self._versions = [version, *others[: MAX_PROGRAMS - 1]]
            if len(self.bound) >= _MAX_BINDINGS:
                del self.bound[next(iter(self.bound))]
            self.latest = self.bound[shapes] = binding
        return binding

    def objection(self, shapes: Shapes, transformer: object, are_free: bool) -> str:
        """Why they need another version, if there is one."""
        if not self._versions:
            return ""
        if are_free:
            return self._versions[0].domain.objection(shapes)
        name = getattr(transformer, "transformer_name", type(transformer).__name__)
        return f"the {name} transformer compiles this for exact lengths"
