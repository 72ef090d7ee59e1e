"""A callable that runs a graph on a transformer."""

from __future__ import annotations

import dataclasses
import operator
import time
import weakref
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ngraph_ir.caching.routes import Arm, Launch, Route
from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.built_from import outdated, settings_under
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError, did_you_mean
from ngraph_ir.op_graph.op import Op
from ngraph_ir.runtime.guards import Shapes
from ngraph_ir.settings import fault_tests
from ngraph_ir.transformers.changes import epoch
from ngraph_ir.transformers.debugging import require_finite
from ngraph_ir.transformers.feeding import in_order
from ngraph_ir.transformers.passes.binding import Fed, bind_lengths, require_decidable
from ngraph_ir.transformers.passes.fed_state import with_fed_state
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.purify import purify
from ngraph_ir.transformers.profiling import Profile, profiled
from ngraph_ir.transformers.program import Program, Stats
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.transformers.stages.cutting import needs_stages
from ngraph_ir.transformers.stages.program import StagedProgram
from ngraph_ir.transformers.stages.stage import Setting
from ngraph_ir.transformers.stages.uncounting import without_costly_counts
from ngraph_ir.transformers.versions import Binding, CompileLog, Order, Version, Versions

if TYPE_CHECKING:
    from ngraph_ir.transformers.base import Transformer


