"""The settings that the ops of a graph were built from, for its computations to watch."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from ngraph_ir.op_graph.control.body import Region
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.source import in_scope
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.op_graph.watching import Reads, Watch, active_reads


class GraphReads(Reads):
    """Those of a layer's or an optimiser's call in a graph. No `jit` function answers for them."""

    alive: ClassVar[weakref.WeakSet[GraphReads]] = weakref.WeakSet()

    def __init__(self) -> None:
        super().__init__()
        self.alive.add(self)


class _Scope(str):
    """Every copy and every derivative of an op keeps its scope, and with it these reads."""

    reads: Reads

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def in_watched_scope(path: str) -> AbstractContextManager[None]:
    """`in_scope`, whose ops remember the settings that are being read."""
    if not isinstance(reads := active_reads.get(), GraphReads):
        return in_scope(path)
    scope = _Scope(path)
    scope.reads = reads
    return in_scope(scope)


def settings_under(results: Sequence[Op]) -> Watch | None:
    if not GraphReads.alive:
        return None
    # State outlasts the call that made it, and serves graphs with other settings.
    scopes = [op._line.scope for op in post_order(results, _parts) if not op._is_state]
    return Watch(dict.fromkeys(x.reads for x in scopes if isinstance(x, _Scope))) or None


def _parts(op: Op) -> Iterator[Op]:
    yield from op._predecessors()
    if isinstance(op._primitive, Region):
        yield from (result for body in op._primitive.bodies.values() for result in body.results)


def outdated(changed: Iterable[object]) -> GraphError:
    return GraphError(
        f"{next(iter(changed))} has changed since this graph was built, "
        "and the graph would still use the old value\n"
        "  hint: change it back, or build the graph again; ng.jit does that by itself. For a "
        "number that varies, give a placeholder or a persistent tensor. For graphs that differ, "
        "use Layer.inference_mode_on() and an optimiser's variables="
    )
