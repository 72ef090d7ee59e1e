"""From a GraphDef to one flat graph, in which each call of a function is a copy of its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.protos import Message
from ngraph_ir.importers.tensorflow.frames import structure
from ngraph_ir.importers.tensorflow.graph import (
    CONTROL,
    PARAMETER,
    START_SUFFIX,
    Body,
    Nodes,
    Ref,
    TFNode,
    blaming_the_graph,
    maker,
)
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.tensors import DataType, Tensor, shape_of

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_GRADIENT = "_gradient_op_type"
# Before this version of GraphDef, a placeholder's empty shape meant any shape.
_SCALAR_PLACEHOLDERS = 22


class _Function(NamedTuple):
    """The value of an attribute that names a function."""

    name: str
    attributes: dict[str, Any]


@blaming_the_graph()
def read_graph(graph_def: Message) -> Nodes:
    reader = _Reader(graph_def)
    for proto in graph_def.node:
        node = reader.node(proto, proto.name, [Ref.parse(name) for name in proto.input], {})
        is_old = graph_def.versions.producer < _SCALAR_PLACEHOLDERS
        if node.op == "Placeholder" and is_old and node.attributes.get("shape") == ():
            node = replace(node, attributes={**node.attributes, "shape": None})
        reader.expand(node, 0)
    for node in list(reader.nodes.values()):
        if node.gradient and _is_silu(reader.nodes, node):
            reader.nodes[node.name] = replace(node, gradient="")
    structure(reader.nodes)
    return reader.nodes


class _Reader:
    def __init__(self, graph_def: Message) -> None:
        self.nodes: Nodes = {}
        self._library = {each.signature.name: each for each in graph_def.library.function}
        self._gradients = {e.function_name: e.gradient_func for e in graph_def.library.gradient}
        self._tensors: dict[tuple[str, str], Mapping[str, Any]] = {}
        self._sizes: dict[str, int] = {}
        self._taken = {proto.name for proto in graph_def.node}

    def node(self, proto: Message, name: str, refs: Sequence[Ref], bound: dict[str, Any]) -> TFNode:
        attributes = {
            key: _attribute(value, bound) for key, value in proto.attr.items() if key[:1] != "_"
        }
        inputs = tuple(ref for ref in refs if ref.port != CONTROL)
        controls = tuple(ref for ref in refs if ref.port == CONTROL)
        return TFNode(name, proto.op, inputs, controls, attributes, gradient=_gradient(proto))

    def expand(self, node: TFNode, depth: int) -> None:
        """Adds a node, with the functions that it calls."""
        given, op = node.attributes, node.op.removeprefix("Stateless")
        if node.op in _CALLS or node.op in self._library:
            function = given.get("f") if node.op in _CALLS else _Function(node.op, dict(given))
            # A function starts after all its inputs, so it sees the writes that led to any of them.
            sources = tuple(Ref(ref.node, CONTROL) for ref in node.sources)
            start = Ref(node.name + START_SUFFIX, CONTROL)
            self._add(TFNode(start.node, "NoOp", (), sources, is_inlined=True))
            body = self._inline(function, node.name, node.inputs, (start,), depth)
            controls = node.controls + body.controls
            gradient = self._gradients.get(function.name, node.gradient)  # type: ignore[union-attr]
            node = replace(node, op="IdentityN", inputs=body.results, controls=controls)
            node = replace(node, attributes={}, gradient=gradient)
        elif op in ("If", "Case"):
            sides = {"else": given.get("else_branch"), "then": given.get("then_branch")}
            branches = sides.items() if op == "If" else enumerate(given.get("branches", []))
            bodies = tuple(
                self._inline(function, f"{node.name}/{side}", node.inputs[1:], (), depth)
                for side, function in branches
            )
            if len({len(body.results) for body in bodies}) != 1 or not node.inputs:
                raise ModelFileError(f"the branches of the node {node.name!r} do not fit it")
            node = replace(node, op="Case", attributes={"by_truth": op == "If"}, bodies=bodies)
        elif op == "While":
            parameters = tuple(Ref(f"{node.name}:carry{k}") for k in range(len(node.inputs)))
            for ref in parameters:
                self._add(TFNode(ref.node, PARAMETER))
            bodies = tuple(
                self._inline(given.get(part), f"{node.name}/{part}", parameters, (), depth)
                for part in ("cond", "body")
            )
            if [len(body.results) for body in bodies] != [1, len(parameters)]:
                raise ModelFileError(f"the functions of the loop {node.name!r} do not fit it")
            node = replace(node, op=op, attributes={}, bodies=bodies, parameters=parameters)
        self._add(node)

    def _add(self, node: TFNode) -> None:
        if self.nodes.setdefault(node.name, node) is not node:
            raise ModelFileError(f"the graph has two nodes named {node.name!r}")

    def _definition(self, name: str) -> Message:
        if name not in self._library:
            raise ModelFileError(f"the function {name!r} is missing from the graph's library")
        return self._library[name]

    def _size(self, name: str, depth: int) -> int:
        """How many nodes a call makes, so that too many are refused before any is made."""
        limits.require_nesting(depth + 1)
        if name not in self._sizes:
            protos = self._definition(name).node_def
            called = [proto.op for proto in protos]
            for proto in protos:
                for value in proto.attr.values():
                    called += [value.func.name, *(each.name for each in value.list.func)]
            inner = (self._size(each, depth + 1) for each in called if each in self._library)
            self._sizes[name] = len(protos) + sum(inner)
        return self._sizes[name]

    def _inline(
        self, function: Any, scope: str, given: Sequence[Ref], after: tuple[Ref, ...], depth: int
    ) -> Body:
        if not isinstance(function, _Function):
            raise ModelFileError(f"the node {scope!r} names no function")
        if len(self.nodes) + self._size(function.name, depth) > limits.MAX_NODES:
            raise ModelFileError(f"the model expands to more than {limits.MAX_NODES} nodes")
        definition = self._definition(function.name)
        arguments = [argument.name for argument in definition.signature.input_arg]
        if len(arguments) != len(given):
            raise ModelFileError(
                f"the node {scope!r} gives {len(given)} inputs to the function {function.name!r}, "
                f"which takes {len(arguments)}"
            )
        ops = {proto.name: proto.op for proto in definition.node_def}
        while any(f"{scope}/{name}" in self._taken for name in (*arguments, *ops)):
            scope += "'"
        self._taken.update(f"{scope}/{name}" for name in (*arguments, *ops))

        def ref(text: str) -> Ref:
            """From `^node`, `argument` or `node:output:position`."""
            if text.startswith("^"):
                return Ref(f"{scope}/{text[1:]}", CONTROL)
            name, output, position, *_ = *text.split(":"), "", ""
            names = tf_op.output_names.get(ops.get(name, ""), ())
            first = names.index(output) if output in names else 0
            return Ref(f"{scope}/{name}", first + (int(position) if position.isdecimal() else 0))

        for name, value in zip(arguments, given, strict=True):
            self._add(TFNode(f"{scope}/{name}", "Identity", (value,), after, is_inlined=True))
        for proto in definition.node_def:
            refs = [ref(text) for text in proto.input]
            key = function.name, proto.name
            if key in self._tensors:
                controls = tuple(refs)
                node = TFNode(f"{scope}/{proto.name}", "Const", (), controls, self._tensors[key])
            else:
                node = self.node(proto, f"{scope}/{proto.name}", refs, function.attributes)
                if node.op == "Const" and not function.attributes:
                    self._tensors[key] = node.attributes
            self.expand(replace(node, is_inlined=True), depth + 1)
        results = (definition.ret.get(each.name, "") for each in definition.signature.output_arg)
        controls = tuple(ref(f"^{name}") for name in sorted(definition.control_ret.values()))
        return Body(tuple(map(ref, results)), controls)


def _gradient(proto: Message) -> str:
    """Calls name a gradient too, but it is that of their function's nodes."""
    name = proto.attr[_GRADIENT].s.decode(errors="replace") if _GRADIENT in proto.attr else ""
    return "" if name == proto.op or name.startswith(_CALLS) else name


