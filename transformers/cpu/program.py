"""A compiled program: its kernels, its tables, and the one native call that runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.ops.indexing import Guard
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.cpu.compiler import CompiledKernel, Recipe, compiled
from ngraph_ir.transformers.cpu.jit import assembly
from ngraph_ir.transformers.cpu.recording import record
from ngraph_ir.transformers.cpu.steps import ZEROS, StepTable
from ngraph_ir.transformers.cpu.tables import FINISHED, PAUSED, Header
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.threads import runtime
from ngraph_ir.transformers.cpu.workspace import Workspace, result_maker
from ngraph_ir.transformers.loops.plan import Check, Plan
from ngraph_ir.transformers.loops.text import plan_text
from ngraph_ir.transformers.profiling import Profile
from ngraph_ir.transformers.program import Program

# A call of up to some hundredths of a second is not worth interrupting.
_ATOMIC_CYCLES = 1e8


class NativeProgram(Program):
    def __init__(
        self,
        plan: Plan,
        state: Sequence[Array],
        target: Target,
        threads: int,
        workspace: Workspace,
        lane: int,
    ) -> None:
        super().__init__()
        self.plan, graph = plan, plan.graph
        recipes = [Recipe.of(launch, target) for launch in plan.launches()]
        self._code = self._compile(recipes, threads)
        self.stats.arena_bytes = plan.arena_bytes
        self._table = table = StepTable(plan, self._code, threads)
        self.packed = table.prepacked
        self.is_atomic = table.cycles < _ATOMIC_CYCLES
        self._machine = target, threads
        threads = threads if table.is_parallel else 1
        scratch = max((code.work.scratch_bytes for code in self._code), default=0)
        workspace.reserve(plan.arena_bytes + threads * scratch, plan.largest)
        self._makers = [result_maker(op) for op in graph.results]

        # Everything whose address the tables hold lives as long as they do.
        self._fixed = {
            "state": state,
            "constant": plan.constants,
            "prepacked": table.prepacked,
            ZEROS.space: [np.zeros(1, INT64)],
        }
        self._workspace, self._pool = workspace, runtime().pool(threads, lane)
        self._steps, self._slots = np.array(table.words, INT64), np.zeros(len(table.slots), INT64)
        for (space, number), slot in table.slots.items():
            if space in self._fixed:
                self._slots[slot] = self._fixed[space][number].ctypes.data
        fields = {
            Header.STEPS: self._steps.ctypes.data,
            Header.STEP_BYTES: self._steps.nbytes,
            Header.SLOTS: self._slots.ctypes.data,
            Header.ARRAYS: len(graph.arguments) + len(graph.results),
            Header.WORKSPACE: workspace.words.ctypes.data,
            Header.SCRATCH_OFFSET: plan.arena_bytes,
            Header.SCRATCH_BYTES: scratch,
            Header.POOL: self._pool.address,
            Header.MAY_PAUSE: not self.is_atomic,
            Header.FIRST_WRITE: self._steps.nbytes if self.is_atomic else table.first_write,
        }
        self._header = np.array([fields.get(field, 0) for field in Header], INT64)
        self._header_address = ctypes.c_void_p(self._header.ctypes.data)
        self._run, self._resume = runtime().run, runtime().resume

        def sources() -> list[str]:
            return [recipe.generate()[0] for recipe in dict.fromkeys(recipes)]

        def assembled() -> str:
            with no_fork:
                return "\n".join(assembly(source, target) for source in sources())

        self.stages = {
            "simplified": graph.__str__,
            "loops": lambda: plan_text(plan),
            "llvm": lambda: "\n\n".join(sources()),
            "assembly": assembled,
        }

    def _compile(self, recipes: Sequence[Recipe], threads: int) -> list[CompiledKernel]:
        stats = self.stats
        codes, stats.kernels_compiled = compiled(recipes, threads)
        stats.kernels, stats.cache_hits = len(recipes), len(recipes) - stats.kernels_compiled
        stats.ops_fused = sum(max(0, recipe.kernel.operations - 1) for recipe in recipes)
        return codes

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        results = [make() for make in self._makers]
        self.run_into(arguments, results)
        return results

    def run_into(self, arguments: Sequence[Array], results: Sequence[Array]) -> None:
        arrays = (*map(np.ascontiguousarray, arguments), *results)
        outcome = self._run(self._header_address, arrays)
        if outcome == PAUSED:
            outcome = self._finish()
        if outcome != FINISHED:
            self._explain(self._table.checks[outcome])

    def _finish(self) -> int:
        call, outcome, end = current_call.get(), PAUSED, self._table.first_write
        while outcome == PAUSED:
            if self._header[Header.PAUSED_AT] < end:
                call.pause()
            else:
                call.begin_writing()
                end = self._steps.nbytes
            outcome = self._resume(self._header_address, end)
        return outcome

    def profile(self, call: Callable[[], object], calls: int) -> Profile:
        return record(call, calls, self._header, self._table.launches, *self._machine)

    def _explain(self, check: Check) -> None:
        """Raise the error of an index check that failed."""
        guard, given = check.op._primitive, check.op.args[2]
        assert isinstance(guard, Guard)
        slot, offset = self._table.place(check.indices)
        nbytes = given.axes.size * given.dtype.itemsize
        indices = ctypes.string_at(int(self._slots[slot]) + offset, nbytes)
        guard.check(check.op, np.frombuffer(indices, given.dtype))
        raise AssertionError("a native index check failed on valid indices")
