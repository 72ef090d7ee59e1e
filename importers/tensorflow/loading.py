"""From any of TensorFlow's formats to a Net, and to a Model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

from ngraph_ir.importers import net
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.model import Model
from ngraph_ir.importers.tensorflow import ends, files, state, variables
from ngraph_ir.importers.tensorflow.files import recognises
from ngraph_ir.importers.tensorflow.graph import (
    PARAMETER,
    Node,
    Nodes,
    Ref,
    ancestry,
    blaming_the_graph,
)
from ngraph_ir.importers.tensorflow.lowering import Lowering, inside
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.translation import needed_nodes, producers
from ngraph_ir.transformers.registry import make_transformer_factory

__all__ = ["Imported", "load", "recognises"]


class Imported:
    """`net` is the model. `unset` has the variables that are zeros for lack of a stored value."""

    @blaming_the_graph()
    def __init__(self, contents: files.Contents) -> None:
        self._contents, nodes = contents, contents.nodes
        # This finds any cycle, before other stages follow inputs.
        ancestry(nodes, map(Ref, nodes))
        if state.updated_variables(nodes):
            state.detach_constants(nodes)
        stored = variables.Variables(contents)
        self.unset = {str(Ref(name)): ref for name, ref in stored.unset.items()}
        weights, inputs = variables.constants(nodes) | stored.weights, ends.placeholders(nodes)
        lowering, outermost = Lowering(nodes, {*weights, *inputs}), _outermost(nodes)
        lowered = lowering.lower(outermost)
        self._labels = {str(ref): key for key, ref in contents.inputs.items()}
        self._keys = {key: str(ref) for key, ref in contents.inputs.items()}
        for key, ref in contents.outputs.items():
            # Several keys may name one tensor.
            alias = f"{key}:output"
            lowered.append(net.Node("Identity", key, [str(ref)], [alias]))
            self._labels[alias] = key
            self._keys.setdefault(key, alias)
        listed = [ref.node for ref in contents.inputs.values() if ref.node in inputs]
        outputs = [f"{key}:output" for key in contents.outputs]
        outputs = outputs or [str(ref) for ref in ends.sinks(lowering, outermost)]
        if listed:
            # The placeholders of other signatures are no inputs of this one.
            used = {n for each in needed_nodes(outputs, producers(lowered), {}) for n in each.needs}
            inputs = {n: inputs[n] for n in [*listed, *inputs] if n in listed or f"{n}:0" in used}
        self.net = net.Net(
            tf_op,
            lowered,
            {str(Ref(name)): each for name, each in inputs.items()},
            outputs,
            {str(Ref(name)): weight for name, weight in weights.items()},
            self._resolve,
            self._label,
            inner_dtype=lambda name: ends.dtype_of(nodes, Ref.parse(name)),
        )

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

    def _label(self, name: str) -> str:
        return self._labels.get(name, name.removesuffix(":0"))

    def initialize(self) -> None:
        """Gives each unset variable the value of its initializer, or makes it an error to use."""
        model, made_by = self.net, producers(self.net.nodes)
        sources: dict[str, str] = {}
        for name, ref in self.unset.items():
            needed = needed_nodes([str(ref)], made_by, {})
            leaves = {str(ref), *(each for node in needed for each in node.needs)} - made_by.keys()
            is_known = leaves <= model.weights.keys() and not tf_op.unsupported(needed)
            # It may look at a variable only to ask whether that is initialised.
            if ref is not None and is_known:
                sources[name] = str(ref)
        if sources:
            reference = make_transformer_factory("numpy")()
            values = Model(model, outputs=sources.values(), transformer=reference)()
            for name, source in sources.items():
                model.weights[name].value = values[source]
        missing = self.unset.keys() - sources.keys()
        model.weights = {name: each for name, each in model.weights.items() if name not in missing}
        model.nodes = [*model.nodes, *(net.Node("_Unset", n[:-2], [], [n]) for n in missing)]
        used = {each for node in needed_nodes(model.outputs, made_by, {}) for each in node.needs}
        drawing = needed_nodes([sources[name] for name in used & sources.keys()], made_by, {})
        if any("Normal" in n.op_type or "Random" in n.op_type for n in net.nested_nodes(drawing)):
            warnings.warn(
                "the file has no trained values for some variables, so they start at random; "
                "pass checkpoint= to restore them",
                stacklevel=4,
            )


def _outermost(nodes: Nodes) -> Sequence[Node]:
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
) -> Model:
    """`options` are those of Model."""
    imported = Imported(files.read(source, signature, checkpoint))
    imported.initialize()
    return Model(imported.net, **options)
