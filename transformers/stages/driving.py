"""Takes steps in turn, among them the trips and the branches of regions whose lengths change."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.caching.routes import Arm, Branch, Launch
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Output, Parameter, Region
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.stages.cutting import Cut, Driven, Steps, reads
from ngraph_ir.transformers.stages.stage import NotStored, Setting, Stage
from ngraph_ir.transformers.stages.values import Values


class Sequenced:
    """Steps that are ready to run. Each is followed by the release of what no later one reads."""

    def __init__(
        self, steps: Sequence[Cut | Driven], kept: Collection[Op], setting: Setting
    ) -> None:
        made = {op for step in steps for op in _made_by(step) if op.axes}.difference(kept)
        # A body may make the same view again, and must then leave its release to these steps.
        around = made.union(kept)
        self._steps = [
            Stage(step, setting) if isinstance(step, Cut) else _Region(step, around, setting)
            for step in steps
        ]
        last_reads = {op: at for at, step in enumerate(steps) for op in reads(step) if op in made}
        self._released: list[list[Op]] = [[] for _ in steps]
        for op, at in last_reads.items():
            self._released[at].append(op)

    def run(self, values: Values) -> None:
        call = current_call.get()
        for step, released in zip(self._steps, self._released, strict=True):
            values.update(zip(step.results, step.run(values), strict=True))
            for op in released:
                del values[op]
            call.pause()

    def as_data(self, number: Callable[[Op], int]) -> list[tuple[Launch | Branch, Sequence[int]]]:
        pairs = zip(self._steps, self._released, strict=True)
        return [(step.as_data(number), list(map(number, released))) for step, released in pairs]

    def stages(self) -> Iterator[Stage]:
        for step in self._steps:
            if isinstance(step, Stage):
                yield step
            else:
                for body in step.bodies.values():
                    yield from body.steps.stages()


def _made_by(step: Cut | Driven) -> list[Op]:
    return list(step.results) if isinstance(step, Cut) else step.outputs


class _Body:
    def __init__(self, steps: Steps, kept: Collection[Op], setting: Setting) -> None:
        self.steps = Sequenced(steps.steps, [*steps.results, *kept], setting)
        self._parameters, self._results = steps.parameters, steps.results

    def evaluate(self, values: Values, arguments: Sequence[Any]) -> list[Any]:
        values.update(zip(self._parameters, arguments, strict=False))
        self.steps.run(values)
        current_call.get().pause()
        return [np.asarray(values[op]) for op in self._results]

    def as_data(self, number: Callable[[Op], int]) -> Arm:
        parameters, results = (list(map(number, x)) for x in (self._parameters, self._results))
        return Arm(parameters, self.steps.as_data(number), results)


class _BodyInCall(NamedTuple):
    """Stands in for a body in the region's own `run`, which asks this much of it."""

    evaluate: Callable[[Sequence[Any]], list[Any]]
    results: Sequence[Op]


class _Region:
    def __init__(self, driven: Driven, kept: Collection[Op], setting: Setting) -> None:
        self._op, self._given, self.results = driven.op, driven.given, driven.outputs
        self.bodies = {role: _Body(steps, kept, setting) for role, steps in driven.bodies.items()}
        self._positions = [
            op._primitive.position for op in self.results if isinstance(op._primitive, Output)
        ]

    def run(self, values: Values) -> list[Any]:
        region = self._op._primitive
        assert isinstance(region, Region)
        changes: dict[str, Any] = {}
        results = []
        if isinstance(region, Scan):
            changes["axis"] = _exact(region.axis, values)
            results = [
                x if at < region.carries else _like(x, values)
                for at, x in enumerate(region.body.results)
            ]
        for role, body in self.bodies.items():
            changes[role] = _BodyInCall(partial(body.evaluate, values), results)
        given = [np.asarray(values[op]) for op in self._given]
        made = dataclasses.replace(region, **changes).run(self._op, given)
        for body in self.bodies.values() if isinstance(region, Cond) else ():
            for stage in body.steps.stages():
                stage.prepare(values)
        return [made[position] for position in self._positions]

    def as_data(self, number: Callable[[Op], int]) -> Branch:
        if not isinstance(self._op._primitive, Cond):
            raise NotStored
        arms = (self.bodies[role].as_data(number) for role in ("if_true", "if_false"))
        given, results = (list(map(number, ops)) for ops in (self._given, self.results))
        return Branch(given, next(arms), next(arms), self._positions, results)


def _exact(axis: Axis, values: Values) -> Axis:
    return Axis(values.length(axis), axis.name)


def _like(op: Op, values: Values) -> Op:
    return Op(Parameter(Axes(_exact(axis, values) for axis in op.axes), op.dtype))
