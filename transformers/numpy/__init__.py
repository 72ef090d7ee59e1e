"""The reference transformer: it interprets the graph as written, one NumPy call after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.host_call import is_users_function
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.memory import out_of_memory, require_addressable
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.program import Program, commit

__all__ = ["NumPyTransformer"]


class NumPyTransformer(Transformer):
    """Slow and plain: the oracle for the other back ends."""

    transformer_name = "numpy"
    _is_concurrent = True

    def _compile(self, graph: Graph, state: Sequence[Array]) -> Program:
        return _Interpreter(graph, state)


class _Interpreter(Program):
    is_reentrant = True

    def __init__(self, graph: Graph, state: Sequence[Array]) -> None:
        super().__init__()
        self._graph = graph
        self._state = state
        self._steps = [op for op in graph.ops() if not isinstance(op._primitive, Input)]
        self._uses = Counter([*graph.outputs, *(arg for op in self._steps for arg in op.args)])
        self.stats.kernels = len(self._steps)

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        graph, uses = self._graph, self._uses.copy()
        values = dict(zip(graph.arguments + graph.state, [*arguments, *self._state], strict=True))
        call = current_call.get()
        with call.interruptible(), np.errstate(all="ignore"):
            for op in self._steps:
                call.pause()
                values[op] = _compute(op, [values[arg] for arg in op.args])
                for arg in op.args:
                    uses[arg] -= 1
                    if not uses[arg]:
                        del values[arg]
        return commit(graph, self._state, [values[op] for op in graph.outputs])


def _compute(op: Op, values: list[Array]) -> Array:
    require_addressable(op)
    try:
        return np.asarray(op._primitive.reference(op, *values))
    except MemoryError:
        if any(map(is_users_function, with_nested([op]))):
            raise
        raise out_of_memory(op) from None
