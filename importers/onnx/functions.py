"""Ops that the standard defines as functions of other ops."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import cache
from typing import Any

from onnx import FunctionProto, TypeProto, checker, defs, helper, shape_inference

from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.nodes import NetNode, Subnet
from ngraph_ir.importers.onnx.reading import Context, Reader
from ngraph_ir.importers.registry import OpEntry
from ngraph_ir.importers.stand_ins import rounded
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op


def _schema(op_type: str, version: int) -> Any:
    try:
        return defs.get_schema(op_type, min(version, 2**31 - 1))
    except (defs.SchemaError, TypeError):
        return None


def last_change(op_type: str, version: int) -> int:
    return getattr(_schema(op_type, version), "since_version", 0)


@cache
def expansion(op_type: str, version: int) -> OpEntry | None:
    schema = _schema(op_type, version)
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):
        return None

    def expand(*inputs: Any, node: Call, **attributes: Any) -> list[Any]:
        names = [f"input {place}" * (x is not None) for place, x in enumerate(inputs)]
        outputs = [f"output {place}" * node.wants(place) for place in range(node.output_count)]
        reader, context = Reader(), Context({"": version})
        defaults = {
            name: reader.attribute(each.default_value, context)
            for name, each in schema.attributes.items()
            if each.default_value.type
        }
        call = replace(node.source, inputs=names, outputs=outputs)
        body = _body(schema, call, inputs)
        nodes = reader.inlined(body, replace(call, attributes=defaults | attributes), context)
        return node.run(Subnet(nodes, names, outputs), inputs)

    return OpEntry(expand, schema.since_version, extra_attributes=tuple(schema.attributes))


def _body(schema: Any, call: NetNode, inputs: tuple[Any, ...]) -> FunctionProto:
    def nearest(opsets: list[int]) -> int:
        return max((each for each in opsets if each <= call.version), default=min(opsets))

    if schema.has_context_dependent_function:
        proto = helper.make_node(call.op_type, call.inputs, call.outputs)
        for name, value in call.attributes.items():
            declared = schema.attributes[name].type
            if isinstance(value, list | tuple) != declared.name.endswith("S"):
                raise ModelError(f"the attribute {name!r} must have the type {declared.name}")
            kind: Any = int(declared)
            proto.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        version = nearest(schema.context_dependent_function_opset_versions)
        types = [_type(rounded(x)).SerializeToString() for x in inputs]
        try:
            stored = schema.get_context_dependent_function_with_opset_version(
                version, proto.SerializeToString(), types
            )
        except (shape_inference.InferenceError, checker.ValidationError, RuntimeError) as error:
            raise ModelError(str(error)) from None
    else:
        stored = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    if not stored:
        raise UnsupportedError(
            "the standard gives no function body for these inputs and attributes"
        )
    return FunctionProto.FromString(stored)


def _type(x: Any) -> TypeProto:
    if not isinstance(x, Op):
        return TypeProto()
    shape = [n if isinstance(n, int) else None for n in x.axes._lengths]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def expanded_ops(registered: Container[str]) -> list[str]:
    """The ops that are not `registered`, but have a function body in the installed package."""
    names = {each.name for each in defs.get_all_schemas() if each.name not in registered}
    return sorted(name for name in names if expansion(name, defs.onnx_opset_version()))
