"""What a back end makes of a graph whose lengths are bound."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError

if TYPE_CHECKING:
    from ngraph_ir.transformers.profiling import Profile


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


class Program(ABC):
    """Computes a graph's results, and writes its updates into the state arrays."""

    def __init__(self) -> None:
        self.stats = Stats()
        self.stages: dict[str, Callable[[], str]] = {}

    @abstractmethod
    def run(self, arguments: Sequence[Array]) -> list[Array]:
        """The arguments have the right shapes and dtypes, but any strides or alignment.

        They must not be changed, and the results must be new arrays.
        """

    def profile(self, call: Callable[[], object], calls: int) -> Profile:
        """Time each kernel over some calls of `call`, which runs this program."""
        raise GraphError("only a computation that runs on one cpu device can be profiled")
