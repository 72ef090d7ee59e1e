"""A callable that runs a graph on a transformer."""

from __future__ import annotations

import operator
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.debugging import fault_tests, require_finite
from ngraph_ir.transformers.feeding import in_order
from ngraph_ir.transformers.passes.binding import Fed, bind_lengths, require_decidable
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.state import Held, changed_tensors

if TYPE_CHECKING:
    from ngraph_ir.transformers.base import Transformer
    from ngraph_ir.transformers.profiling import Profile

# How many sets of lengths a computation keeps a program for.
MAX_PROGRAMS = 32


@dataclass(frozen=True)
class _Bound:
    """A program for one set of lengths, with the shape and the state array of each parameter."""

    program: Program
    graph: Graph
    state: list[Held]
    shapes: list[tuple[int, ...]]
    fed_state: dict[int, Held]


class Computation:
    """Call it with one value for each parameter, or with `feed_dict={op or name: value}`."""

    def __init__(self, transformer: Transformer, signature: Signature) -> None:
        started = time.perf_counter()
        self.transformer = transformer
        self._lock = transformer._lock
        self._signature = signature
        self._pack = signature.pack
        self._pure = pure = purify(signature.results, signature.parameters, transformer._random_key)
        self._parameters = [
            transformer._parameter(op, axes)
            for op, axes in zip(signature.parameters, pure.parameter_axes, strict=True)
        ]
        self._acceptors = list(map(transformer._acceptor, self._parameters))
        self._is_open = any(parameter.is_open for parameter in self._parameters)
        self._programs: LRUCache[tuple[tuple[int, ...], ...], _Bound] = LRUCache(MAX_PROGRAMS)
        self._latest: _Bound | None = None
        self._unreported_writes = [pure.tensors[position] for position in pure.graph.updates]
        self._unreported_writes += [op for op in signature.parameters if op._is_state]
        if self._is_open:
            require_decidable(pure.graph, pure.parameter_axes)
        else:
            with self._lock:
                self._latest = self._bind([], started)

    def __call__(self, *values: Any, feed_dict: Mapping[Op | str, Any] | None = None) -> Any:
        parameters = self._parameters
        given: Sequence[Any] = values
        if feed_dict is not None or len(values) != len(parameters):
            given = in_order(parameters, values, feed_dict)
        arrays = list(map(operator.call, self._acceptors, given))
        with self._lock:
            bound = self._select(arrays) if self._is_open else self._latest
            assert bound is not None
            if bound.fed_state:
                for position, state in bound.fed_state.items():
                    state[...] = arrays[position]
                arrays = [array for i, array in enumerate(arrays) if i not in bound.fed_state]
            if self._unreported_writes:
                changed_tensors.update(self._unreported_writes)
                self._unreported_writes = []
            if fault_tests.get():
                require_finite(bound.graph, [*arrays, *bound.state])
            results = bound.program.run(arrays)
        if self._pure.prefixes:
            self._pure.show(results)
        return self._pack(results)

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
        store = self.transformer._state
        state = list(map(store.array, self._pure.tensors, graph.state))
        program = self.transformer._compile(graph, state)
        program.stages = {"graph": graph.__str__, **program.stages}
        program.stats.compile_seconds = time.perf_counter() - started

        arrays = dict(zip(self._pure.tensors, state, strict=True))
        arguments = iter(graph.arguments)
        ops = [parameter.op for parameter in self._parameters]
        shapes = [arrays[op].shape if op in arrays else next(arguments).axes._extents for op in ops]
        fed_state = {i: arrays[op] for i, op in enumerate(ops) if op in arrays}
        return _Bound(program, graph, state, shapes, fed_state)
