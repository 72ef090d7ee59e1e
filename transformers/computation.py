"""A callable that runs a graph on a transformer."""

from __future__ import annotations

import operator
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ngraph_ir.collector import collector_paused
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.changes import epoch
from ngraph_ir.transformers.debugging import fault_tests, require_finite
from ngraph_ir.transformers.feeding import in_order
from ngraph_ir.transformers.passes.binding import Fed, bind_lengths, require_decidable
from ngraph_ir.transformers.passes.fed_state import with_fed_state
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.passes.verify import verified
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.versions import Shapes, Version

if TYPE_CHECKING:
    from ngraph_ir.transformers.base import Transformer
    from ngraph_ir.transformers.profiling import Profile

# How many programs a computation keeps, if it needs several.
MAX_PROGRAMS = 32
# How many shapes it keeps bound, so that calls which take turns cost no more than repeated ones.
_MAX_CALLS = 16


class _Call(NamedTuple):
    """What runs for arguments of `shapes`, once the scalars among them are `broadcast`."""

    shapes: Shapes
    version: Version
    program: Program
    broadcast: list[tuple[int, tuple[int, ...]]]


class Computation:
    """Call it with one value for each parameter, or with `feed_dict={op or name: value}`."""

    @collector_paused()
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
        self._versions: list[Version] = []
        self._latest: _Call | None = None
        self._calls: dict[tuple[tuple[int, ...], ...], _Call] = {}
        self._shapes_of = [parameter.shape_of for parameter in self._parameters]
        self._compiles = 0
        self._reasons: list[str] = []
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
                self._latest = self._call_for([p.axes._extents for p in self._parameters], started)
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
            call = self._select(arrays) if self._is_open else self._latest
            assert call is not None
            program = call.program
            now = epoch.now
            if self._checked_in is not now:
                self.transformer._require_current(self._read)
                store.note_writes(self._unreported_writes, self._is_jitted)
            if fault_tests.get():
                exact = bind_lengths(self._pure.graph, self._feeds(call.shapes), are_free=False)
                require_finite(exact.graph, [*arrays, *call.version.state])
            if not program.is_atomic:
                results = store.run(program.run, arrays, written)
            elif not written:
                results = program.run(arrays)
            else:
                try:
                    store.writing = written
                    results = program.run(arrays)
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
        """Kernels, fused ops, memory and compiles, as of the latest call."""
        stats = self._program().stats
        assert self._latest is not None
        self._latest.version.call(self._latest.shapes)  # All the shapes of a program share these.
        stats.compiles, stats.recompiled_because = self._compiles, tuple(self._reasons)
        return stats

    def ir(self, stage: str | None = None) -> str:
        """The program as text at one stage of compilation, or by default at each in turn."""
        if stage == "graph" and self._latest is None:
            return str(self._pure.graph)
        later = self._program().stages()
        assert self._latest is not None
        stages = {"graph": self._latest.version.graph.__str__, **later}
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

    def _select(self, arrays: list[Array]) -> _Call:
        shapes = tuple(map(operator.call, self._shapes_of, arrays))
        if (call := self._calls.get(shapes)) is None:
            call = self._call_for(list(shapes), time.perf_counter())
            if len(self._calls) >= _MAX_CALLS:
                del self._calls[next(iter(self._calls))]
            self._calls[shapes] = call
        self._latest = call
        for position, shape in call.broadcast:
            arrays[position] = np.broadcast_to(arrays[position], shape)
        return call

    def _call_for(self, shapes: Shapes, started: float) -> _Call:
        for version in self._versions:
            if found := version.call(shapes):
                self._versions.remove(version)
                break
        else:
            version = self._compile(shapes, started)
            found = version.call(shapes)
            assert found is not None
        self._versions = [version, *self._versions[: MAX_PROGRAMS - 1]]
        program, wanted = found
        broadcast = [(at, shape) for at, shape in enumerate(wanted) if shape and not shapes[at]]
        return _Call(shapes, version, program, broadcast)

    def _feeds(self, shapes: Shapes) -> list[Fed]:
        return [
            Fed(p.label if p.is_open else "", p.axes, s)
            for p, s in zip(self._parameters, shapes, strict=True)
        ]

    @collector_paused()
    def _compile(self, shapes: Shapes, started: float) -> Version:
        pure, transformer = self._pure, self.transformer
        are_free = self._is_open and transformer._leaves_lengths_free(pure.graph)
        bound = bind_lengths(pure.graph, self._feeds(shapes), are_free)
        graph = verified(bound.graph, "binding")
        state = list(map(self._store.array, pure.tensors, graph.state))
        program = transformer._compile(graph, state)
        program.stats.compile_seconds = time.perf_counter() - started
        self._compiles += 1
        self._calls.clear()  # They would keep a program that is about to be dropped.
        if self._versions:
            exact = (
                f"the {transformer.transformer_name} transformer compiles this for exact lengths"
            )
            reason = self._versions[0].objection(shapes) if are_free else exact
            self._reasons = [*self._reasons[1 - MAX_PROGRAMS :], reason]
        return Version(bound, program, state, shapes)
