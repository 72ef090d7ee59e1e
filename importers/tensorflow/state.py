"""Which tensors of a graph are its variables and weights, and where their values come from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from ngraph_ir.importers.tensorflow.graph import Nodes, Ref, TFNode, maker, origin
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.tensorflow.tensors import Tensor

VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp"})
_ASSIGNS = ("Assign", "AssignVariableOp")
# The ops that write the variable which is their first input, supported or not.
_WRITES = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply\w+|CountUpTo|StridedSliceAssign"
    r"|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max))"
)
_STATISTIC_NAMES = re.compile(r"(^|/)moving_(mean|variance)(_\d+)?$")
_PASS_VALUES = ("ReadVariableOp", "Cast", "Reshape", "ExpandDims")


def is_write(node: TFNode) -> bool:
    return bool(node.inputs) and is_write_op(node.op)


def is_write_op(op: str) -> bool:
    return _WRITES.fullmatch(op) is not None


def has_no_output(write: TFNode) -> bool:
    return write.op.startswith("Resource") or write.op.endswith("VariableOp")


def variable_of(nodes: Nodes, ref: Ref) -> TFNode | None:
    """The variable that a tensor refers to. A write gives the reference that it was given."""
    node = maker(nodes, ref)
    while is_write(node) and not has_no_output(node):
        node = maker(nodes, node.inputs[0])
    return node if node.op in VARIABLES else None


def writes(nodes: Nodes) -> Iterator[tuple[TFNode, TFNode]]:
    """Each write, with its variable."""
    for node in nodes.values():
        if is_write(node) and (variable := variable_of(nodes, node.inputs[0])):
            yield node, variable


def restored_key(nodes: Nodes, write: TFNode) -> tuple[str, str] | None:
    """The checkpoint's key that a write restores, and which part of it, such as `4 3 0,2:-`."""
    if write.op not in _ASSIGNS or len(write.inputs) != 2:
        return None
    value = write.inputs[1]
    if (source := maker(nodes, value)).op == "Reshape" and source.inputs:
        value = source.inputs[0]
    if (source := maker(nodes, value)).op != "RestoreV2" or len(source.inputs) != 3:
        return None
    port = origin(nodes, value).port
    lists = [maker(nodes, ref).attributes.get("value") for ref in source.inputs[1:]]
    if not all(isinstance(each, Tensor) and each.strings for each in lists):
        return None
    # The last string that is listed repeats to the end.
    key, part = (each.strings[: port + 1][-1].decode(errors="replace") for each in lists)  # type: ignore[union-attr]
    return key, part


def is_warm_start(nodes: Nodes, write: TFNode) -> bool:
    """Whether `init_from_checkpoint` made a restore, from a checkpoint of another model."""
    return "checkpoint_initializer" in maker(nodes, write.inputs[1]).name


def is_initializer(write: TFNode, variable: TFNode) -> bool:
    return (
        write.op in _ASSIGNS and len(write.inputs) == 2 and write.name == f"{variable.name}/Assign"
    )


def updated_variables(nodes: Nodes) -> set[str]:
    """The names of those that something other than an initializer or a checkpoint writes."""
    return {
        variable.name
        for write, variable in writes(nodes)
        if not is_initializer(write, variable) and not restored_key(nodes, write)
    }


def detach_constants(nodes: Nodes) -> None:
    """Leaves the control inputs of each constant to an Identity, since they may lead to writes."""
    for node in list(nodes.values()):
        if node.op == "Const" and node.controls:
            value = replace(node, name=f"{node.name}:value", controls=(), is_inlined=True)
            nodes[value.name] = value
            nodes[node.name] = replace(
                node, op="Identity", inputs=(Ref(value.name),), attributes={}
            )


def statistics(nodes: Nodes) -> set[str]:
    """The nodes that hold the running statistics of batch normalization."""
    found = {name for name in nodes if _STATISTIC_NAMES.search(name)}
    for node in nodes.values():
        if entry := tf_op.entry(node.op):
            refs = [ref for place, ref in enumerate(node.inputs) if place in entry.statistics]
            found.update(_holder(nodes, ref).name for ref in refs)
        if node.op == "Sub" and len(node.inputs) == 2:
            found.update(_written_out_statistics(nodes, maker(nodes, node.inputs[1])))
    return found


def _holder(nodes: Nodes, ref: Ref) -> TFNode:
    node = maker(nodes, ref)
    while node.op in _PASS_VALUES and node.inputs:
        node = maker(nodes, node.inputs[0])
    return node


def _written_out_statistics(nodes: Nodes, product: TFNode) -> list[str]:
    """Of `offset - mean * (rsqrt(variance + epsilon) * scale)`, whose scale may be left out."""
    if product.op != "Mul" or len(product.inputs) != 2:
        return []
    factor = maker(nodes, product.inputs[1])
    if factor.op == "Mul" and factor.inputs:
        factor = maker(nodes, factor.inputs[0])
    if factor.op != "Rsqrt" or not factor.inputs:
        return []
    total = maker(nodes, factor.inputs[0])
    if total.op not in ("Add", "AddV2") or not total.inputs:
        return []
    return [_holder(nodes, ref).name for ref in (product.inputs[0], total.inputs[0])]
