"""Finds what makes a loop a scan: counters, their limits, and lists that are used in step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ngraph_ir.importers.tensorflow.graph import Nodes, Ref, TFNode, forwarded, maker, origin
from ngraph_ir.importers.tensorflow.tensors import Tensor

# The places of the list and of the index among the inputs of each op.
_READS = {"TensorListGetItem": (0, 1), "TensorArrayReadV3": (2, 1)}
_WRITES = {"TensorListSetItem": (0, 1), "TensorArrayWriteV3": (3, 1)}
_RESIZES = "resize_if_index_out_of_bounds"
# For each comparison: the place of the counter, and how far past the limit it runs.
_COMPARISONS = {"Less": (0, 0), "LessEqual": (0, 1), "Greater": (1, 0), "GreaterEqual": (1, 1)}


@dataclass
class Counting:
    """A counter is a parameter that grows by 1 in each trip."""

    # The loop ends at the latest when the counter reaches the limit plus the number.
    limits: list[tuple[Ref, Ref, int]] = field(default_factory=list)
    # Whether nothing else ends it.
    is_exact: bool = True
    # Each item that is read from an unchanging list, with the list and the counter.
    reads: dict[Ref, tuple[Ref, Ref]] = field(default_factory=dict)
    # Each parameter that is a list which only gets one item a trip, and the counter that places
    # the item. None stands for the list's end.
    writes: dict[Ref, Ref | None] = field(default_factory=dict)
    # Each list that is set in each trip, and also read, with the counter that places the item.
    updates: dict[Ref, Ref] = field(default_factory=dict)
    # Those of `writes` whose write may make them longer.
    growing: set[Ref] = field(default_factory=set)


def analyse(nodes: Nodes, loop: TFNode, live: Sequence[int], inside: Sequence[TFNode]) -> Counting:
    """For the carries `live`. `inside` is the nodes that they need, each after its sources."""
    condition, results = loop.bodies[0].results[0], [loop.bodies[1].results[k] for k in live]
    steps = {loop.parameters[k]: maker(nodes, ref) for k, ref in zip(live, results, strict=True)}
    counters = {p for p, step in steps.items() if _adds_one(nodes, step, p)}
    varying = {ref.node for ref in loop.parameters}
    for node in inside:
        reads_state = node.op.startswith(("ReadVariable", "Resource", "Random"))
        if reads_state or any(ref.node in varying for ref in node.inputs):
            varying.add(node.name)
    found = Counting()
    for term in _conjuncts(nodes, condition):
        place, extra = _COMPARISONS.get(term.op, (None, 0))
        if place is not None and len(term.inputs) == 2:
            counter, limit = origin(nodes, term.inputs[place]), term.inputs[1 - place]
            if counter in counters and limit.node not in varying:
                found.limits.append((counter, limit, extra))
                continue
        found.is_exact = False
    for node in inside:
        items, index = _operands(nodes, node, _READS)
        if items and index in counters and items.node not in varying:
            found.reads[Ref(node.name)] = items, index
    uses = Counter(origin(nodes, r) for n in inside if not forwarded(n, 0) for r in n.inputs)
    uses.update(origin(nodes, ref) for ref in results)
    for parameter, step in steps.items():
        items, index = _operands(nodes, step, _WRITES)
        if uses[parameter] == uses[Ref(step.name)] == 1:
            if items == parameter and index in counters:
                found.writes[parameter] = index
            elif step.op == "TensorListPushBack" and origin(nodes, step.inputs[0]) == parameter:
                found.writes[parameter] = None
            if step.op == "TensorListPushBack" or step.attributes.get(_RESIZES):
                found.growing.add(parameter)
        elif items == parameter and index in counters and index is not None:
            found.updates[parameter] = index
    return found


def _operands(
    nodes: Nodes, node: TFNode, places: dict[str, tuple[int, int]]
) -> tuple[Ref, Ref] | tuple[None, None]:
    if node.op not in places or max(places[node.op]) >= len(node.inputs):
        return None, None
    items, index = (origin(nodes, node.inputs[place]) for place in places[node.op])
    return items, index


def _adds_one(nodes: Nodes, step: TFNode, parameter: Ref) -> bool:
    others = [ref for ref in step.inputs if origin(nodes, ref) != parameter]
    if step.op not in ("Add", "AddV2") or (len(step.inputs), len(others)) != (2, 1):
        return False
    constant = maker(nodes, others[0])
    tensor = constant.attributes.get("value") if constant.op == "Const" else None
    value = tensor.array_or_none() if isinstance(tensor, Tensor) and not tensor.shape else None
    return value is not None and value.dtype.kind == "i" and bool(value == 1)


def _conjuncts(nodes: Nodes, condition: Ref) -> list[TFNode]:
    terms = [maker(nodes, condition)]
    seen = set(terms)
    for term in terms:
        if term.op == "LogicalAnd":
            terms += [each for ref in term.inputs if (each := maker(nodes, ref)) not in seen]
            seen.update(terms)
    return [term for term in terms if term.op != "LogicalAnd"]
