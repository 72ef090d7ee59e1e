"""A loaded executable at one set of lengths, and the one native call that runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.symbolic import Formula, Length
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.cpu.jit import assembly
from ngraph_ir.transformers.cpu.loader import Loaded, site_lengths
from ngraph_ir.transformers.cpu.recording import NativeRecorder
from ngraph_ir.transformers.cpu.steps import encode
from ngraph_ir.transformers.cpu.tables import FINISHED, PAUSED, Header, Site
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.threads import runtime
from ngraph_ir.transformers.cpu.workspace import Workspace, result_maker
from ngraph_ir.transformers.loops.plan import Plan
from ngraph_ir.transformers.loops.text import plan_text
from ngraph_ir.transformers.profiling import Recorder
from ngraph_ir.transformers.program import Program

# A call of up to some hundredths of a second is not worth interrupting.
_ATOMIC_CYCLES = 1e8


class NativeRun(Program):
    """Runs a loaded executable. It needs nothing of the compiler's but that."""

    def __init__(self, loaded: Loaded, lengths: Sequence[int]) -> None:
        super().__init__()
        self._loaded, self._run, self._resume = loaded, runtime().run, runtime().resume
        self._bind(lengths)

    def at(self, lengths: Sequence[int]) -> Program:
        if (lengths := list(lengths[: len(self._lengths)])) == self._lengths:
            self._count()
            return self
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._bind(lengths)
        return other

    def _bind(self, lengths: Sequence[int]) -> None:
        executable = self._loaded.executable
        self._lengths = list(lengths)
        self._table, self._address = table, _ = self._loaded.bound(lengths)
        self._makers = [result_maker(each, table[each.shape]) for each in executable.results]
        self.is_atomic = table[Header.CYCLES] < _ATOMIC_CYCLES
        table[Header.MAY_PAUSE] = not self.is_atomic
        table[Header.FIRST_WRITE] = (
            table[Header.STEP_BYTES] if self.is_atomic else executable.first_write
        )
        self._count()

    def _count(self) -> None:
        stats, compiled = self.stats, self._loaded.kernels_compiled
        stats.arena_bytes = self._table[Header.ARENA_BYTES]
        stats.kernels_compiled, stats.cache_hits = compiled, max(stats.kernels - compiled, 0)

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        results = [make() for make in self._makers]
        self.run_into(arguments, results)
        return results

    def run_into(self, arguments: Sequence[Array], results: Sequence[Array]) -> None:
        arrays = (*map(np.ascontiguousarray, arguments), *results)
        outcome = self._run(self._address, arrays)
        if outcome == PAUSED:
            outcome = self._finish()
        if outcome != FINISHED:
            self._explain(outcome)

    def _finish(self) -> int:
        call, outcome, end = current_call.get(), PAUSED, self._loaded.executable.first_write
        while outcome == PAUSED:
            if self._table[Header.PAUSED_AT] < end:
                call.pause()
            else:
                call.begin_writing()
                end = self._table[Header.STEP_BYTES]
            outcome = self._resume(self._address, end)
        return outcome

    def _explain(self, step: int) -> None:
        """Raise the error of an index check that failed."""
        table, check = self._table, self._loaded.executable.checks[step]
        slot, offset, count, length = table[(table[Header.STEPS] + step) // 8 + 4 :][:4]
        start = table[table[Header.SLOTS] // 8 + slot] + offset
        check.fail(ctypes.string_at(start, count * check.dtype.itemsize), length)


class NativeProgram(NativeRun):
    """A run that still has its plan, to show people."""

    def __init__(
        self,
        plan: Plan,
        state: Sequence[Array],
        target: Target,
        threads: int,
        workspace: Workspace,
        lane: int,
    ) -> None:
        executable, self._symbols, self._launches = encode(plan, target)
        loaded = Loaded(executable, state, threads, workspace, lane)
        super().__init__(loaded, [symbol.value for symbol in self._symbols])
        self.plan, self._target = plan, target
        kernels = [launch.kernel for launch in self._launches.values()]
        self.stats.kernels = len(kernels)
        self.stats.ops_fused = sum(max(0, kernel.operations - 1) for kernel in kernels)
        self._count()

    def stages(self) -> dict[str, Callable[[], str]]:
        plan = self.plan
        assert plan is not None

        def assembled() -> str:
            with no_fork:
                return "\n".join(assembly(source, self._target) for source in self._sources())

        return {
            "simplified": plan.graph.__str__,
            "loops": lambda: plan_text(plan),
            "llvm": lambda: "\n\n".join(self._sources()),
            "assembly": assembled,
        }

    def _sources(self) -> list[str]:
        sites = [
            (site, np.asarray(self._table)[site.word :]) for site in self._loaded.executable.sites
        ]
        used = {
            (site.kernel, site_lengths(words)): None for site, words in sites if words[Site.POINTS]
        }
        return list(dict.fromkeys(kernel.recipe.generate(lengths).text for kernel, lengths in used))

    def recorders(self) -> list[Recorder]:
        def value(length: Length) -> int:
            return Formula.of(self._symbols, [length])(self._lengths)[0]

        launches = {
            offset: launch._replace(kernel=launch.kernel.with_lengths(value))
            for offset, launch in self._launches.items()
        }
        table = np.asarray(self._table)
        return [NativeRecorder(table, launches, self._target, self._loaded.threads)]
