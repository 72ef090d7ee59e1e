"""The interface for transformers in other packages, which shows them none of the private IR."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import Array, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.base import Transformer
from ngraph_ir.transformers.calls import current_call
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.program import Program, commit


class Node:
    """One value of a function to compile. Its array is laid out as `axes`, which have lengths."""

    kind: str
    """The op's name, such as "add" or "dot"; "input" for one of the function's inputs."""
    args: tuple[Node, ...]
    axes: Axes
    dtype: DType

    def __init__(self, op: Op, args: tuple[Node, ...]) -> None:
        self.kind = "input" if isinstance(op._primitive, Input) else op._primitive.label
        self.args, self.axes, self.dtype = args, op.axes, op.dtype
        self._op = op

    def evaluate(self, *values: Array) -> Array:
        """The value by NumPy, from those of `args`."""
        with np.errstate(all="ignore"):
            return np.asarray(self._op._primitive.reference(self._op, *values))

    def __repr__(self) -> str:
        return f"<{self.kind} {self._op._describe()}>"


class PluginTransformer(Transformer):
    """The base of a transformer in another package, which only has to define `compile`."""

    @abstractmethod
    def compile(
        self, inputs: Sequence[Node], steps: Sequence[Node], outputs: Sequence[Node]
    ) -> Callable[..., Sequence[Array]]:
        """A function from one array for each of `inputs` to one for each of `outputs`.

        `steps` are all the other nodes, each after its arguments. The function must not change
        its arrays, but may return them or views of them.
        """

    def _compile(self, graph: Graph, state: Sequence[Array]) -> Program:
        nodes: dict[Op, Node] = {}
        for op in graph.ops():
            nodes[op] = Node(op, tuple(nodes[arg] for arg in op.args))
        inputs = [nodes[op] for op in (*graph.arguments, *graph.state)]
        steps = list(nodes.values())[len(inputs) :]
        function = self.compile(inputs, steps, [nodes[op] for op in graph.outputs])
        return _PluginProgram(graph, state, function)


class _PluginProgram(Program):
    def __init__(
        self, graph: Graph, state: Sequence[Array], function: Callable[..., Sequence[Array]]
    ) -> None:
        super().__init__()
        self._graph, self._state, self._function = graph, state, function

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        with current_call.get().interruptible():
            values = list(map(np.asarray, self._function(*arguments, *self._state)))
        given = [(value.shape, value.dtype.name) for value in values]
        wanted = [(op.axes._extents, op.dtype.name) for op in self._graph.outputs]
        if given != wanted:
            raise GraphError(f"the compiled function must give {wanted}, but gave {given}")
        return commit(self._graph, self._state, values)
