"""The inputs of a graph, and the outputs of one that has no signature to name them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ngraph_ir.importers.net import Input
from ngraph_ir.importers.tensorflow import state
from ngraph_ir.importers.tensorflow.frames import LOOP_SUFFIX
from ngraph_ir.importers.tensorflow.graph import (
    SWITCHES,
    Nodes,
    Ref,
    TFNode,
    forwarded,
    maker,
    origin,
)
from ngraph_ir.importers.tensorflow.lowering import GRADIENT_SCOPES, Lowering
from ngraph_ir.importers.tensorflow.tensors import DataType
from ngraph_ir.op_graph.dtypes import BOOL, DType

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
_CHORES = re.compile(r"NoOp|Assert|Save\w*|Restore\w*|\w*Summary\w*|PrintV2|\w*Enqueue\w*|Stack\w+")
# The attributes that may give the type of an op's result, and the ops for which they may not.
_RESULT_TYPES = ("DstT", "dtype", "out_type", "output_type", "Tparams", "Tout", "T")
_PREDICATES = re.compile(r"(Less|Greater)(Equal)?|\w*Equal|Is[A-Z]\w+|Logical\w+|InTopK\w*")
_OWN_TYPES = re.compile(
    r"Shape\w*|Size|Rank|Arg\w+|Where|Bucketize|\w+Bound|Multinomial|Dequantize|\w*Resize\w*|NonMax\w+"
)
_TRAINING_SCOPES = re.compile(rf"{GRADIENT_SCOPES.pattern}|(^|/)save(_\d+)?/")


def placeholders(nodes: Nodes) -> dict[str, Input]:
    """Those of a numeric type, by node name."""
    found = {}
    for node in nodes.values():
        kind, shape = node.attributes.get("dtype"), node.attributes.get("shape")
        # Freezing leaves these in place of the loops' variables.
        is_input = node.op in PLACEHOLDERS and "unused_control_flow_input" not in node.name
        if is_input and isinstance(kind, DataType) and kind.is_numeric:
            found[node.name] = Input(kind.dtype, shape if isinstance(shape, tuple) else None)
    return found


def dtype_of(nodes: Nodes, ref: Ref) -> DType | None:
    """The dtype of an inner tensor, if its node's attributes tell it."""
    ref = origin(nodes, ref)
    node = maker(nodes, ref)
    if _PREDICATES.fullmatch(node.op):
        return BOOL
    if _OWN_TYPES.fullmatch(node.op) or (ref.port and not node.op.startswith(("Split", "Unpack"))):
        return None
    kinds = (node.attributes.get(name) for name in _RESULT_TYPES)
    kind = next((each for each in kinds if isinstance(each, DataType)), None)
    return kind.dtype if kind and kind.is_numeric else None


def sinks(lowering: Lowering, outermost: Sequence[TFNode]) -> list[Ref]:
    """What the inputs lead to, and nothing uses but training, saving and summaries."""
    chores, fed, used = set[str](), set[str](), set[str]()
    for node in outermost:
        is_chore = _CHORES.fullmatch(node.op) or _TRAINING_SCOPES.search(node.name)
        if is_chore or node.op in SWITCHES or any(ref.node in chores for ref in node.inputs):
            chores.add(node.name)
        if node.op.startswith(PLACEHOLDERS) or any(ref.node in fed for ref in node.inputs):
            fed.add(node.name)
        if node.name not in chores or node.op in ("Assert", *SWITCHES):
            used.update(ref.node for ref in (node.inputs if node.name in chores else node.sources))
    # A condition leaves a copy of its predicate, whether or not it uses that.
    selectors = {origin(lowering.nodes, node.inputs[0]) for node in outermost if node.op == "Case"}
    # A loop has a result for every carry. If one is used, the others are by-products.
    loops = {node.name.removesuffix(LOOP_SUFFIX) for node in outermost if node.op == "While"}
    copies = {node.name: node.inputs[0].node for node in outermost if forwarded(node, 0)}
    consumed = {source for name, source in copies.items() if source in loops and name in used}
    used.update(name for name, source in copies.items() if source in consumed)
    last = [
        node
        for node in outermost
        if not (node.name in chores or node.name in used or node.is_inlined)
        and not (state.is_write(node) or _is_stored(lowering.nodes, node))
        and origin(lowering.nodes, Ref(node.name)) not in selectors
    ]
    order = {name: place for place, name in enumerate(lowering.nodes)}
    chosen = [node for node in last if node.name in fed and node.inputs] or last
    return [
        Ref(node.name, port)
        for node in sorted(chosen, key=lambda node: order[node.name])
        for port in range(1 if "BatchNorm" in node.op else lowering.output_count(node))
    ]


def _is_stored(nodes: Nodes, node: TFNode) -> bool:
    """Whether it is a variable, or only looks at one."""
    is_look = forwarded(node, 0) or node.op.endswith(("Initialized", "InitializedOp", "VariableOp"))
    looked_at = node.inputs[0] if is_look and node.inputs else Ref(node.name)
    return state.variable_of(nodes, looked_at) is not None
