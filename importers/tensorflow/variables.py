"""The weights of a graph: its constants, and its variables with their first values."""

from __future__ import annotations

import re
from typing import Literal

import numpy as np

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.nodes import Weight
from ngraph_ir.importers.tensorflow import state
from ngraph_ir.importers.tensorflow.files import Contents
from ngraph_ir.importers.tensorflow.graph import Nodes, Ref, TFNode, ancestry, maker
from ngraph_ir.importers.tensorflow.tensors import DataType, Tensor
from ngraph_ir.op_graph.dtypes import Array, is_float


def constants(nodes: Nodes) -> dict[str, Weight]:
    """By node name. In a graph without variables, the arrays of floats are what was trained."""
    arrays = {node.name: array for node in nodes.values() if (array := _constant(node)) is not None}
    is_frozen = not any(node.op in state.VARIABLES for node in nodes.values())
    statistics = state.statistics(nodes) if is_frozen else set()

    def declared(name: str) -> Literal["statistic", "fill", "constant"] | None:
        if not (is_frozen and arrays[name].ndim and is_float(arrays[name].dtype)):
            return "constant"
        if nodes[name].attributes["value"].is_uniform:
            return "fill"
        return "statistic" if name in statistics else None

    return {name: Weight(array, declared(name)) for name, array in arrays.items()}


def _constant(node: TFNode) -> Array | None:
    tensor = node.attributes.get("value") if node.op == "Const" else None
    return tensor.array_or_none() if isinstance(tensor, Tensor) else None


def _is_numeric(variable: TFNode) -> bool:
    kind = variable.attributes.get("dtype")
    return isinstance(kind, DataType) and kind.is_numeric


class Variables:
    """`weights` has those of a usable type and shape, by node name.

    One that neither the checkpoint nor a constant gives a value is zeros. `unset` has the tensor
    that its initializer assigns, or None. `lost` says why a first value is not the trained one.
    """

    def __init__(self, contents: Contents) -> None:
        self._contents, nodes = contents, contents.nodes
        self.weights: dict[str, Weight] = {}
        self.unset: dict[str, Ref | None] = {}
        self.lost: dict[str, str] = {}
        self._initial: dict[str, Ref] = {}
        self._warm: set[str] = set()
        self._keys = self._find_keys()
        statistics = state.statistics(nodes)
        for node in self._distinct():
            declared = self._declared(node.name, statistics)
            restored = self._restored(node)
            if (value := self._value(node, restored)) is not None:
                self.weights[node.name] = Weight(value, declared)
                is_weight = declared == "trainable" or (is_float(value.dtype) and value.ndim > 0)
                if restored is None:
                    self._note_if_lost(node.name, is_weight)

    def _find_keys(self) -> dict[str, tuple[str, str]]:
        """What the file's own saver restores each variable from, or else what any saver does."""
        nodes, checkpoint = self._contents.nodes, self._contents.checkpoint
        restore_op = self._contents.restore_op
        own = set(ancestry(nodes, [restore_op])) if restore_op else None
        found: dict[str, set[tuple[str, str]]] = {}
        for write, variable in state.writes(nodes):
            key = state.restored_key(nodes, write)
            if key and state.is_warm_start(nodes, write):
                self._warm.add(variable.name)
            elif key and (own is None or write in own):
                found.setdefault(variable.name, set()).add(key)
            elif state.is_initializer(write, variable):
                self._initial[variable.name] = write.inputs[1]
        chosen = {}
        for name, keys in found.items():
            held = sorted(key for key in keys if checkpoint and key[0] in checkpoint)
            chosen[name] = min(held or keys)
            if len(held) > 1:
                self.lost[name] = (
                    f"the graph's savers restore it from any of {[key for key, _ in held]}\n"
                    "  hint: load the checkpoint's .meta file, which names the saver that wrote it"
                )
        return chosen

    def _note_if_lost(self, name: str, is_weight: bool) -> None:
        """Counters and the like are often left out of a checkpoint on purpose."""
        if checkpoint := self._contents.checkpoint:
            if is_weight and name not in self._contents.local:
                self.lost[name] = (
                    f"it is not restored from the checkpoint {checkpoint.prefix}\n"
                    "  hint: to start from initial values, load the graph without the checkpoint"
                )
        elif name in self._warm:
            self.lost[name] = "it starts from another model's checkpoint\n  hint: pass checkpoint="

    def _declared(
        self, name: str, statistics: set[str]
    ) -> Literal["trainable", "variable", "statistic"]:
        if (listed := self._contents.trainable) is None:
            return "statistic" if name in statistics else "variable"
        key = self._keys.get(name, ("",))[0]
        return "trainable" if name in listed or key in listed else "statistic"

    def _distinct(self) -> list[TFNode]:
        """The numeric variables, after each further handle of one is made a copy of its first."""
        nodes, firsts = self._contents.nodes, dict[object, TFNode]()
        found = [node for node in nodes.values() if node.op in state.VARIABLES]
        found.sort(key=lambda node: node.name not in self._keys and node.name not in self._initial)
        for node in found:
            shared = (
                node.attributes.get("container"),
                node.attributes.get("shared_name") or node.name,
            )
            first = firsts.setdefault(str(shared), node)
            if first is not node and node.name not in self._keys and node.name not in self._initial:
                nodes[node.name] = TFNode(node.name, "Identity", (Ref(first.name),))
        return [node for node in nodes.values() if node.op in state.VARIABLES and _is_numeric(node)]

    def _value(self, node: TFNode, value: Array | None) -> Array | None:
        kind, shape = node.attributes["dtype"], node.attributes.get("shape")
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

    def _restored(self, node: TFNode) -> Array | None:
        checkpoint = self._contents.checkpoint
        if checkpoint is None:
            return None
        if node.name not in self._keys:
            is_by_name = self._contents.restore_op is None and node.name in checkpoint
            return checkpoint.read(node.name) if is_by_name else None
        key, part = self._keys[node.name]
        # A part is the whole's shape, and then "start,length" or "-" for each dimension.
        extents = re.findall(r"(\d+),(\d+)|-", part.rpartition(" ")[2])
        spans = [slice(int(a), int(a) + int(n)) if a else slice(None) for a, n in extents]
        whole = checkpoint.read(key)
        return whole[tuple(spans)].copy() if 0 < len(spans) == whole.ndim else whole
