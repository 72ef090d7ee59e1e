"""One trace of a function, compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ngraph_ir.functional.arguments import Arguments
from ngraph_ir.functional.devices import Device
from ngraph_ir.functional.draws import with_draws
from ngraph_ir.functional.leaves import is_array, is_number
from ngraph_ir.functional.lost_writes import OwnState, made_afresh, require_arguments_kept
from ngraph_ir.functional.program_cache import stand_in
from ngraph_ir.functional.tape import Tape, TracedNumber
from ngraph_ir.functional.tensors import Tensor, from_array
from ngraph_ir.functional.tracing import FunctionTrace
from ngraph_ir.functional.value_types import value_type
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer


class History:
    """What the traces of one function have in common."""

    def __init__(self) -> None:
        # An optimiser keeps its state by tensor, so an argument that it trains stays one op.
        self.written_arguments: dict[Hashable, Op] = {}
        self.own_state = OwnState()


class _Traced:
    """The graph of one run of a function. `ops` are the results to compute, by position."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        paths: list[str],
        history: History,
        transformer: Transformer,
    ) -> None:
        self.tape = tape = Tape(arguments.numbers)
        self.inputs: dict[Hashable, Op] = {}
        numbers = map(tape.number, range(len(arguments.numbers)))

        def traced(leaf: Any, path: str) -> Any:
            if not isinstance(leaf, Tensor):
                return next(numbers) if is_number(leaf) else leaf
            key = len(self.inputs), path, leaf._type
            op = self.inputs[key] = history.written_arguments.get(key, stand_in(leaf))
            op._asked_name = path
            return op

        args, kwargs = arguments.structure.unflatten(map(traced, arguments.leaves, paths))
        try:
            with FunctionTrace(transformer=transformer) as trace:
                self.leaves, self.structure = trees.flatten(function(*args, **kwargs))
        finally:
            tape.is_recording = False
        self.ops = {i: leaf for i, leaf in enumerate(self.leaves) if _needs_computing(leaf)}
        self.graph = trace.finished(list(self.ops.values()))
        self.roots = with_draws(self.graph.roots(), trace.first_serial)
        state = [op for op in Op.ordered_ops(self.roots) if op._is_state]
        self.new_state = [op for op in state if op._serial > trace.first_serial]


class TracedProgram:
    """Serves the calls that have the signature of `arguments`, and numbers that `tape` accepts."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        paths: list[str],
        history: History,
        device: Device,
        transformer: Transformer,
    ) -> None:
        traced = _Traced(function, arguments, paths, history, transformer)
        if history.own_state.repeated(traced.new_state, traced.graph):
            # Another layer of the same name has its variables by now. One made inside has not.
            again = _Traced(function, arguments, paths, history, transformer)
            if repeated := history.own_state.repeated(again.new_state, again.graph):
                raise made_afresh(repeated[0])
        graph, ops, leaves, inputs = traced.graph, traced.ops, traced.leaves, traced.inputs
        require_arguments_kept(list(inputs.values()), graph)

        self.tape = tape = traced.tape
        self._structure = traced.structure
        parameters = [*inputs.values(), *tape.parameters.values()]
        self.computation = transformer.computation(traced.roots, *parameters)
        self.computation._is_jitted = True
        history.own_state.add(traced.new_state)
        history.written_arguments |= {key: op for key, op in inputs.items() if op in graph.finals}
        self._launch = device.launcher(self.computation)
        self._fed_numbers = [position for position, _ in tape.parameters]
        self._tensors = [
            (i, index, value_type(op.axes, op.dtype, device), op._line)
            for index, (i, op) in enumerate(ops.items(), len(graph.prints))
            if op._primitive.has_value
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

    def run(self, buffers: list[Any], numbers: list[Any]) -> Any:
        """`numbers` are those that the tape has replayed."""
        results = self._launch(*buffers, *[numbers[position] for position in self._fed_numbers])
        leaves = self._fixed.copy()
        for i, index, kind, line in self._tensors:
            leaves[i] = Tensor(kind, results[index], line)
        for i, position in self._numbers:
            leaves[i] = numbers[position]
        return self._structure.unflatten(leaves)


def _needs_computing(leaf: Any) -> bool:
    return isinstance(leaf, Op) and not isinstance(leaf, Tensor)
