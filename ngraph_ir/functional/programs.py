"""One trace of a function, compiled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

import numpy as np

from ngraph_ir.functional.arguments import Arguments
from ngraph_ir.functional.counted_results import CountedResults
from ngraph_ir.functional.devices import Device
from ngraph_ir.functional.draws import with_draws
from ngraph_ir.functional.free_lengths import on_axes, traced_lengths
from ngraph_ir.functional.leaves import is_array, is_number
from ngraph_ir.functional.lost_writes import OwnState, made_afresh, require_arguments_kept
from ngraph_ir.functional.program_cache import stand_in
from ngraph_ir.functional.signatures import TracedCall
from ngraph_ir.functional.tape import TracedNumber
from ngraph_ir.functional.tensors import Tensor, from_array
from ngraph_ir.functional.tracing import FunctionTrace
from ngraph_ir.functional.value_types import Lengths, value_type
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.watching import Key, Reads, Watch
from ngraph_ir.transformers.base import Transformer


class History:
    """What the traces of one function have in common."""

    def __init__(self) -> None:
        # An optimiser keeps its state by tensor, so an argument that it trains stays one op.
        self.written_arguments: dict[Hashable, Op] = {}
        self.own_state = OwnState()
        # The settings that have been seen to change. Traces take those that are floats as numbers.
        self.varying: set[Key] = set()


class _Traced:
    """The graph of one run of a function. `ops` are the results to compute, by position."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        paths: list[str],
        free_names: Collection[str],
        history: History,
        transformer: Transformer,
        varying: Collection[Key],
    ) -> None:
        self.call = call = TracedCall(arguments, paths)
        reads = Reads(varying, lambda getter: call.tape.record(getter, (), pin=False))
        self.inputs: dict[Hashable, Op] = {}
        numbers = map(call.tape.number, range(len(arguments.numbers)))

        def traced(leaf: Any, path: str) -> Any:
            if not isinstance(leaf, Tensor):
                return next(numbers) if is_number(leaf) else leaf
            key = len(self.inputs), path, leaf._type, leaf._lengths
            earlier = history.written_arguments.get(key)
            names = free_names if earlier is None else ()
            axes = Axes([call.free.traced(axis, axis._key in names, path) for axis in leaf.axes])
            op = self.inputs[key] = stand_in(leaf, axes) if earlier is None else earlier
            op._asked_name = path
            return op

        args, kwargs = arguments.structure.unflatten(map(traced, arguments.leaves, paths))
        try:
            with reads.noting(), FunctionTrace(transformer=transformer) as trace:
                self.leaves, self.structure = trees.flatten(function(*args, **kwargs))
            call.settings, call.has_varying_settings = Watch([reads]), bool(reads.numbers)
            call.tape.is_recording = False
            self._finish(trace)
        finally:
            call.tape.is_recording = False
            self.unset_axes = call.free.close()

    def _finish(self, trace: FunctionTrace) -> None:
        self.ops = {i: leaf for i, leaf in enumerate(self.leaves) if _needs_computing(leaf)}
        self.graph = trace.finished(list(self.ops.values()))
        valued = [op for op in self.graph.values if op._primitive.has_value]
        self.counted = CountedResults(valued)
        self.roots = with_draws([*self.graph.roots(), *self.counted.sizes], trace.first_serial)
        state = [op for op in Op.ordered_ops(self.roots) if op._is_state]
        self.new_state = [op for op in state if op._serial > trace.first_serial]
        # State keeps its shape, and an axis among the results its length.
        for op in self.new_state:
            with op._origin():
                _ = op.axes.full_lengths
        for leaf in self.leaves:
            if isinstance(leaf, Axis | Axes):
                if leaf._counts:
                    raise GraphError.at_source(
                        f"cannot return {leaf} from a jit function: the data decides its length",
                        hint="return ng.tensor_size of a tensor that has it",
                    )
                _ = Axes(leaf).full_lengths
        self.lengths = [traced_lengths(op.axes) for op in valued]


