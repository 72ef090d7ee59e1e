"""A callable that runs a graph on a transformer."""

from __future__ import annotations

import operator
import time
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from cachetools import LRUCache

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.changes import epoch
from ngraph_ir.transformers.debugging import fault_tests, require_finite
from ngraph_ir.transformers.feeding import in_order
from ngraph_ir.transformers.passes.binding import Fed, bind_lengths, require_decidable
from ngraph_ir.transformers.passes.fed_state import with_fed_state
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.state import Held

if TYPE_CHECKING:
    from ngraph_ir.transformers.base import Transformer
    from ngraph_ir.transformers.profiling import Profile

# How many sets of lengths a computation keeps a program for.
MAX_PROGRAMS = 32


@dataclass(frozen=True)
class _Bound:
    """A program for one set of lengths, with its state arrays and the shape of each parameter."""

    program: Program
    graph: Graph
    state: list[Held]
    shapes: list[tuple[int, ...]]


class Computation:
    """Call it with one value for each parameter, or with `feed_dict={op or name: value}`."""

    def __init__(self, transformer: Transformer, signature: Signature) -> None:
        started = time.perf_counter()
        self.transformer = transformer
        self._store, self._lock = transformer._state, transformer._lock
        self._signature = signature
        self._pack = signature.pack
        # The passes leave cycles behind, which must not keep the transformer's memory.
        owner = weakref.proxy(transformer)
        pure = purify(signature.results, signature.parameters, lambda: owner._random_key())
        self._pure = pure = with_fed_state(pure, signature.parameters)
        self._parameters = [
            transformer._parameter(op, axes)
            for op, axes in zip(signature.parameters, pure.parameter_axes, strict=True)
        ]
        self._acceptors = list(map(transformer._acceptor, self._parameters))
        self._is_open = any(parameter.is_open for parameter in self._parameters)
        self._programs: LRUCache[tuple[tuple[int, ...], ...], _Bound] = LRUCache(MAX_PROGRAMS)
        self._latest: _Bound | None = None
        # The generator's key is one word, which is never torn, and is no one's training.
        tensors = dict(enumerate(pure.tensors))
        tensors = {at: op for at, op in tensors.items() if op is not transformer._key}
        used = set(Op.ordered_ops(pure.graph.outputs)) if tensors else set()
        self._read = [op for at, op in tensors.items() if pure.graph.state[at] in used]
        self._written = [op for at, op in tensors.items() if at in pure.graph.updates]
        self._unreported_writes = self._written
        self._is_jitted = False
        self._checked_in: object = None
        if self._is_open:
            require_decidable(pure.graph, pure.parameter_axes)
        with self._lock:
            self._store.require_idle()
            transformer._require_current(self._read)
            if not self._is_open:
                self._latest = self._bind([], started)
            self._store.claim(self._written)

    def __call__(self, *values: Any, feed_dict: Mapping[Op | str, Any] | None = None) -> Any:
        parameters = self._parameters
        given: Sequence[Any] = values
        if feed_dict is not None or len(values) != len(parameters):
            given = in_order(parameters, values, feed_dict)
        arrays = list(map(operator.call, self._acceptors, given))
        store, written = self._store, self._written
        with self._lock:
            if store.call is not None:
                store.require_idle()
            bound = self._select(arrays) if self._is_open else self._latest
            assert bound is not None
            now = epoch.now
            if self._checked_in is not now:
                self.transformer._require_current(self._read)
                store.note_writes(self._unreported_writes, self._is_jitted)
            if fault_tests.get():
                require_finite(bound.graph, [*arrays, *bound.state])
            if not bound.program.is_atomic:
                results = store.run(bound.program.run, arrays, written)
            elif not written:
                results = bound.program.run(arrays)
            else:
                try:
                    store.writing = written
                    results = bound.program.run(arrays)
                finally:
                    store.writing = ()
            if self._checked_in is not now:
                store.mend(written)
                self._checked_in = now
        if self._pure.prefixes:
            self._pure.show(results)
        return self._pack(results)

    def __reduce__(self) -> NoReturn:
        self.transformer.__reduce__()

    @property
    def stats(self) -> Stats:
        """Kernels, fused ops, memory and compile time, for the lengths of the latest call."""
        return self._program().stats

    def ir(self, stage: str | None = None) -> str:
        """The program as text at one stage of compilation, or by default at each in turn."""
        if stage == "graph" and self._latest is None:
            return str(self._pure.graph)
        stages = self._program().stages
        if stage is None:
            return "\n\n".join(f"== {name} ==\n{text()}" for name, text in stages.items())
        if stage not in stages:
            raise GraphError(f"there is no stage {stage!r}\n  hint: {did_you_mean(stage, stages)}")
        return stages[stage]()

    def profile(
        self, *values: Any, feed_dict: Mapping[Op | str, Any] | None = None, calls: int = 10
    ) -> Profile:
        """Time each kernel over `calls` calls, after one to warm up. They change state as usual."""
        if operator.index(calls) < 1:
            raise ValueError(f"calls must be at least 1, not {calls}")
        with self._lock:
            self(*values, feed_dict=feed_dict)
            return self._program().profile(lambda: self(*values, feed_dict=feed_dict), calls)

    def _program(self) -> Program:
        if self._latest is None:
            raise GraphError("nothing is compiled yet: the first call decides the unset lengths")
        return self._latest.program

    def _select(self, arrays: list[Array]) -> _Bound:
        """The program for these arrays. Scalars among them are broadcast to its shapes."""
        shapes = tuple([p.shape_of(x) for p, x in zip(self._parameters, arrays, strict=True)])
        bound = self._programs.get(shapes)
        if bound is None:
            pairs = zip(self._parameters, shapes, strict=True)
            feeds = [Fed(p.label, p.axes, shape) for p, shape in pairs if p.is_open and shape]
            bound = self._programs[shapes] = self._bind(feeds, time.perf_counter())
        for position, shape in enumerate(bound.shapes):
            if shape and not shapes[position]:
                arrays[position] = np.broadcast_to(arrays[position], shape)
        self._latest = bound
        return bound

    def _bind(self, feeds: list[Fed], started: float) -> _Bound:
        graph = verified(bind_lengths(self._pure.graph, feeds), "binding")
        state = list(map(self._store.array, self._pure.tensors, graph.state))
        program = self.transformer._compile(graph, state)
        program.stages = {"graph": graph.__str__, **program.stages}
        program.stats.compile_seconds = time.perf_counter() - started
        return _Bound(program, graph, state, [op.axes._extents for op in graph.arguments])
