"""The weights of a graph: its constants, and its variables with their first values."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.net import Weight
from ngraph_ir.importers.tensorflow import state
from ngraph_ir.importers.tensorflow.files import Contents
from ngraph_ir.importers.tensorflow.graph import Node, Nodes, Ref, maker
from ngraph_ir.importers.tensorflow.tensors import DataType, Tensor
from ngraph_ir.op_graph.dtypes import Array, is_float


def constants(nodes: Nodes) -> dict[str, Weight]:
    """By node name. In a graph without variables, the arrays of floats are what was trained."""
    arrays = {node.name: array for node in nodes.values() if (array := _constant(node)) is not None}
    is_frozen = not any(node.op in state.VARIABLES for node in nodes.values())
    floats = {name for name, array in arrays.items() if array.ndim and is_float(array.dtype)}
    learned = state.frozen_weights(nodes, floats) if is_frozen else set()
    statistics = state.statistics(nodes) if learned else set()
    return {
        name: Weight(array, _role(name not in statistics) if name in learned else "constant")
        for name, array in arrays.items()
    }


def _constant(node: Node) -> Array | None:
    tensor = node.attributes.get("value") if node.op == "Const" else None
    return tensor.array_or_none() if isinstance(tensor, Tensor) else None


def _role(is_trained: bool) -> Literal["variable", "statistic"]:
    return "variable" if is_trained else "statistic"


class Variables:
    """`weights` has those of a usable type and shape, by node name.

    One that neither the checkpoint nor a constant gives a value is zeros. `unset` has the tensor
    that its initializer assigns, or None.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, nodes = contents, contents.nodes
        self._keys: dict[str, tuple[str, str]] = {}
        self._initial: dict[str, Ref] = {}
        for write, variable in state.writes(nodes):
            if key := state.restored_key(nodes, write):
                self._keys.setdefault(variable.name, key)
            elif state.is_initializer(write, variable):
                self._initial[variable.name] = write.inputs[1]
        self.weights: dict[str, Weight] = {}
        self.unset: dict[str, Ref | None] = {}
        statistics = state.statistics(nodes)
        for node in self._distinct():
            if (value := self._value(node)) is not None:
                names = {node.name, self._keys.get(node.name, ("",))[0]}
                listed = contents.trainable
                is_trained = node.name not in statistics if listed is None else names & set(listed)
                self.weights[node.name] = Weight(value, _role(bool(is_trained)))

    def _distinct(self) -> list[Node]:
        """The variables, after each further handle of one is made a copy of its first."""
        nodes, firsts = self._contents.nodes, dict[object, Node]()
        found = [node for node in nodes.values() if node.op in state.VARIABLES]
        found.sort(key=lambda node: node.name not in self._keys and node.name not in self._initial)
        for node in found:
            shared = (
                node.attributes.get("container"),
                node.attributes.get("shared_name") or node.name,
            )
            first = firsts.setdefault(str(shared), node)
            if first is not node and node.name not in self._keys and node.name not in self._initial:
                nodes[node.name] = Node(node.name, "Identity", (Ref(first.name),))
        return [node for node in nodes.values() if node.op in state.VARIABLES]

    def _value(self, node: Node) -> Array | None:
        kind, shape = node.attributes.get("dtype"), node.attributes.get("shape")
        if not (isinstance(kind, DataType) and kind.is_numeric):
            return None
        value = self._restored(node)
        if value is None and node.name in self._initial:
            value = _constant(maker(self._contents.nodes, self._initial[node.name]))
        if value is None:
            if not isinstance(shape, tuple) or None in shape:
                return None
            limits.require_size(shape, kind.dtype, f"the variable {node.name!r}")
            self.unset[node.name] = self._initial.get(node.name)
            return np.broadcast_to(kind.dtype.type(0), shape)
        # The first TensorFlow releases wrote an unknown shape as an empty one.
        declared = shape if isinstance(shape, tuple) and shape else value.shape
        fits = len(declared) == value.ndim and all(
            length in (None, n) for length, n in zip(declared, value.shape, strict=True)
        )
        if value.dtype != kind.dtype or not fits:
            raise ModelFileError(
                f"the variable {node.name!r} is {kind.name}{list(declared)}, "
                f"and its value is {value.dtype}{list(value.shape)}"
            )
        return value

    def _restored(self, node: Node) -> Array | None:
        checkpoint = self._contents.checkpoint
        if checkpoint is None:
            return None
        if node.name not in self._keys:
            return checkpoint.read(node.name) if node.name in checkpoint else None
        key, part = self._keys[node.name]
        # A part is the whole's shape, and then "start,length" or "-" for each dimension.
        extents = re.findall(r"(\d+),(\d+)|-", part.rpartition(" ")[2])
        spans = [slice(int(a), int(a) + int(n)) if a else slice(None) for a, n in extents]
        whole = checkpoint.read(key)
        return whole[tuple(spans)].copy() if 0 < len(spans) == whole.ndim else whole