class Computation:
    """Call it with one value for each parameter, or with `feed_dict={op or name: value}`."""

    # Whether the data decides lengths in it.
    _is_staged = False

    @collector_paused()
    def __init__(self, transformer: Transformer, signature: Signature) -> None:
        started = time.perf_counter()
        self.transformer = transformer
        self._store, self._turns = transformer._state, transformer._turns
        self._compiling = make_lock()
        self._signature = signature
        self._pack = signature.pack
        self._settings = settings_under(signature.results)
        # The passes leave cycles behind, which must not keep the transformer's memory.
        owner = weakref.proxy(transformer)
        pure = purify(signature.results, signature.parameters, lambda: owner._random_key())
        pure = with_fed_state(pure, signature.parameters)
        if needs_stages(pure.graph):
            are_free = transformer._leaves_lengths_free(pure.graph)
            pure = dataclasses.replace(pure, graph=without_costly_counts(pure.graph, are_free))
            self._is_staged = needs_stages(pure.graph)
        self._pure = pure
        self._parameters = [
            transformer._parameter(op, axes)
            for op, axes in zip(signature.parameters, pure.parameter_axes, strict=True)
        ]
        self._acceptors = list(map(transformer._acceptor, self._parameters))
        self._is_open = any(parameter.is_open for parameter in self._parameters)
        self._versions, self._log = Versions(), CompileLog()
        self._shapes_of = [parameter.shape_of for parameter in self._parameters]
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
        self._store.require_idle(only_reads=True)
        with self._turns.reading():
            transformer._require_current(self._read)
        if not self._is_open:
            self._bind(tuple([p.axes._extents for p in self._parameters]), started)
        self._store.claim(self._written)

    def __call__(self, *values: Any, feed_dict: Mapping[Op | str, Any] | None = None) -> Any:
        if self._settings is not None and (changed := self._settings.changed()):
            raise outdated(changed)
        parameters = self._parameters
        given: Sequence[Any] = values
        if feed_dict is not None or len(values) != len(parameters):
            given = in_order(parameters, values, feed_dict)
        arrays = list(map(operator.call, self._acceptors, given))
        if self._store.calls:
            self._store.require_idle(only_reads=not self._written)
        call = self._select(arrays) if self._is_open else self._versions.latest
        assert call is not None
        is_reader = call.program.is_reentrant and not self._written
        results = (self._turns.read if is_reader else self._turns.write)(self._run, call, arrays)
        if self._pure.prefixes:
            self._pure.show(results)
        return self._pack(results)

    def _run(self, call: Binding, arrays: list[Array]) -> list[Array]:
        store, written, program, now = self._store, self._written, call.program, epoch.now
        if self._checked_in is not now:
            self.transformer._require_current(self._read)
            store.note_writes(self._unreported_writes, self._is_jitted)
        if fault_tests.get() and not self._is_staged:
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
        return results

    def __reduce__(self) -> NoReturn:
        self.transformer.__reduce__()

    @property
    def stats(self) -> Stats:
        """Kernels, fused ops, memory and compiles, as of the latest call."""
        stats = self._program().current_stats()
        stats.compiles, stats.recompiled_because = self._log.count, self._log.reasons
        return stats

    def ir(self, stage: str | None = None) -> str:
        """The program as text at one stage of compilation, or by default at each in turn."""
        latest = self._versions.latest
        if stage == "graph" and latest is None:
            return str(self._pure.graph)
        later = self._program().stages()
        assert latest is not None
        stages = {"graph": latest.version.bound().graph.__str__, **later}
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
        with self._turns.writing():
            self(*values, feed_dict=feed_dict)
            recorder = self._program().recorder()
            return profiled(lambda: self(*values, feed_dict=feed_dict), calls, recorder)

    def _program(self) -> Program:
        if self._versions.latest is None:
            raise GraphError("nothing is compiled yet: the first call decides the unset lengths")
        return self._versions.latest.current()

    def _route(self) -> Route | None:
        """How a call that has been made can be made from the disk cache alone, if it can."""
        latest, pure = self._versions.latest, self._pure
        if latest is None or pure.prefixes or set(pure.tensors) - {self.transformer._key}:
            return None
        graph, version, draws = pure.graph, latest.version, bool(pure.tensors)
        if isinstance(version.program, StagedProgram):
            main = version.program.as_data()
            return main and Route(version.domain, main, draws)
        if version.digest is None:
            return None
        arguments = range(len(graph.arguments))
        results = range(len(arguments), len(arguments) + len(graph.results))
        launch = Launch(version.digest, arguments, results, draws)
        return Route(None, Arm(arguments, [(launch, ())], results), draws)

    def _select(self, arrays: list[Array]) -> Binding:
        versions, shapes = self._versions, tuple(map(operator.call, self._shapes_of, arrays))
        call = versions.latest = versions.bound.get(shapes) or self._bind(
            shapes, time.perf_counter()
        )
        for position, shape in call.broadcast:
            arrays[position] = np.broadcast_to(arrays[position], shape)
        return call

    @collector_paused()
    def _compile(self, order: Order, back_end: Transformer, started: float) -> Version:
        shapes = [feed.shape for feed in order.feeds]
        if self._is_staged:
            bound, feeds = order.bind(), order.feeds
            axes = [feeds[parameter].axes[dimension] for parameter, dimension in bound.deciders]
            pairs = zip(order.graph.arguments, self._parameters, strict=True)
            shards = [op for op, parameter in pairs if parameter.takes_shard]
            setting = Setting(
                back_end, order.graph, order.state, axes, shards, [], order.is_fleeting
            )
            program = StagedProgram(setting, self._log)
            version = Version.of(bound._replace(graph=order.graph), program, order.state, shapes)
        else:
            version = back_end._version(order)
        version.program.stats.compile_seconds = time.perf_counter() - started
        self._log.add(self._versions.objection(shapes, self.transformer, self._are_lengths_free()))
        return version

    def _bind(self, shapes: tuple[tuple[int, ...], ...], started: float) -> Binding:
        """Other calls go on meanwhile, if the back end allows that."""
        versions, latest = self._versions, self._versions.latest
        if latest is not None:
            bind = partial(versions.bind, shapes)
            if binding := bind() if latest.program.is_reentrant else self._turns.write(bind):
                return binding
        order = self._order(shapes)
        back_end = self.transformer._back_end(order.graph, order.state)
        with self._compiling if back_end._is_concurrent else self._turns.writing():
            return versions.bind(shapes) or versions.add(
                self._compile(order, back_end, started), shapes
            )

    def _feeds(self, shapes: Shapes) -> list[Fed]:
        return [
            Fed(p.label if p.is_open else "", p.axes, s)
            for p, s in zip(self._parameters, shapes, strict=True)
        ]

    def _are_lengths_free(self) -> bool:
        graph = self._pure.graph
        return self._is_open and (self._is_staged or self.transformer._leaves_lengths_free(graph))

    @collector_paused()
    def _order(self, shapes: Shapes) -> Order:
        graph, feeds = self._pure.graph, self._feeds(shapes)
        # Each stage binds all but the inputs for itself.
        to_bind = Graph(graph.arguments, graph.state, (), {}) if self._is_staged else graph
        bind = cache(partial(bind_lengths, to_bind, feeds, self._are_lengths_free()))
        held = graph.state if all(op.axes._are_set for op in graph.state) else bind().graph.state
        state = list(map(self._store.array, self._pure.tensors, held))
        return Order(graph, feeds, state, bind, self._signature.is_fleeting)
