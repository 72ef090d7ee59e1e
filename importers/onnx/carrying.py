"""Puts a net's narrow tensors into their carriers, and tells the nodes that must know the type."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode, Subnet, Weight, nested_nodes
from ngraph_ir.importers.onnx.narrow import carrier, is_narrow
from ngraph_ir.importers.onnx.types import stored_dtype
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
    graph = _carried(Subnet(net.nodes, (), net.outputs, net.weights), types)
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


def _carried(graph: Subnet, types: MutableMapping[str, DType]) -> Subnet:
    """Adds the type of each narrow tensor to `types`."""
    weights = dict(graph.weights)
    for name, weight in graph.weights.items():
        if is_narrow(dtype := weight.value.dtype):
            types[name] = dtype
            weights[name] = Weight(weight.value.astype(carrier(dtype)), "constant")
    made_by = {name: node for node in graph.nodes for name in node.outputs}
    order = post_order(graph.nodes, lambda node: [made_by[n] for n in node.needs if n in made_by])
    return replace(graph, nodes=[_told(node, types) for node in order], weights=weights)


def _told(node: NetNode, types: MutableMapping[str, DType]) -> NetNode:
    kind, inputs, attributes = node.op_type, node.inputs, dict[str, Any](node.attributes)
    given = {place: types[name] for place, name in enumerate(inputs) if name in types}
    misused = [] if kind in _KNOWING else list(given.values())
    for name, value in node.attributes.items():
        if isinstance(value, Subnet):
            inner = ChainMap[str, DType]({}, types)
            attributes[name] = _carried(value, inner)
            misused += [inner[output] for output in value.outputs if output in inner]
    if misused:
        kind = f"{kind} on {misused[0]}"
    elif kind in _QUANTIZING and 2 in given:
        attributes["output_dtype"] = np_dtype_to_tensor_dtype(given[2])
    elif kind == "CastLike" and 1 in given:
        kind, inputs, attributes["to"] = "Cast", inputs[:1], np_dtype_to_tensor_dtype(given[1])
    elif kind == _GATHERING and 0 in given:
        attributes["is_narrow"] = 1
    told = replace(node, op_type=kind, inputs=inputs, attributes=attributes)
    result = given.get(0) if kind in _MOVING else _declared_result(told)
    if result is not None and isinstance(attributes.get("value"), np.ndarray):
        carried = attributes["value"].astype(carrier(result))
        told = replace(told, attributes={**attributes, "value": carried})
    if result is not None:
        types.update(dict.fromkeys(filter(None, node.outputs), result))
    return told
