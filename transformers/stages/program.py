"""The program of a graph with counts. Its stages are compiled as the first call reaches them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers.profiling import Recorder
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.stages.cutting import Cut, cut
from ngraph_ir.transformers.stages.driving import Sequenced
from ngraph_ir.transformers.stages.stage import Setting, Stage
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


class StagedProgram(Program):
    """A call after the first that has to compile anything is one more compile in `log`."""

    def __init__(self, setting: Setting, log: CompileLog) -> None:
        super().__init__()
        *steps, last = cut(setting.graph)
        assert isinstance(last, Cut)
        self._setting, self._log = setting, log
        self._earlier = Sequenced(steps, list(last.inputs), setting)
        self._last = Stage(last, setting, is_last=True)
        self._lengths: Sequence[int] = ()
        # Shared with the copies for other lengths.
        self._has_run = [False]

    def at(self, lengths: Sequence[int]) -> Program:
        other = copy.copy(self)
        other._lengths = lengths
        return other

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        setting = self._setting
        values = Values(setting.axes, self._lengths)
        values.update(zip(setting.graph.arguments, arguments, strict=True))
        try:
            self._earlier.run(values)
            return self._last.run(values)
        finally:
            if setting.compiled and self._has_run[0]:
                self._log.add(
                    max(setting.compiled) or "a part of the graph runs for the first time"
                )
            self._has_run[0] |= self._last.versions.latest is not None
            setting.compiled.clear()

    def _stages(self) -> list[Stage]:
        return [*self._earlier.stages(), self._last]

    def _programs(self) -> list[Program]:
        latest = [stage.versions.latest for stage in self._stages()]
        return [binding.current() for binding in latest if binding is not None]

    def current_stats(self) -> Stats:
        parts = [program.current_stats() for program in self._programs()]
        sums = {name: sum(getattr(part, name) for part in parts) for name in _ADDED_UP}
        return Stats(**sums, arena_bytes=max((part.arena_bytes for part in parts), default=0))

    def stages(self) -> dict[str, Callable[[], str]]:
        programs = self._programs()
        names = dict.fromkeys(name for program in programs for name in program.stages())
        return {name: partial(_joined, programs, name) for name in names}

    def recorders(self) -> list[Recorder]:
        programs = [
            each.program for stage in self._stages() for each in stage.versions.bound.values()
        ]
        latest = self._programs()
        return [
            each for program in dict.fromkeys(latest + programs) for each in program.recorders()
        ]


def _joined(programs: Sequence[Program], name: str) -> str:
    texts = [program.stages()[name]() for program in programs if name in program.stages()]
    return "\n\n".join(f"-- part {number} --\n{text}" for number, text in enumerate(texts, 1))