class TracedProgram:
    """Serves the calls that have the signature of `arguments`, and numbers that `tape` accepts.

    `result_lengths` tells which lengths it serves.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        paths: list[str],
        free_names: Collection[str],
        history: History,
        device: Device,
        transformer: Transformer,
        varying: Collection[Key],
    ) -> None:
        trace = partial(
            _Traced, function, arguments, paths, free_names, history, transformer, varying
        )
        traced = trace()
        if history.own_state.repeated(traced.new_state, traced.graph):
            # Another layer of the same name has its variables by now. One made inside has not.
            again = trace()
            if repeated := history.own_state.repeated(again.new_state, again.graph):
                raise made_afresh(repeated[0])
        graph, ops, leaves, inputs = traced.graph, traced.ops, traced.leaves, traced.inputs
        require_arguments_kept(list(inputs.values()), graph)

        self.call = traced.call
        self.tape = tape = traced.call.tape
        self._structure, self._counted, self._device = traced.structure, traced.counted, device
        roots, parameters = traced.roots, [*inputs.values(), *tape.parameters.values()]
        shapes = [op.axes._extents for op in parameters]
        if self.call.free.has_symbols:
            copies = on_axes([*roots, *parameters], traced.unset_axes, {})
            roots, parameters = copies[: len(roots)], copies[len(roots) :]
        self.computation = transformer.computation(roots, *parameters)
        self.computation._is_jitted = True
        self.compile(shapes)
        self._counted_compiles = 1
        self.result_lengths = self.call.free.results(traced.lengths)
        history.own_state.add(traced.new_state)
        # An optimiser's state has pinned the lengths of the argument that it belongs to.
        kept = set(parameters).intersection(graph.finals)
        history.written_arguments |= {key: op for key, op in inputs.items() if op in kept}
        self._launch = device.launcher(self.computation)
        self._fed_numbers = [position for position, _ in tape.parameters]
        numbered = enumerate(ops.items(), len(graph.prints))
        valued = [(index, i, op) for index, (i, op) in numbered if op._primitive.has_value]
        self._tensors = [
            (i, index, value_type(op.axes, op.dtype, device), op._line, at)
            for at, (index, i, op) in enumerate(valued)
        ]
        self._numbers = [
            (i, leaf.position)
            for i, leaf in enumerate(leaves)
            if isinstance(leaf, TracedNumber) and leaf.tape is tape
        ]
        self._fixed = [
            None if i in ops else from_array(leaf, device) if is_array(leaf) else leaf
            for i, leaf in enumerate(leaves)
        ]

    def compile(self, shapes: list[Lengths]) -> None:
        """For tensors of these shapes, without running."""
        scalars = [()] * (len(self.computation._parameters) - len(shapes))
        self.computation._select([np.broadcast_to(0, shape) for shape in shapes + scalars])

    def new_compiles(self) -> tuple[int, tuple[str, ...]]:
        """How many there have been since the trace or the last such question, and their reasons."""
        stats = self.computation.stats
        count, self._counted_compiles = stats.compiles - self._counted_compiles, stats.compiles
        return count, stats.recompiled_because[-count:] if count else ()

    def run(self, buffers: list[Any], numbers: list[Any], lengths: list[Lengths]) -> Any:
        """`numbers` are those that the tape has replayed, and `lengths` those of the results."""
        results = self._launch(*buffers, *[numbers[position] for position in self._fed_numbers])
        if self._counted:
            lengths = self._counted.completed(lengths, results, self._device)
        leaves = self._fixed.copy()
        for i, index, kind, line, at in self._tensors:
            leaves[i] = Tensor(kind, lengths[at], results[index], line)
        for i, position in self._numbers:
            leaves[i] = numbers[position]
        return self._structure.unflatten(leaves)


def _needs_computing(leaf: Any) -> bool:
    return isinstance(leaf, Op) and not isinstance(leaf, Tensor)
