"""The box of an op: what is written on it, its facts, and the scopes that it lies in."""

from __future__ import annotations

from ngraph_ir.op_graph.comm_nodes import Transfer
from ngraph_ir.op_graph.control.body import Parameter, Region
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.transformers.passes.graph import Input
from ngraph_ir.transformers.passes.placement import assigned, has_placement
from ngraph_ir.viewing.diagram import Box
from ngraph_ir.viewing.type_names import TypeNames

_MAX_SCOPE_DEPTH = 12


def scope_path(line: SourceLine) -> tuple[str, ...]:
    """The last part of a node's name is the node itself."""
    names = _parts(line.scope)[: -1 if line.node_type else None]
    return ("gradient", *names) if line.derivative_of else tuple(names)


def short_name(node: str) -> str:
    return "".join(_parts(node)[-1:])


def _parts(path: str) -> list[str]:
    return [name for name in path.split("/", _MAX_SCOPE_DEPTH) if name]


def is_input(op: Op) -> bool:
    return op.is_placeholder or (isinstance(op._primitive, Input) and not op._primitive.is_state)


def is_given(op: Op) -> bool:
    """Whether it comes from outside, as arguments and state do."""
    return op.is_placeholder or op._is_state or isinstance(op._primitive, Input | Parameter)


def is_in_node(op: Op) -> bool:
    """Whether it is a step of an imported node, rather than data that one reads."""
    return bool(op._line.node_type) and not (op.is_constant or is_given(op))


def literal(op: Op) -> str | None:
    """A number is written into the label of each op that uses it."""
    primitive = op._primitive
    if not isinstance(primitive, Constant) or primitive.value.ndim or op._asked_name:
        return None
    return f"{primitive.value.item():.4g}"


def devices_of(op: Op) -> tuple[str, ...]:
    return tuple(map(str, assigned(op).devices)) if has_placement(op) else ()


def op_box(op: Op, types: TypeNames, devices: tuple[str, ...]) -> Box:
    primitive, line = op._primitive, op._line
    label = "input" if isinstance(primitive, Input) and is_input(op) else primitive.label
    literals = list(map(literal, op.args))
    if any(literals) and not isinstance(primitive, Region):
        label += f"({', '.join(text or '·' for text in literals)})"
    facts = {"type": "" if isinstance(primitive, Region) else types.of(op)}
    if not (is_given(op) or op.is_constant or line.node_type):
        facts |= {key: types.in_code(str(x)) for key, x in primitive.attributes().items()}
    if line.path:
        facts |= {"scope": line.scope, "derivative of": line.derivative_of, "line": line.quoted}
    kind = "transfer" if isinstance(primitive, Transfer) else "op" if op.args else "leaf"
    box = Box("input" if is_input(op) else kind, label, op._asked_name or "")
    box.devices, box.origin = devices or devices_of(op), line.title if op.args else ""
    box.facts = {key: text for key, text in facts.items() if text}
    return box


def node_box(line: SourceLine, devices: tuple[str, ...]) -> Box:
    """For all the ops of an imported node. `add_step` tells it of each."""
    label = line.node_type + " (gradient)" * bool(line.derivative_of)
    return Box("op", label, short_name(line.scope), devices, origin=line.title, node=line.scope)


def add_step(node: Box, op: Op, types: TypeNames) -> None:
    """Its constants are among its facts, since boxes for them would hide the flow of data."""
    node.facts["type"] = types.of(op)
    for arg in op.args:
        if isinstance(arg._primitive, Constant) and (arg._asked_name or _is_from_file(arg, op)):
            value = arg._primitive.value
            numbers = [f"= {value.item():.4g}"] if value.size == 1 else []
            text = " ".join([arg._asked_name or arg._line.scope, types.of(arg), *numbers])
            known = node.facts.get("constants", "").splitlines()
            node.facts["constants"] = "\n".join(dict.fromkeys([*known, text]))


def _is_from_file(constant: Op, reader: Op) -> bool:
    """Whether another node gives it. Those that an importer makes up are of no interest."""
    return bool(constant._line.node_type) and constant._line.scope != reader._line.scope
