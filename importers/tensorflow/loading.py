"""From any of TensorFlow's formats to a Net, and to a Model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.net import Net
from ngraph_ir.importers.nodes import NetNode
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.tensorflow import ends, files, state, variables
from ngraph_ir.importers.tensorflow.files import recognises
from ngraph_ir.importers.tensorflow.graph import (
    PARAMETER,
    Nodes,
    Ref,
    TFNode,
    ancestry,
    blaming_the_graph,
)
from ngraph_ir.importers.tensorflow.lowering import Lowering, inside
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.starting import start
from ngraph_ir.importers.translation import needed_nodes, producers
from ngraph_ir.op_graph.dtypes import DType

__all__ = ["Imported", "load", "recognises"]


class Imported:
    """`net` is the model. If `runs_initializers`, the caller can still give variables values."""

    @blaming_the_graph()
    def __init__(self, contents: files.Contents, runs_initializers: bool = False) -> None:
        self._contents, nodes = contents, contents.nodes
        # This finds any cycle, before other stages follow inputs.
        ancestry(nodes, map(Ref, nodes))
        if state.updated_variables(nodes):
            state.detach_constants(nodes)
        stored = variables.Variables(contents)
        weights, inputs = variables.constants(nodes) | stored.weights, ends.placeholders(nodes)
        lowering, outermost = Lowering(nodes, {*weights, *inputs}), _outermost(nodes)
        lowered = lowering.lower(outermost)
        self._labels = {str(ref): key for key, ref in contents.inputs.items()}
        self._keys = {key: str(ref) for key, ref in contents.inputs.items()}
        for key, ref in contents.outputs.items():
            # Several keys may name one tensor.
            alias = f"{key}:output"
            lowered.append(NetNode("Identity", key, [str(ref)], [alias]))
            self._labels[alias] = key
            self._keys.setdefault(key, alias)
        listed = [ref.node for ref in contents.inputs.values() if ref.node in inputs]
        outputs = [f"{key}:output" for key in contents.outputs]
        outputs = outputs or [str(ref) for ref in ends.sinks(lowering, outermost)]
        if listed:
            # The placeholders of other signatures are no inputs of this one.
            used = {n for each in needed_nodes(outputs, producers(lowered), {}) for n in each.needs}
            inputs = {n: inputs[n] for n in [*listed, *inputs] if n in listed or f"{n}:0" in used}
        self.net = Net(
            tf_op,
            lowered,
            {str(Ref(name)): each for name, each in inputs.items()},
            outputs,
            {str(Ref(name)): weight for name, weight in weights.items()},
            self._resolve,
            self._label,
            inner_dtype=self._dtype,
        )
        loading = ancestry(nodes, [contents.main_op] if contents.main_op else [])
        main = [*(f"^{node.name}" for node in loading), *(f"{n.name}:0" for n in loading[-1:])]
        start(self.net, stored, main, runs_initializers)

    def _resolve(self, name: str) -> str:
        """A signature's key, a tensor, a node, or the end of the name of a node in a function."""
        if name in self._keys or name in self._labels:
            return self._keys.get(name, name)
        ref, nodes = Ref.parse(name.removeprefix("^")), self._contents.nodes
        if ref.node not in nodes:
            found = [
                n for n, node in nodes.items() if node.is_inlined and n.endswith(f"/{ref.node}")
            ]
            if len(found) > 1:
                made_by = producers(self.net.nodes)
                needed = {each.name for each in needed_nodes(self.net.outputs, made_by, {})}
                found = [each for each in found if each in needed] or found
            if len(found) > 1:
                raise ModelError(f"{name!r} may mean any of {found[:5]}")
            ref = Ref(found[0], ref.port) if found else ref
        return str(ref)

    def _dtype(self, name: str) -> DType | None:
        return ends.dtype_of(self._contents.nodes, Ref.parse(name))

    def _label(self, name: str) -> str:
        return self._labels.get(name, name.removesuffix(":0"))


def _outermost(nodes: Nodes) -> Sequence[TFNode]:
    """The nodes that lie in no loop or branch, each after its sources."""
    inner = {each.name for node in nodes.values() if node.bodies for each in inside(nodes, node)}
    ordered = ancestry(nodes, map(Ref, nodes))
    for node in ordered:
        if node.op == PARAMETER or any(ref.node in inner for ref in node.sources):
            inner.add(node.name)
    return [node for node in ordered if node.name not in inner]


def load(
    source: object,
    *,
    signature: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> OpenedModel:
    """`options` are those of Model."""
    return OpenedModel(Imported(files.read(source, signature, checkpoint)).net, **options)
