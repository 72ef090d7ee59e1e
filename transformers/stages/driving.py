"""Takes steps in turn, among them the trips and the branches of regions whose lengths change."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Output, Parameter, Region
from ngraph_ir.op_graph.control.cond import Cond
from ngraph_ir.op_graph.control.scan import Scan
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.stages.cutting import Cut, Driven, Steps, reads
from ngraph_ir.transformers.stages.stage import Setting, Stage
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
    """Stands in for a body in the region's own `run`, which asks this much of it."""

    def __init__(self, steps: Steps, kept: Collection[Op], setting: Setting) -> None:
        self.steps = Sequenced(steps.steps, [*steps.results, *kept], setting)
        self._parameters, self._results = steps.parameters, steps.results
        self.results: Sequence[Op] = ()
        self.values: Values | None = None

    def evaluate(self, arguments: Sequence[Any]) -> list[Any]:
        values = self.values
        assert values is not None
        values.update(zip(self._parameters, arguments, strict=False))
        self.steps.run(values)
        current_call.get().pause()
        return [np.asarray(values[op]) for op in self._results]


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
        changes: dict[str, Any] = dict(self.bodies)
        if isinstance(region, Scan):
            changes["axis"] = _exact(region.axis, values)
            self.bodies["body"].results = [
                x if at < region.carries else _like(x, values)
                for at, x in enumerate(region.body.results)
            ]
        given = [np.asarray(values[op]) for op in self._given]
        try:
            for body in self.bodies.values():
                body.values = values
            made = dataclasses.replace(region, **changes).run(self._op, given)
        finally:
            for body in self.bodies.values():
                body.values = None
        for body in self.bodies.values() if isinstance(region, Cond) else ():
            for stage in body.steps.stages():
                stage.prepare(values)
        return [made[position] for position in self._positions]


def _exact(axis: Axis, values: Values) -> Axis:
    return Axis(values.length(axis), axis.name)


def _like(op: Op, values: Values) -> Op:
    return Op(Parameter(Axes(_exact(axis, values) for axis in op.axes), op.dtype))
