"""The program of a graph with counts. Its stages are compiled as the first call reaches them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from ngraph_ir.caching.routes import Arm
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.host_call import is_users_function
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.profiling import Recorder
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.stages.cutting import Cut, cut
from ngraph_ir.transformers.stages.driving import Sequenced
from ngraph_ir.transformers.stages.recording import StagedRecorder
from ngraph_ir.transformers.stages.stage import NotStored, Setting, Stage, UnsuitedRegion
from ngraph_ir.transformers.stages.values import Values
from ngraph_ir.transformers.versions import CompileLog

_ADDED_UP = (
    "kernels",
    "ops_fused",
    "kernels_compiled",
    "cache_hits",
    "bytes_moved",
    "compile_seconds",
)


class _Route:
    """One way to cut a graph."""

    def __init__(self, setting: Setting, drives_all: bool) -> None:
        *steps, last = cut(setting.graph, drives_all)
        assert isinstance(last, Cut)
        self._setting = setting
        shards = dict.fromkeys(setting.shards)
        # Values pass whole from step to step, so these are gathered first.
        self._gathering = [Stage(Cut(shards, shards), setting)] if shards else []
        self._earlier = Sequenced(steps, list(last.inputs), setting)
        self._last = Stage(last, setting, is_last=True)

    def run(self, arguments: Sequence[Array], lengths: Sequence[int]) -> list[Array]:
        values = Values(self._setting.axes, lengths)
        values.update(zip(self._setting.graph.arguments, arguments, strict=True))
        for stage in self._gathering:
            shapes = [tuple(map(values.length, op.axes)) for op in stage.results]
            values.update(zip(stage.results, stage.run(values, shapes), strict=True))
        self._earlier.run(values)
        return self._last.run(values)

    def as_data(self) -> Arm:
        numbers: dict[Op, int] = {}

        def number(op: Op) -> int:
            return numbers.setdefault(op, len(numbers))

        parameters = list(map(number, self._setting.graph.arguments))
        steps, last = self._earlier.as_data(number), self._last.as_data(number)
        # An op may be a result twice, and each time has an array of its own.
        results = range(len(numbers), len(numbers) + len(last.results))
        return Arm(parameters, [*steps, (last._replace(results=results), ())], results)

    def stages(self) -> list[Stage]:
        return [*self._gathering, *self._earlier.stages(), self._last]


class _Routes:
    """Regions are compiled whole wherever all their bodies suit the counts. A call in which one
    does not, such as a branch for a count above 0, starts again and runs only what it takes.
    A graph with a user's function does that from the first, or it would be called twice."""

    def __init__(self, setting: Setting, log: CompileLog) -> None:
        self._setting, self._log = setting, log
        calls_back = any(map(is_users_function, with_nested(setting.graph.ops())))
        self._whole = self.latest = _Route(setting, drives_all=calls_back)
        self._has_run = False

    @cached_property
    def _driven(self) -> _Route:
        return _Route(self._setting, drives_all=True)

    def run(self, arguments: Sequence[Array], lengths: Sequence[int]) -> list[Array]:
        compiled, has_run = self._setting.compiled, self._has_run
        route, reason = self._whole, "a part of the graph runs for the first time"
        try:
            try:
                results = self._whole.run(arguments, lengths)
            except UnsuitedRegion:
                route, reason = self._driven, "a branch or a loop does not suit a count"
            if route is not self._whole:
                results = route.run(arguments, lengths)
            self._has_run = True
            return results
        finally:
            self.latest = route
            if (reasons := compiled[:]) and has_run:
                self._log.add(max(reasons) or reason)
            compiled.clear()


class StagedProgram(Program):
    """A call after the first that has to compile anything is one more compile in `log`."""

    def __init__(self, setting: Setting, log: CompileLog) -> None:
        super().__init__()
        self._routes, self.is_reentrant = _Routes(setting, log), setting.transformer._is_concurrent
        self._lengths: Sequence[int] = ()

    def at(self, lengths: Sequence[int]) -> Program:
        other = copy.copy(self)
        other._lengths = lengths
        return other

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        return self._routes.run(arguments, self._lengths)

    def as_data(self) -> Arm | None:
        """The route of the latest call, if the disk cache can hold it."""
        try:
            return self._routes.latest.as_data()
        except NotStored:
            return None

    def _stages(self) -> list[Stage]:
        return self._routes.latest.stages()

    def _programs(self) -> list[Program]:
        latest = [stage.versions.latest for stage in self._stages()]
        return [binding.current() for binding in latest if binding is not None]

    def current_stats(self) -> Stats:
        parts = [program.current_stats() for program in self._programs()]
        sums: dict[str, Any] = {
            name: sum(getattr(part, name) for part in parts) for name in _ADDED_UP
        }
        return Stats(**sums, arena_bytes=max((part.arena_bytes for part in parts), default=0))

    def stages(self) -> dict[str, Callable[[], str]]:
        programs = self._programs()
        names = dict.fromkeys(name for program in programs for name in program.stages())
        return {name: partial(_joined, programs, name) for name in names}

    def recorder(self) -> Recorder:
        return StagedRecorder(self._programs())


def _joined(programs: Sequence[Program], name: str) -> str:
    texts = [program.stages()[name]() for program in programs if name in program.stages()]
    return "\n\n".join(f"-- part {number} --\n{text}" for number, text in enumerate(texts, 1))
