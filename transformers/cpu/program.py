"""A program of native code at one set of lengths, whether it was compiled here or was stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.runtime.running import FailedCheck, Run
from ngraph_ir.runtime.tables import Header
from ngraph_ir.transformers.profiling import Recorder
from ngraph_ir.transformers.program import Program

if TYPE_CHECKING:
    from ngraph_ir.transformers.cpu.building import Build
    from ngraph_ir.transformers.loops.plan import Plan


class Code(Protocol):
    """What the programs of all lengths share."""

    kernels: int
    ops_fused: int

    @property
    def kernels_compiled(self) -> int: ...

    def run_at(self, lengths: Sequence[int]) -> Run: ...

    def whole(self) -> Build:
        """With all that the compiler knows of it, which may mean compiling."""


class NativeProgram(Program):
    is_reentrant = True

    def __init__(self, code: Code, lengths: Sequence[int]) -> None:
        super().__init__()
        self.code = code
        self.stats.kernels, self.stats.ops_fused = code.kernels, code.ops_fused
        self._bind(list(lengths))

    def at(self, lengths: Sequence[int]) -> Program:
        if (lengths := list(lengths[: len(self._lengths)])) == self._lengths:
            self._count()
            return self
        other = object.__new__(type(self))
        other.code, other.stats = self.code, self.stats
        other._bind(lengths)
        return other

    def _bind(self, lengths: list[int]) -> None:
        self._lengths, self._run = lengths, self.code.run_at(lengths)
        self.is_atomic = self._run.is_atomic
        self._count()

    def _count(self) -> None:
        stats, compiled = self.stats, self.code.kernels_compiled
        stats.arena_bytes = self._run.table[Header.ARENA_BYTES]
        stats.kernels_compiled, stats.cache_hits = compiled, max(stats.kernels - compiled, 0)

    def run(self, arguments: Sequence[Array], results: Sequence[Array] = ()) -> list[Array]:
        run = self._run
        try:
            return run(arguments, results)
        except (FailedCheck, MemoryError, GraphError) as error:
            # A stored program has no words for it. The call has changed nothing, and can be redone.
            if run.loaded is self._whole().loaded:
                if not isinstance(error, FailedCheck):
                    raise
                failed = error.step, error.indices, error.length
            else:
                failed = None
        if failed is None:
            return self.run(arguments, results)
        self._whole().encoded.checks[failed[0]].fail(*failed[1:])

    def run_into(self, arguments: Sequence[Array], results: Sequence[Array]) -> None:
        self.run(arguments, results)

    def _whole(self) -> Build:
        """From then on, it runs what that has built."""
        build = self.code.whole()
        if self._run.loaded is not build.loaded:
            self._run = build.run_at(self._lengths)
        return build

    @property
    def plan(self) -> Plan:
        return self._whole().plan

    def stages(self) -> dict[str, Callable[[], str]]:
        return self._whole().stages(self._run)

    def recorder(self) -> Recorder:
        return self._whole().recorder(self._run, self._lengths)