def _is_silu(nodes: Nodes, node: TFNode) -> bool:
    """`tf.nn.silu` has a custom gradient only to save memory, and it is the true one."""

    def factors(ref: Ref) -> tuple[Ref, ...]:
        return each.inputs if (each := maker(nodes, ref)).op == "Mul" else (ref,)

    product = factors(node.inputs[0]) if node.op == "IdentityN" else ()
    gate = maker(nodes, product[-1]) if len(product) == 2 else None
    return bool(gate and gate.op == "Sigmoid" and product[0] in factors(gate.inputs[0]))


def _attribute(value: Message, bound: dict[str, Any]) -> Any:
    """As a plain value. `bound` has the attributes of the call that this node is part of."""
    kind = value.WhichOneof("value")
    if kind == "list":
        fields = value.list.ListFields()
        return [_item(field.name, item, bound) for field, items in fields for item in items]
    return None if kind is None else _item(kind, getattr(value, kind), bound)


def _item(kind: str, item: Any, bound: dict[str, Any]) -> Any:
    if kind == "func":
        return _Function(item.name, {key: _attribute(v, bound) for key, v in item.attr.items()})
    if kind == "s":
        return item.decode(errors="replace")
    readers = {"type": DataType, "shape": shape_of, "tensor": Tensor, "placeholder": bound.get}
    return readers[kind](item) if kind in readers else item  # type: ignore[operator]
