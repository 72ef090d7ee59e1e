"""One trace of a function, compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ngraph_ir.functional.arguments import Arguments
from ngraph_ir.functional.devices import Device
from ngraph_ir.functional.kernels import stand_in
from ngraph_ir.functional.leaves import is_array, is_number
from ngraph_ir.functional.state import require_current
from ngraph_ir.functional.tape import Tape, TracedNumber
from ngraph_ir.functional.tensors import Tensor, from_array
from ngraph_ir.functional.tracing import Trace
from ngraph_ir.functional.value_types import value_type
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer


class TracedProgram:
    """Serves the calls that have the signature of `arguments`, and numbers that `tape` accepts."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        paths: list[str],
        device: Device,
        transformer: Transformer,
        accepts_initial_state: bool,
    ) -> None:
        self.tape = tape = Tape(arguments.numbers)
        inputs: list[Op] = []
        numbers = map(tape.number, range(len(arguments.numbers)))

        def traced(leaf: Any, path: str) -> Any:
            if isinstance(leaf, Tensor):
                inputs.append(stand_in(leaf))
                inputs[-1]._asked_name = path
                return inputs[-1]
            return next(numbers) if is_number(leaf) else leaf

        args, kwargs = arguments.structure.unflatten(map(traced, arguments.leaves, paths))
        try:
            with Trace() as trace:
                leaves, self._structure = trees.flatten(function(*args, **kwargs))
        finally:
            tape.is_recording = False

        ops = {i: leaf for i, leaf in enumerate(leaves) if _needs_computing(leaf)}
        roots = [*ops.values(), *trace.effects(list(ops.values()))]
        if not accepts_initial_state:
            require_current(Op.ordered_ops(roots), transformer)
        self.computation = transformer.computation(roots, *inputs, *tape.parameters.values())
        self._launch = device.launcher(self.computation)
        self._fed_numbers = [position for position, _ in tape.parameters]
        self._tensors = [
            (i, index, value_type(op.axes, op.dtype, device), op._line)
            for index, (i, op) in enumerate(ops.items())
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
