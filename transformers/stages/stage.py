"""One cut as a graph of its own, in which each count is a free length."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from ngraph_ir.caching.routes import Launch
from ngraph_ir.collector import collector_paused
from ngraph_ir.forking import make_lock
from ngraph_ir.op_graph.axes import Axes, Axis, CountedAxis, FrozenAxis, renamed_axis
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.counts import MAX_COUNT, MAX_COUNTED_BYTES
from ngraph_ir.op_graph.errors import CheckError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt, rebuilt_as
from ngraph_ir.op_graph.walk import post_order
from ngraph_ir.runtime.guards import Shapes
from ngraph_ir.settings import fault_tests
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.debugging import require_finite
from ngraph_ir.transformers.fingerprints import fingerprint
from ngraph_ir.transformers.passes.binding import Bound, Fed, bind_lengths
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.stages.cutting import Cut, has_counted_lengths
from ngraph_ir.transformers.stages.recording import active_recorder
from ngraph_ir.transformers.stages.values import Values
from ngraph_ir.transformers.state import Held
from ngraph_ir.transformers.versions import MAX_PROGRAMS, Binding, Order, Version, Versions


class BackEnd(Protocol):
    """What stages ask of a transformer."""

    _is_concurrent: bool

    def _back_end(self, graph: Graph, state: Sequence[Any]) -> BackEnd: ...

    def _version(self, order: Order) -> Version: ...

    def _leaves_lengths_free(self, graph: Graph) -> bool: ...


class Setting(NamedTuple):
    """What all the stages of a graph share. `axes` are those that the arguments decide, and
    `shards` the arguments of which each process is given a part. `compiled` gets the reason for
    each compile, which is empty for a stage's first."""

    transformer: BackEnd
    graph: Graph
    state: Sequence[Held]
    axes: Sequence[Axis]
    shards: Sequence[Op]
    compiled: list[str]
    is_fleeting: bool


class UnsuitedRegion(Exception):
    """A stage refuses its lengths, and the cause may lie in a body that would not have run."""


class NotStored(Exception):
    """The disk cache cannot hold this step."""


