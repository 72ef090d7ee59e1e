"""Puts a net's narrow tensors into their carriers, and tells the nodes that must know the type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Subnet, Weight, nested_nodes, with_subnets
from ngraph_ir.importers.onnx.narrow import carrier, is_narrow
from ngraph_ir.importers.onnx.types import narrow_code, stored_dtype
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.walk import post_order

_MOVING = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Slice", "Split", "Concat", "Pad", "Gather", "GatherElements", "GatherND"),
)
_QUANTIZING = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_GATHERING = "com.microsoft.GatherBlockQuantized"
# Their results follow from the values alone.
_READING = ("Cast", "DequantizeLinear", "com.microsoft.DequantizeLinear", "Shape", "Size")
_KNOWING = {*_MOVING, *_QUANTIZING, *_READING, _GATHERING, "CastLike"}


def with_carriers(net: Net) -> Net:
    """A node that can do nothing with a narrow tensor gets an op type that no entry has."""
    types = {
        name: each.dtype
        for name, each in net.inputs.items()
        if each.dtype is not None and is_narrow(each.dtype)
    }
    if not (types or _has_narrow(net.nodes, net.weights)):
        return net
    inputs = {name: replace(net.inputs[name], dtype=carrier(each)) for name, each in types.items()}
    graph = _Carrying(types).subnet(Subnet(net.nodes, (), net.outputs, net.weights))
    return replace(
        net, nodes=graph.nodes, weights=graph.weights, inputs={**net.inputs, **inputs}, narrow=types
    )


def _has_narrow(nodes: Sequence[NetNode], weights: Mapping[str, Weight]) -> bool:
    stored = list(weights.values())
    for node in nested_nodes(nodes):
        if _declared_result(node) is not None:
            return True
        stored += [weight for subnet in node.subnets for weight in subnet.weights.values()]
    return any(is_narrow(each.value.dtype) for each in stored)


def _declared_result(node: NetNode) -> DType | None:
    """The narrow type that a node's attributes give to its result."""
    dtype = None
    if node.op_type in ("Constant", "ConstantOfShape"):
        dtype = getattr(node.attributes.get("value"), "dtype", None)
    elif node.op_type in ("Cast", *_QUANTIZING):
        code = node.attributes.get("to", node.attributes.get("output_dtype"))
        try:
            dtype = stored_dtype(code) if isinstance(code, int) else None
        except ModelFileError:
            return None  # It is for the entry to raise, if the node is needed.
    return dtype if dtype is not None and is_narrow(dtype) else None


class _Carrying:
    """`types` gathers the narrow tensors. The reader has given each tensor a name of its own."""

    def __init__(self, types: dict[str, DType]) -> None:
        self.types = types
        self._done: dict[Subnet, Subnet] = {}

    def subnet(self, graph: Subnet) -> Subnet:
        if graph not in self._done:
            weights = {name: self._weight(name, each) for name, each in graph.weights.items()}
            makers = {name: node for node in graph.nodes for name in node.outputs}
            order = post_order(graph.nodes, lambda n: [makers[x] for x in n.needs if x in makers])
            self._done[graph] = replace(graph, nodes=list(map(self._node, order)), weights=weights)
        return self._done[graph]

    def _weight(self, name: str, weight: Weight) -> Weight:
        if not is_narrow(dtype := weight.value.dtype):
            return weight
        self.types[name] = dtype
        return Weight(weight.value.astype(carrier(dtype)), "constant")

    def _node(self, node: NetNode) -> NetNode:
        node, types = with_subnets(node, lambda _, subnet: self.subnet(subnet)), self.types
        given = {place: types[name] for place, name in enumerate(node.inputs) if name in types}
        misused = [types[name] for each in node.subnets for name in each.outputs if name in types]
        if misused := misused + ([] if node.op_type in _KNOWING else list(given.values())):
            return replace(node, op_type=f"{node.op_type} on {misused[0]}")
        node = _told(node, given)
        result = given.get(0) if node.op_type in _MOVING else _declared_result(node)
        if result is None:
            return node
        types.update(dict.fromkeys(filter(None, node.outputs), result))
        if isinstance(value := node.attributes.get("value"), np.ndarray):
            return _with_attribute(node, value=value.astype(carrier(result)))
        return node


def _told(node: NetNode, given: Mapping[int, DType]) -> NetNode:
    """With an attribute in place of the type of an input, where that type decides anything."""
    if node.op_type in _QUANTIZING and 2 in given:
        return _with_attribute(node, output_dtype=narrow_code(given[2]))
    if node.op_type == "CastLike" and 1 in given:
        cast = replace(node, op_type="Cast", inputs=node.inputs[:1])
        return _with_attribute(cast, to=narrow_code(given[1]))
    return _with_attribute(node, is_narrow=1) if node.op_type == _GATHERING and 0 in given else node


def _with_attribute(node: NetNode, **attribute: Any) -> NetNode:
    return replace(node, attributes={**node.attributes, **attribute})
