"""From ONNX's messages to a Net. Nothing that is kept refers to them, so their memory is freed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
    TypeProto,
    helper,
)

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.model_files import ModelFiles
from ngraph_ir.importers.net import Input, Net
from ngraph_ir.importers.nodes import NetNode, Subnet, Weight
from ngraph_ir.importers.onnx import tensors
from ngraph_ir.importers.onnx.carrying import with_carriers
from ngraph_ir.importers.onnx.stored import with_all_weights
from ngraph_ir.importers.onnx.types import stored_dtype
from ngraph_ir.importers.registry import Operators
from ngraph_ir.op_graph.dtypes import Array


def read_model(
    model: ModelProto, raw: Mapping[int, Array], files: ModelFiles | None, operators: Operators
) -> Net:
    """`raw` has the data that was left out of the initializers, by their positions."""
    functions = {(_qualified(f.domain, f.name), f.overload): f for f in model.functions}
    reader = Reader(files, functions, operators.entries)
    graph = reader.subnet(model.graph, Context(versions(model.opset_import)), raw)
    inputs = {each.name: declared(each.type) for each in model.graph.input}
    net = Net(
        operators, graph.nodes, {n: inputs[n] for n in graph.inputs}, graph.outputs, graph.weights
    )
    computed = {name for node in model.graph.node for name in node.output}
    return with_carriers(with_all_weights(net, computed))


def declared(kind: TypeProto) -> Input:
    """A value that is no tensor has the type `object`."""
    if kind.HasField("optional_type"):
        return declared(kind.optional_type.elem_type)
    if not kind.HasField("tensor_type"):
        return Input(np.dtype(object) if kind.WhichOneof("value") else None)
    tensor = kind.tensor_type
    shape = [
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else _symbol(each.dim_param)
        for each in tensor.shape.dim
    ]
    dtype = stored_dtype(tensor.elem_type) if tensor.elem_type else None
    return Input(dtype, shape if tensor.HasField("shape") else None)


def _symbol(name: str) -> str | None:
    """Some exporters give one placeholder of a name to lengths that are unrelated."""
    return None if name in ("", "?", "None", "-1") else name


def versions(opsets: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {_qualified(each.domain, ""): each.version for each in opsets}


def _qualified(domain: str, name: str) -> str:
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


@dataclass(frozen=True)
class Context:
    """Where a node stands: within a function, it has the caller's attributes and other names."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    rename: Callable[[str], str] = str
    depth: int = 0

    def deeper(self, **changes: Any) -> Context:
        limits.require_nesting(self.depth + 1)
        return replace(self, depth=self.depth + 1, **changes)


class Reader:
    """Calls of the model's own functions are replaced by their bodies, unless `registered`."""

    def __init__(
        self,
        files: ModelFiles | None = None,
        functions: Mapping[Any, FunctionProto] | None = None,
        registered: Container[str] = (),
    ) -> None:
        self._files, self._functions = files, functions or {}
        self._registered = registered
        self._serials = itertools.count()
        self._sizes: dict[Any, int] = {}
        self._expanded = 0

    def subnet(self, graph: GraphProto, context: Context, raw: Mapping[int, Array]) -> Subnet:
        rename, files = context.rename, self._files
        arrays = {
            each.name: tensors.dense(each, files, raw.get(position))
            for position, each in enumerate(graph.initializer)
        }
        arrays |= {
            each.values.name: tensors.sparse(each, files) for each in graph.sparse_initializer
        }
        return Subnet(
            self._nodes(graph.node, context),
            [rename(each.name) for each in graph.input if each.name not in arrays],
            [rename(each.name) for each in graph.output],
            {rename(name): Weight(array) for name, array in arrays.items()},
        )

    def inlined(self, function: FunctionProto, call: NetNode, context: Context) -> list[NetNode]:
        prefix = f"{call.name}/{next(self._serials)}/"
        given = dict(itertools.zip_longest(function.input, call.inputs, fillvalue=""))

        def rename(name: str) -> str:
            return given.get(name, prefix + name) if name else ""

        defaults = {each.name: self.attribute(each, context) for each in function.attribute_proto}
        inner = context.deeper(
            opsets={**context.opsets, **versions(function.opset_import)},
            attributes={**defaults, **call.attributes},
            rename=rename,
        )
        results = zip(function.output, call.outputs, strict=False)
        return self._nodes(function.node, inner) + [
            NetNode("Identity", call.name, [rename(own)], [outer])
            for own, outer in results
            if outer
        ]

    def attribute(self, attribute: AttributeProto, context: Context) -> Any:
        if attribute.ref_attr_name:
            return context.attributes.get(attribute.ref_attr_name)
        return self._plain(helper.get_attribute_value(attribute), context)

    def _plain(self, value: Any, context: Context) -> Any:
        if isinstance(value, list):
            # A forest has lists of millions of numbers, which are plain already.
            is_plain = value and isinstance(value[0], int | float)
            return value if is_plain else [self._plain(each, context) for each in value]
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, TensorProto):
            return tensors.dense(value, self._files)
        if isinstance(value, SparseTensorProto):
            return tensors.sparse(value, self._files)
        if isinstance(value, GraphProto):
            return self.subnet(value, context.deeper(), {})
        return declared(value) if isinstance(value, TypeProto) else value

    def _nodes(self, protos: Iterable[NodeProto], context: Context) -> list[NetNode]:
        nodes = []
        for proto in protos:
            node = self._node(proto, context)
            function = self._functions.get((node.op_type, proto.overload))
            if function is None or node.op_type in self._registered:
                nodes.append(node)
                continue
            if context.rename is str:
                self._expanded += self._size([proto], 0)
                if self._expanded > limits.MAX_NODES:
                    raise ModelFileError(f"the model expands to more than {limits.MAX_NODES} nodes")
            nodes += self.inlined(function, node, context)
        return nodes

    def _size(self, protos: Iterable[NodeProto], depth: int) -> int:
        """How many nodes these stand for, counted without making them."""
        limits.require_nesting(depth)
        total = 0
        for proto in protos:
            key = _qualified(proto.domain, proto.op_type), proto.overload
            if key in self._functions and key not in self._sizes:
                self._sizes[key] = self._size(self._functions[key].node, depth + 1)
            bodies = (each.g.node for each in proto.attribute if each.HasField("g"))
            total += 1 + self._sizes.get(key, 0) + sum(self._size(b, depth + 1) for b in bodies)
        return total

    def _node(self, proto: NodeProto, context: Context) -> NetNode:
        outputs = [context.rename(name) for name in proto.output]
        name = proto.name or next(filter(None, outputs), proto.op_type)
        domain = _qualified(proto.domain, "")
        if not domain and domain not in context.opsets:
            raise ModelFileError("the model names no opset; its file may be truncated")
        attributes = {each.name: self.attribute(each, context) for each in proto.attribute}
        return NetNode(
            domain + proto.op_type,
            name,
            [context.rename(each) for each in proto.input],
            outputs,
            {key: value for key, value in attributes.items() if value is not None},
            context.opsets.get(domain, 1),
        )
