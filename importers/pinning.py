"""`constants=`: tensors that are given their values when a model is opened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.evaluation import known_or_none
from ngraph_ir.importers.inputs import as_input, require_fit
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.nodes import NetNode, Subnet, Weight, with_subnets
from ngraph_ir.importers.translation import Translation, needed_nodes, producers
from ngraph_ir.importers.weights import Weights
from ngraph_ir.op_graph.dtypes import Array


def pinned_value(net: Net, name: str, value: Any, given: Input | None) -> Array:
    """A copy of `value`, checked against what the file and `inputs=` say of the tensor."""
    label, declared = net.label(name), net.declared(name)
    if name in net.weights:
        declared = Input(net.weights[name].value.dtype, net.weights[name].value.shape)
    if given is not None:
        declared = Input(declared.dtype if given.dtype is None else given.dtype, given.shape)
    array = np.array(as_input(value, declared.dtype, f"cannot pin {label!r}"))
    if not array.ndim and declared.shape and all(length == 1 for length in declared.shape):
        array = array.reshape([1] * len(declared.shape))
    require_fit(label, array.shape, declared)
    return array


def require_same(label: str, fed: Array, pinned: Array) -> None:
    is_number = not fed.ndim and pinned.size == 1
    if not np.array_equal(fed.reshape(pinned.shape) if is_number else fed, pinned, equal_nan=True):
        was, now = (np.array2string(each, threshold=8) for each in (pinned, fed))
        raise ModelError(
            f"the input {label!r} is pinned to {was}, and cannot be fed {now}\n"
            "  hint: open the model again, with that value in constants="
        )


def with_constants(net: Net, values: Mapping[str, Array]) -> Net:
    """The net in which these tensors are stored, and neither fed nor computed."""
    nodes = [
        node
        if values.keys().isdisjoint(node.outputs)
        else replace(node, outputs=[f"{n}\0unused" if n in values else n for n in node.outputs])
        for node in net.nodes
    ]
    inputs = {name: each for name, each in net.inputs.items() if name not in values}
    weights = {name: Weight(value, "constant") for name, value in values.items()}
    return replace(net, nodes=nodes, inputs=inputs, weights={**net.weights, **weights})


class Pruning:
    """`net` lacks the branches that constants rule out, and so their weights, inputs and ops.

    `fed` names the tensors whose values are not known, whatever computes them. `deciding` has
    the tensors that went into the choices.
    """

    def __init__(self, net: Net, weights: Weights, fed: Mapping[str, Any]) -> None:
        self._whole, self._weights, self._fed = net, weights, fed
        self._done: dict[Subnet, Subnet] = {}
        self.deciding: set[str] = set()
        self.net = replace(net, nodes=self._nodes(net.nodes, {}, net.weights))

    def _nodes(
        self, nodes: Sequence[NetNode], outer: Mapping[str, NetNode], stored: Mapping[str, Weight]
    ) -> list[NetNode]:
        if not any(node.subnets for node in nodes):
            return list(nodes)
        made_by = {**outer, **producers(nodes)}

        def inner(_: str, subnet: Subnet) -> Subnet:
            if subnet not in self._done:
                kept = self._nodes(subnet.nodes, made_by, {**stored, **subnet.weights})
                self._done[subnet] = replace(subnet, nodes=kept)
            return self._done[subnet]

        return [with_subnets(self._decided(node, made_by, stored), inner) for node in nodes]

    def _decided(
        self, node: NetNode, made_by: Mapping[str, NetNode], stored: Mapping[str, Weight]
    ) -> NetNode:
        """An `If` of ONNX or a `Case` of TensorFlow, with the chosen branch in place of each."""
        if not (node.op_type in ("If", "Case") and node.inputs and node.subnets):
            return node
        if (value := self._value(node.inputs[0], made_by, stored)) is None or value.size != 1:
            return node
        given = node.attributes
        sides = given.get("branches", [given.get("else_branch"), given.get("then_branch")])
        index = int(bool(value.item()) if given.get("by_truth", True) else value.item())
        chosen = sides[index if 0 <= index < len(sides) else -1]
        return with_subnets(node, lambda _, subnet: chosen)

    def _value(
        self, name: str, made_by: Mapping[str, NetNode], stored: Mapping[str, Weight]
    ) -> Array | None:
        nodes = needed_nodes([name], made_by, self._fed)
        used = {name, *(each for node in nodes for each in node.needs)}
        if any(each in self._fed or not (each in made_by or each in stored) for each in used):
            return None
        part = replace(self._whole, nodes=nodes, weights=stored)
        try:
            value = known_or_none(Translation(part, self._weights, {}, {}).values([name])[0])
        except ModelError:
            return None  # It is reported if the outputs need this node.
        if value is not None:
            self.deciding |= used
        return value
