"""The native transformer: kernels compiled by LLVM for this processor, run on a thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.cpu.program import NativeProgram
from ngraph_ir.transformers.cpu.targets import choose_target
from ngraph_ir.transformers.cpu.threads import thread_count
from ngraph_ir.transformers.cpu.workspace import Workspace
from ngraph_ir.transformers.loops.planner import make_plan
from ngraph_ir.transformers.machine import TYPICAL_CPU
from ngraph_ir.transformers.memory import require_addressable
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.simplify import simplify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program

__all__ = ["CPUTransformer"]


class CPUTransformer(Transformer):
    """By default it uses every core that it may, and the best instruction set that they have."""

    transformer_name = "cpu"

    def __init__(
        self,
        *,
        seed: int | None = None,
        threads: int | None = None,
        instruction_set: str | None = None,
        winograd: bool = True,
    ) -> None:
        super().__init__(seed=seed)
        self._asked_threads, self._threads = threads, thread_count(threads)
        self._target = replace(choose_target(instruction_set), winograd=winograd)
        self._workspace = Workspace()
        self._lane = 0
        self._shares: dict[tuple[int, int], CPUTransformer] = {}

    def _compile(self, graph: Graph, state: Sequence[Array]) -> Program:
        for op in graph.ops():
            require_addressable(op)
        machine = replace(TYPICAL_CPU, byte_operands=self._target.byte_operands)
        plan = make_plan(verified(simplify(graph, machine), "simplification"), machine)
        return NativeProgram(plan, state, self._target, self._threads, self._workspace, self._lane)

    def _leaves_lengths_free(self, graph: Graph) -> bool:
        return True

    def _thread_share(self, index: int, count: int) -> Transformer:
        least, more = divmod(self._threads, count)
        return self._share(max(1, least + (index < more)), index)

    def _process_share(self, on_cores: int, on_host: int) -> Transformer:
        return self._share(thread_count(self._asked_threads, on_cores, on_host), 0)

    def _share(self, threads: int, lane: int) -> Transformer:
        if (threads, lane) not in self._shares:
            share = CPUTransformer(**{**self._given_options, "threads": threads})
            share._lane = lane
            self._shares[threads, lane] = share
        return self._shares[threads, lane]
