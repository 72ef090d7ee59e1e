"""A whole call as plain data: stored programs in turn, with the branches between them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ngraph_ir.caching import files, programs
from ngraph_ir.caching.keys import CodeOptions
from ngraph_ir.forking import make_lock
from ngraph_ir.runtime.guards import Domain, Shapes
from ngraph_ir.runtime.loader import Loaded, Resources
from ngraph_ir.runtime.memory import Array
from ngraph_ir.runtime.running import FailedCheck, Run, Unserved

# How many shapes each program keeps bound.
_MAX_RUNS = 16


class Launch(NamedTuple):
    """A program of the graph with the digest `graph`. Values go by number.

    Before its arguments' shapes it is told the call's free lengths and its `counts`, none of which
    may be above `most`. If it `draws`, its only state is the generator's key.
    """

    graph: str
    arguments: Sequence[int]
    results: Sequence[int]
    draws: bool
    counts: Sequence[int] = ()
    most: int = 0


class Arm(NamedTuple):
    """Each of `steps` comes with the values that no later one reads."""

    parameters: Sequence[int]
    steps: Sequence[tuple[Launch | Branch, Sequence[int]]]
    results: Sequence[int]


class Branch(NamedTuple):
    """The first of `given` chooses the arm, and `results` are that arm's at `positions`."""

    given: Sequence[int]
    if_true: Arm
    if_false: Arm
    positions: Sequence[int]
    results: Sequence[int]


class Route(NamedTuple):
    """`domain` gives the free lengths, if there are several programs to tell them to."""

    domain: Domain | None
    main: Arm
    draws: bool


class Unfinished(Exception):
    """The cache lacks a program or a variant, or the call has a fault. Nothing has changed."""


class Runner:
    """Takes routes, on `state` for the programs that draw."""

    def __init__(self, options: CodeOptions, resources: Resources, state: Sequence[Array]) -> None:
        self._options, self._resources, self._state = options, resources, state
        self._programs: dict[str, _Programs] = {}

    def run(self, route: Route, arguments: Sequence[Array]) -> list[Array]:
        lengths: list[int] = []
        if route.domain is not None:
            if (found := route.domain.find([each.shape for each in arguments])) is None:
                raise Unfinished
            lengths = found[0]
        try:
            return self._follow(route.main, arguments, lengths, {})
        except (FailedCheck, MemoryError, ValueError):  # The last is that of a host call.
            raise Unfinished from None

    def _follow(
        self, arm: Arm, given: Sequence[Array], lengths: list[int], values: dict[int, Array]
    ) -> list[Array]:
        values.update(zip(arm.parameters, given, strict=False))
        for step, released in arm.steps:
            if isinstance(step, Launch):
                made = self._launch(step, lengths, values)
            else:
                flag, *others = [values[number] for number in step.given]
                made = self._follow(
                    step.if_true if flag else step.if_false, others, lengths, values
                )
                made = [made[position] for position in step.positions]
            values.update(zip(step.results, made, strict=True))
            for number in released:
                del values[number]
        return [values[number] for number in arm.results]

    def _launch(self, step: Launch, lengths: list[int], values: dict[int, Array]) -> list[Array]:
        arguments = [values[number] for number in step.arguments]
        counts = [np.asarray(values[number]).item() for number in step.counts]
        if counts and not 0 <= min(counts) <= max(counts) <= step.most:
            raise Unfinished
        if (known := self._programs.get(step.graph)) is None:
            state = self._state if step.draws else ()
            made = _Programs(self._options.key(step.graph), state, self._resources)
            known = self._programs.setdefault(step.graph, made)
        return known.at((*zip(lengths + counts), *[each.shape for each in arguments]))(arguments)


class _Programs:
    """Those of one graph. Each is loaded when it is first needed."""

    def __init__(self, key: str, state: Sequence[Array], resources: Resources) -> None:
        self._entries = list(programs.row(key, files.folder()))
        self._state, self._resources = state, resources
        self._loaded: dict[int, Loaded | None] = {}
        self._runs: dict[Shapes, Run | None] = {}
        self._lock = make_lock()

    def at(self, shapes: Shapes) -> Run:
        try:
            run = self._runs[shapes]
        except KeyError:
            with self._lock:
                if len(self._runs) >= _MAX_RUNS:
                    del self._runs[next(iter(self._runs))]
                run = self._runs[shapes] = self._bound(shapes)
        if run is None:
            raise Unfinished
        return run

    def _bound(self, shapes: Shapes) -> Run | None:
        for number, entry in enumerate(self._entries):
            if found := entry.outline.domain.find(shapes):
                if number not in self._loaded:
                    body = entry.body(self._resources.threads)
                    self._loaded[number] = body and body.loaded(self._state, self._resources)
                with contextlib.suppress(Unserved):
                    return Run(loaded, found[0]) if (loaded := self._loaded[number]) else None
        return None
