"""A compiled program: its kernels, its tables, and the one native call that runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.ops.indexing import Guard
from ngraph_ir.transformers.cpu.compiler import CompiledKernel, compiled, generate
from ngraph_ir.transformers.cpu.jit import assembly
from ngraph_ir.transformers.cpu.runtime import FINISHED, Header
from ngraph_ir.transformers.cpu.steps import ZEROS, StepTable
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.threads import runtime
from ngraph_ir.transformers.cpu.workspace import Workspace, result_maker
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.plan import Check, Plan
from ngraph_ir.transformers.program import Program


class NativeProgram(Program):
    def __init__(
        self, plan: Plan, state: Sequence[Array], target: Target, threads: int, workspace: Workspace
    ) -> None:
        super().__init__()
        graph = plan.graph
        self._code = self._compile(plan, target)
        self._table = table = StepTable(plan, self._code, threads)
        threads = threads if table.is_parallel else 1
        scratch = max((code.work.scratch_bytes for code in self._code.values()), default=0)
        workspace.reserve(plan.arena_bytes + threads * scratch, plan.largest)
        self._makers = [result_maker(op) for op in graph.results]

        # Everything whose address the tables hold lives as long as they do.
        self._fixed = {
            "state": state,
            "constant": plan.constants,
            ZEROS.space: [np.zeros(1, INT64)],
        }
        self._workspace = workspace
        self._steps, self._slots = np.array(table.words, INT64), np.zeros(len(table.slots), INT64)
        for (space, number), slot in table.slots.items():
            if space in self._fixed:
                self._slots[slot] = self._fixed[space][number].ctypes.data
        fields = {
            Header.STEPS: self._steps.ctypes.data,
            Header.STEP_BYTES: self._steps.nbytes,
            Header.SLOTS: self._slots.ctypes.data,
            Header.ARRAYS: len(graph.arguments) + len(graph.results),
            Header.WORKSPACE: workspace.address.ctypes.data,
            Header.SCRATCH_OFFSET: plan.arena_bytes,
            Header.SCRATCH_BYTES: scratch,
            Header.POOL: runtime().pool(threads),
        }
        self._header = np.array([fields[field] for field in Header], INT64)
        self._header_address = ctypes.c_void_p(self._header.ctypes.data)
        self._run = runtime().run

        kernels = list(self._code)

        def sources() -> list[str]:
            return [generate(kernel, target)[0] for kernel in kernels]

        self.stages = {
            "simplified": graph.__str__,
            "loops": plan.__str__,
            "llvm": lambda: "\n\n".join(sources()),
            "assembly": lambda: "\n".join(assembly(source, target) for source in sources()),
        }

    def _compile(self, plan: Plan, target: Target) -> dict[Kernel, CompiledKernel]:
        stats, code = self.stats, {}
        for launch in plan.launches():
            code[launch.kernel], was_cached = compiled(launch.kernel, target)
            stats.kernels += 1
            stats.cache_hits += was_cached
            stats.ops_fused += max(0, launch.kernel.operations - 1)
        stats.kernels_compiled = stats.kernels - stats.cache_hits
        stats.arena_bytes = plan.arena_bytes
        return code

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        results = [make() for make in self._makers]
        arrays = (*map(np.ascontiguousarray, arguments), *results)
        outcome = self._run(self._header_address, arrays)
        if outcome != FINISHED:
            self._explain(self._table.checks[outcome])
        return results

    def _explain(self, check: Check) -> None:
        """Raise the error of an index check that failed."""
        guard, given = check.op._primitive, check.op.args[2]
        assert isinstance(guard, Guard)
        slot, offset = self._table.place(check.indices)
        nbytes = given.axes.size * given.dtype.itemsize
        indices = ctypes.string_at(int(self._slots[slot]) + offset, nbytes)
        guard.check(check.op, np.frombuffer(indices, given.dtype))
        raise AssertionError("a native index check failed on valid indices")
