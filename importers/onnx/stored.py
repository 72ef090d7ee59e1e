"""Which Constant nodes hold weights, and names for inner tensors that no other tensor has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Mapping
from dataclasses import replace

import numpy as np

from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Subnet, Weight, nested_nodes, with_subnets
from ngraph_ir.importers.uses import Use, Uses
from ngraph_ir.op_graph.dtypes import Array, is_float


def with_all_weights(net: Net, outermost: Container[str]) -> Net:
    """`outermost` has the results of the nodes that lie in no subgraph and no function."""
    graph = _Renaming(Subnet(net.nodes, list(net.inputs), net.outputs, net.weights)).graph
    net = replace(net, nodes=graph.nodes)
    if weights := _weights_in_constants(net, outermost):
        graph = _with_weights(graph, weights, {})
    return replace(net, nodes=graph.nodes, weights=graph.weights)


def _floats(node: NetNode) -> Array | None:
    """The array of a Constant node. A scalar is no weight."""
    if node.op_type != "Constant" or not len(node.attributes) == len(node.outputs) == 1:
        return None
    ((form, value),) = node.attributes.items()
    if form == "value_floats" and isinstance(value, list):
        return np.array(value, np.float32) if all(type(x) is float for x in value) else None
    is_array = form in ("value", "sparse_value") and isinstance(value, np.ndarray)
    return value if is_array and value.ndim and is_float(value.dtype) else None


def _weights_in_constants(net: Net, outermost: Container[str]) -> dict[str, Weight]:
    """Some exporters write no initializers, for the whole model or for its scripted parts.

    Where there are initializers, Constant nodes are otherwise the model's fixed tables.
    """
    has_initializers = any(is_float(each.value.dtype) for each in net.weights.values())
    found = {
        node.outputs[0]: Weight(value)
        for node in nested_nodes(net.nodes)
        if (value := _floats(node)) is not None
        if not (has_initializers and node.outputs[0] in outermost)
    }
    if not found:
        return {}
    uses = Uses(net, {**net.weights, **found})
    in_layers = {name for name in found if Use.LAYER in uses[name]}
    if has_initializers and not in_layers:
        return {}
    # One element is a plain number, unless it is a layer's bias.
    learned = in_layers | _biases(net, in_layers)
    return {name: each for name, each in found.items() if each.value.size > 1 or name in learned}


def _biases(net: Net, weights: set[str]) -> set[str]:
    """What is added to a product with one of `weights`."""
    nodes = list(nested_nodes(net.nodes))
    layers = [n for n in nodes if n.op_type in ("MatMul", "Gemm") and weights & {*n.inputs}]
    products = {name for node in layers for name in node.outputs}
    sums = [node for node in nodes if node.op_type == "Add" and products & {*node.inputs}]
    return {name for node in layers + sums for name in node.inputs}


def _with_weights(
    graph: Subnet, weights: Mapping[str, Weight], done: dict[Subnet, Subnet]
) -> Subnet:
    if graph not in done:
        own = {name: weights[name] for n in graph.nodes for name in n.outputs if name in weights}
        nodes = [
            with_subnets(node, lambda _, subnet: _with_weights(subnet, weights, done))
            for node in graph.nodes
            if own.keys().isdisjoint(node.outputs)
        ]
        done[graph] = replace(graph, nodes=nodes, weights={**graph.weights, **own})
    return done[graph]


class _Renaming:
    """Each subgraph has names of its own, so two branches may both have a `w`.

    Such a tensor becomes `node/attribute/w`. The outermost graph keeps its names.
    """

    def __init__(self, graph: Subnet) -> None:
        self.graph = graph
        self._done: dict[Subnet, Subnet] = {}
        if subnets := {each for node in nested_nodes(graph.nodes) for each in node.subnets}:
            self._counts = Counter(name for each in (graph, *subnets) for name in each.own_names)
            self.graph = replace(graph, nodes=[self._node(node, str) for node in graph.nodes])

    def _node(self, node: NetNode, rename: Callable[[str], str]) -> NetNode:
        def inner(attribute: str, subnet: Subnet) -> Subnet:
            return self._subnet(subnet, f"{node.name}/{attribute}", rename)

        inputs, outputs = (list(map(rename, names)) for names in (node.inputs, node.outputs))
        return replace(with_subnets(node, inner), inputs=inputs, outputs=outputs)

    def _subnet(self, subnet: Subnet, path: str, outer: Callable[[str], str]) -> Subnet:
        if subnet not in self._done:
            own = {name: self._distinct(name, path) for name in subnet.own_names}

            def rename(name: str) -> str:
                return own.get(name) or outer(name)

            self._done[subnet] = Subnet(
                [self._node(node, rename) for node in subnet.nodes],
                list(map(rename, subnet.inputs)),
                list(map(rename, subnet.outputs)),
                {rename(name): weight for name, weight in subnet.weights.items()},
            )
        return self._done[subnet]

    def _distinct(self, name: str, path: str) -> str:
        if self._counts[name] == 1:
            return name
        wanted = chosen = f"{path}/{name}"
        while chosen in self._counts:
            chosen = f"{wanted}_{self._counts[wanted]}"
            self._counts[wanted] += 1
        self._counts[chosen] = 1
        return chosen
