"""What a back end makes of a graph whose lengths are bound."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.memory import allocate
from ngraph_ir.transformers.passes.graph import Graph

if TYPE_CHECKING:
    from ngraph_ir.transformers.loops.plan import Plan
    from ngraph_ir.transformers.profiling import Recorder


@dataclass
class Stats:
    """Figures about one compiled program."""

    kernels: int = 0
    """Kernel launches in a call."""
    ops_fused: int = 0
    """Ops that share a kernel with another, and so need no launch of their own."""
    arena_bytes: int = 0
    """Memory for all intermediate values, after reuse."""
    compile_seconds: float = 0.0
    kernels_compiled: int = 0
    """Kernels that no cache had."""
    cache_hits: int = 0
    """Kernels that came from the cache in memory or on disk."""
    bytes_moved: int = 0
    """Bytes that all the devices together send to each other in a call."""
    compiles: int = 1
    """How often the computation has been compiled."""
    recompiled_because: tuple[str, ...] = ()
    """The reason for each compile after the first, or for the latest 32."""


class Program(ABC):
    """Computes a graph's results, and writes its updates into the state arrays.

    Unless it `is_atomic`, it tells `current_call` when it may pause, and when it begins to write.
    """

    # Whether a run is one short native call, in the middle of which no signal handler can run.
    is_atomic = False
    # Whether several threads may run it at once, if it writes no state.
    is_reentrant = False

    def __init__(self) -> None:
        self.stats = Stats()

    @property
    def plan(self) -> Plan | None:
        """What it was compiled from, if it has kernels to draw."""
        return None

    def stages(self) -> dict[str, Callable[[], str]]:
        """What gives the text of each stage after the graph."""
        return {}

    def at(self, lengths: Sequence[int]) -> Program:
        """The program for other values of the graph's symbols, which pass its guards."""
        return self

    @abstractmethod
    def run(self, arguments: Sequence[Array]) -> list[Array]:
        """The arguments have the right shapes and dtypes, but any strides or alignment.

        They must not be changed, and the results must be new arrays.
        """

    def run_into(self, arguments: Sequence[Array], results: Sequence[Array]) -> None:
        """As `run`, into row-major arrays that overlap nothing else."""
        for result, value in zip(results, self.run(arguments), strict=True):
            result[...] = value

    def current_stats(self) -> Stats:
        return self.stats

    def recorder(self) -> Recorder:
        """What times its kernels."""
        raise GraphError("only a computation that runs on one cpu device can be profiled")


def commit(graph: Graph, state: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    """Writes the updates among the values of the graph's outputs, and gives the results."""
    # A value may be a view of state, so all are copied before any state changes.
    outputs = [allocate(op) for op in graph.outputs]
    for output, value in zip(outputs, values, strict=True):
        output[...] = value
    if graph.updates:
        current_call.get().begin_writing()
    for position, value in zip(graph.updates, outputs[len(graph.results) :], strict=True):
        state[position][...] = value
    return outputs[: len(graph.results)]
