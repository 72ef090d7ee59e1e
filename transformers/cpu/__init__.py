"""The native transformer: kernels compiled by LLVM for this processor, run on a thread pool."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

from ngraph_ir.caching import blocks, keys
from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.runtime.loader import Resources
from ngraph_ir.runtime.threads import thread_count
from ngraph_ir.runtime.workspace import Workspace
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.cpu.program import NativeProgram
from ngraph_ir.transformers.cpu.storing import stored_or_compiled
from ngraph_ir.transformers.cpu.targets import Target, choose_target, target_for
from ngraph_ir.transformers.fingerprints import fingerprint
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.program import Program
from ngraph_ir.transformers.versions import Order, Version

__all__ = ["CPUTransformer"]


class CPUTransformer(Transformer):
    """By default it uses every core that it may, and the best instruction set that they have."""

    transformer_name = "cpu"
    _is_concurrent = True

    def __init__(
        self,
        *,
        seed: int | None = None,
        threads: int | None = None,
        instruction_set: str | None = None,
        winograd: bool = True,
    ) -> None:
        super().__init__(seed=seed)
        self._asked_threads = threads
        self._resources = Resources(thread_count(threads), Workspace())
        self._options = keys.CodeOptions.of(instruction_set, winograd)
        if self._options.instruction_set:
            choose_target(self._options.instruction_set)
        self._shares: dict[tuple[int, int], CPUTransformer] = {}

    @cached_property
    def _target(self) -> Target:
        """Asking LLVM about the processor takes longer than loading a stored program."""
        return target_for(self._options)

    def _version(self, order: Order) -> Version:
        is_kept = self._host() and blocks.max_bytes() and not order.is_fleeting
        if not is_kept or (found := fingerprint(order.graph, order.feeds)) is None:
            return super()._version(order)
        key, compile = self._options.key(found.digest), partial(order.compile, self._compile)
        version = stored_or_compiled(order, compile, key, found.ops, self._resources)
        version.digest = found.digest
        return version

    def _host(self) -> tuple[keys.CodeOptions, Resources] | None:
        """A subclass may compile in a way of its own."""
        return (self._options, self._resources) if type(self) is CPUTransformer else None

    def _compile(self, graph: Graph, state: Sequence[Array]) -> Program:
        with no_fork:
            from ngraph_ir.transformers.cpu.building import Build, compiling_the_runtime, plan_for

        target = self._target
        with compiling_the_runtime(self._resources.threads):
            plan = plan_for(graph, target)
        build = Build(plan, state, target, self._resources)
        return NativeProgram(build, [symbol.value for symbol in build.encoded.symbols])

    def _leaves_lengths_free(self, graph: Graph) -> bool:
        return True

    def _thread_share(self, index: int, count: int) -> Transformer:
        least, more = divmod(self._resources.threads, count)
        return self._share(max(1, least + (index < more)), index)

    def _process_share(self, on_cores: int, on_host: int) -> Transformer:
        return self._share(thread_count(self._asked_threads, on_cores, on_host), 0)

    def _share(self, threads: int, lane: int) -> Transformer:
        if (threads, lane) not in self._shares:
            share = CPUTransformer(**{**self._given_options, "threads": threads})
            share._resources = share._resources._replace(lane=lane)
            self._shares[threads, lane] = share
        return self._shares[threads, lane]