class Stage:
    """The last one gives the outputs of the whole graph, and makes its writes."""

    def __init__(self, cut: Cut, setting: Setting, is_last: bool = False) -> None:
        self._setting, self._inputs = setting, list(cut.inputs)
        self.results = list(setting.graph.results if is_last else cut.results)
        self.versions, self._compiling = Versions(), make_lock()
        self._free: dict[Op, Axis] = {}
        self._has_counted_regions = False
        # The latest shapes for which it has raised `UnsuitedRegion`, and tried to `prepare`.
        self._unsuited: deque[Shapes] = deque(maxlen=MAX_PROGRAMS)
        self._tried: deque[Shapes] = deque(maxlen=MAX_PROGRAMS)
        self._graph, self._state = self._own_graph(setting.graph.updates if is_last else {})
        self._counts = list(self._free)

    def _own_graph(self, updates: Mapping[int, Op]) -> tuple[Graph, list[Held]]:
        whole, axes = self._setting.graph, AxisMap(self._uncounted)
        done: dict[Op, Op] = {}
        for position, op in enumerate(self._inputs):
            is_sparse = isinstance(op._primitive, Input) and op._primitive.is_sparse
            given = Input(position, False, Axes(map(axes, op.axes)), op.dtype, is_sparse)
            done[op] = rebuilt_as(op, given, ())
        roots = [*self.results, *updates.values(), *(whole.state[at] for at in updates)]
        state: dict[int, Op] = {}
        for op in post_order(roots, lambda op: () if op in done else op.args):
            if op in done:
                continue
            if isinstance(op._primitive, Input):
                done[op] = rebuilt_as(
                    op, dataclasses.replace(op._primitive, position=len(state)), ()
                )
                state[op._primitive.position] = done[op]
            else:
                done[op] = rebuilt(op, [done[arg] for arg in op.args], axes)
                self._has_counted_regions |= has_counted_lengths(op)
        graph = Graph(
            tuple(done[op] for op in self._inputs),
            tuple(state.values()),
            tuple(done[op] for op in self.results),
            {number: done[updates[at]] for number, at in enumerate(state) if at in updates},
        )
        return graph, [self._setting.state[at] for at in state]

    def _uncounted(self, axis: Axis) -> Axis:
        if not isinstance(axis, CountedAxis):
            return axis
        free = self._free.setdefault(axis.count, FrozenAxis(None, axis.name))
        return free if free == axis else renamed_axis(free, axis.name)

    def run(self, values: Values, whole_shapes: Shapes = ()) -> list[Any]:
        """`whole_shapes` are those of its inputs, if their values are shards."""
        arguments = [values[op] for op in self._inputs]
        shapes = self._shapes(values, whole_shapes or [argument.shape for argument in arguments])
        binding = self.versions.bound.get(shapes) or self._bind(shapes)
        self.versions.latest = binding
        if fault_tests.get():
            exact = bind_lengths(self._graph, self._feeds(shapes), are_free=False)
            require_finite(exact.graph, [*arguments, *self._state])
        if recorder := active_recorder.get():
            recorder.watch(binding.program)
        return binding.program.run(arguments)

    def prepare(self, values: Values) -> None:
        """Compiles for a branch that is not taken, if its lengths are known and it fits them."""
        if self.versions.latest is None and all(op in values for op in self._inputs + self._counts):
            with contextlib.suppress(GraphError, UnsuitedRegion):
                shapes = self._shapes(values, [values[op].shape for op in self._inputs])
                if shapes not in self._tried:
                    self._tried.append(shapes)
                    self._bind(shapes)

    def as_data(self, number: Callable[[Op], int]) -> Launch:
        """Raises NotStored. It need not have been compiled."""
        if (latest := self.versions.latest) is not None:
            digest = latest.version.digest
        else:
            ranks = [1] * (len(self._setting.axes) + len(self._counts))
            ranks += [len(op.axes) for op in self._graph.arguments]
            found = fingerprint(self._graph, self._feeds([(0,) * rank for rank in ranks]))
            digest = found and found.digest
        if digest is None:
            raise NotStored
        inputs, results, counts = (
            list(map(number, ops)) for ops in (self._inputs, self.results, self._counts)
        )
        return Launch(digest, inputs, results, bool(self._state), counts, MAX_COUNT)

    def _shapes(self, values: Values, of_inputs: Shapes) -> tuple[tuple[int, ...], ...]:
        lengths = (*values.lengths, *map(values.count, self._counts))
        return (*zip(lengths), *of_inputs)

    def _feeds(self, shapes: Shapes) -> list[Fed]:
        labelled = [("the call", Axes(axis)) for axis in self._setting.axes]
        labelled += [(f"the count at {op._line}", Axes(axis)) for op, axis in self._free.items()]
        labelled += [(op._describe(), op.axes) for op in self._graph.arguments]
        return [Fed(*pair, shape) for pair, shape in zip(labelled, shapes, strict=True)]

    def _bind(self, shapes: tuple[tuple[int, ...], ...]) -> Binding:
        if shapes in self._unsuited:
            raise UnsuitedRegion
        if (binding := self.versions.bind(shapes)) is not None:
            return binding
        with current_call.get().interruptible():
            try:
                with self._compiling:
                    versions = self.versions
                    return versions.bind(shapes) or versions.add(self._compile(shapes), shapes)
            except (GraphError, UnsuitedRegion) as error:
                # The call may go on, and would be stopped if this were raised from within.
                refusal = error
        try:
            raise refusal
        finally:
            del refusal  # A cycle through its traceback would keep the call's arrays.

    @collector_paused()
    def _compile(self, shapes: Shapes) -> Version:
        started = time.perf_counter()
        transformer, feeds = self._setting.transformer, self._feeds(shapes)
        are_free = transformer._leaves_lengths_free(self._graph)
        unsuited = self._unsuited if self._has_counted_regions else None
        bind = partial(_bound, self._graph, feeds, are_free, bool(self._counts), unsuited)
        back_end = transformer._back_end(self._graph, self._state)
        order = Order(self._graph, feeds, self._state, bind, self._setting.is_fleeting)
        version = back_end._version(order)
        version.program.stats.compile_seconds = time.perf_counter() - started
        self._setting.compiled.append(self.versions.objection(shapes, transformer, are_free))
        return version


def _bound(
    graph: Graph,
    feeds: Sequence[Fed],
    are_free: bool,
    has_counts: bool,
    unsuited: deque[Shapes] | None,
) -> Bound:
    """`unsuited` takes the shapes that a stage with counted regions refuses."""
    try:
        bound = bind_lengths(graph, feeds, are_free)
    except GraphError as error:
        if unsuited is None:
            raise
        unsuited.append(tuple([feed.shape for feed in feeds]))
        raise UnsuitedRegion from error
    _require_shapes(feeds)
    if has_counts:
        _require_sizes(bound.graph)
    return bound


def _require_shapes(feeds: Sequence[Fed]) -> None:
    """A trip of a loop may have left a value that does not fit the next."""
    for fed in feeds:
        if any(axis._differs(n) for axis, n in zip(fed.axes, fed.shape, strict=True)):
            raise IncompatibleAxesError(f"{fed.label} has been given the shape {fed.shape}")


def _require_sizes(graph: Graph) -> None:
    """The comparisons become guards, so no later call that does not fit gets past them either."""
    ops = list(with_nested(graph.ops()))
    for length, op in {n: each for each in ops for n in each.axes._lengths}.items():
        if length < 0:
            with op._origin():
                raise CheckError.at_source(f"the computed length {int(length)} is negative")
    stored = [*(op for op in ops if not isinstance(op._primitive, Broadcast)), *graph.outputs]
    for op in {(each.axes._lengths, each.dtype): each for each in stored}.values():
        if op.axes._size > MAX_COUNTED_BYTES // op.dtype.itemsize:
            with op._origin():
                raise CheckError.at_source(
                    f"a tensor of the shape {op.axes.lengths} is past the limit of "
                    f"{MAX_COUNTED_BYTES // 2**30} GiB for one whose length is computed"
                )
