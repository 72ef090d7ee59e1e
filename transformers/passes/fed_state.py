"""Makes feeding state one of the call's writes, so that a call that fails leaves it as it was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ngraph_ir.op_graph.control.body import copied
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.rebuild import rebuilt_as
from ngraph_ir.transformers.passes.graph import Graph, Input
from ngraph_ir.transformers.passes.purify import Purified


def with_fed_state(pure: Purified, parameters: Sequence[Op]) -> Purified:
    """The graph with one argument for each parameter. That of state takes its old value's place."""
    if not any(op._is_state for op in parameters):
        return pure
    graph, placeholders = pure.graph, iter(pure.graph.arguments)
    positions = {tensor: position for position, tensor in enumerate(pure.tensors)}
    arguments: dict[Op, Op] = {}
    fed: dict[int, Op] = {}
    for number, parameter in enumerate(parameters):
        old = graph.state[positions[parameter]] if parameter._is_state else next(placeholders)
        assert isinstance(old._primitive, Input)
        argument = replace(old._primitive, position=number, is_state=False)
        arguments[old] = rebuilt_as(old, argument, ())
        if parameter._is_state:
            fed[positions[parameter]] = arguments[old]
    graph = graph.with_outputs(copied(graph.outputs, {op: op for op in graph.state} | arguments))
    updates = dict(sorted((fed | graph.updates).items()))
    return replace(
        pure, graph=Graph(tuple(arguments.values()), graph.state, graph.results, updates)
    )
