"""Turns TensorFlow 1's control flow, which routes values, into `While` and `Case` nodes.

Their bodies are parts of the same graph, so inner tensors keep their names. What fits neither
pattern is left as it is, and is reported as unsupported only if an output needs it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ngraph_ir.importers.tensorflow.graph import (
    CONTROL,
    FORWARDING,
    PARAMETER,
    SWITCHES,
    Body,
    Nodes,
    Ref,
    TFNode,
    consumers,
    in_order,
    origin,
)

_ENTERS, _EXITS = ("Enter", "RefEnter"), ("Exit", "RefExit")
_MERGES, _NEXTS = ("Merge", "RefMerge"), ("NextIteration", "RefNextIteration")
# A loop's own name goes to a node that passes its results on, and the loop gets this added.
LOOP_SUFFIX = ":loop"


def structure(nodes: Nodes) -> None:
    if any(node.op in _MERGES for node in nodes.values()):
        _structure_loops(nodes)
        _structure_conditions(nodes)
    for node in list(nodes.values()):
        if node.op == "While" and node.bodies:
            _bind_invariants(nodes, node)


def _bind_invariants(nodes: Nodes, loop: TFNode) -> None:
    """Lets the bodies use an outer tensor directly in place of a parameter that never changes."""
    condition, step = loop.bodies
    ports = range(len(loop.parameters))
    fixed = [k for k in ports if origin(nodes, step.results[k]) == loop.parameters[k]]
    carried = [k for k in ports if k not in fixed]
    for k in fixed:
        name = loop.parameters[k].node
        nodes[name] = TFNode(name, "Identity", (loop.inputs[k],), is_inlined=True)
    controls = step.controls + tuple(Ref(step.results[k].node, CONTROL) for k in fixed)
    bound = replace(
        loop,
        name=loop.name + LOOP_SUFFIX,
        inputs=tuple(loop.inputs[k] for k in carried + fixed),
        bodies=(condition, Body(tuple(step.results[k] for k in carried), controls)),
        parameters=tuple(loop.parameters[k] for k in carried),
        is_inlined=True,
    )
    results = (Ref(bound.name, carried.index(k)) if k in carried else loop.inputs[k] for k in ports)
    nodes[bound.name] = bound
    nodes[loop.name] = TFNode(
        loop.name, "IdentityN", tuple(results), (Ref(bound.name, CONTROL),), is_inlined=True
    )


def _is_switch(node: TFNode) -> bool:
    return node.op in SWITCHES and len(node.inputs) == 2


def _structure_loops(nodes: Nodes) -> None:
    users = consumers(nodes)
    invariants: dict[str, list[TFNode]] = {}
    for node in nodes.values():
        if node.op in _ENTERS and node.attributes.get("is_constant"):
            invariants.setdefault(node.attributes.get("frame_name", ""), []).append(node)
    loops = [
        (node, [user for user in users.get(Ref(node.name), []) if _is_switch(user)])
        for node in nodes.values()
        if node.op == "LoopCond"
    ]
    # Freezing drops the Switch of a variable that only the condition reads.
    merges: dict[str, list[tuple[TFNode, TFNode, TFNode]]] = {}
    for merge in nodes.values():
        if merge.op in _MERGES and len(merge.inputs) == 2:
            found = [nodes[ref.node] for ref in merge.inputs if ref.node in nodes]
            found.sort(key=lambda node: node.op in _NEXTS)
            if len(found) == 2 and found[0].op in _ENTERS and found[1].op in _NEXTS:
                frame = found[0].attributes.get("frame_name", "")
                merges.setdefault(frame, []).append((merge, found[0], found[1]))
    frame_of = {each[0].name: frame for frame, found in merges.items() for each in found}
    for condition, switches in loops:
        frames = {frame_of.get(switch.inputs[0].node) for switch in switches}
        if len(frames) != 1 or (frame := frames.pop()) is None:
            continue
        shared = invariants.get(frame, [])
        ports = {merge.name: port for port, (merge, _, _) in enumerate(merges[frame])}
        enters = [enter for _, enter, _ in merges[frame]] + shared
        arguments = tuple(Ref(name) for name in [*ports, *(enter.name for enter in shared)])
        nexts = tuple(Ref(step.name) for _, _, step in merges[frame])
        loop = TFNode(
            f"{condition.name}:frame",
            "While",
            tuple(ref for enter in enters for ref in enter.inputs),
            tuple(ref for enter in enters for ref in enter.controls),
            bodies=(Body(condition.inputs), Body(nexts + arguments[len(nexts) :])),
            parameters=arguments,
        )
        nodes[loop.name] = loop
        for _, enter, step in merges[frame]:
            nodes[enter.name] = TFNode(enter.name, "Identity", enter.inputs, is_inlined=True)
            nodes[step.name] = TFNode(step.name, "Identity", step.inputs, step.controls)
        for ref in arguments:
            nodes[ref.node] = TFNode(ref.node, PARAMETER)
        for switch in switches:
            nodes[switch.name] = TFNode(switch.name, "IdentityN", switch.inputs[:1] * 2)
            for user in users.get(Ref(switch.name), []):
                if user.op in _EXITS:
                    result = Ref(loop.name, ports[switch.inputs[0].node])
                    nodes[user.name] = TFNode(user.name, "Identity", (result,))
    for node in list(nodes.values()):
        if node.op in _NEXTS:
            nodes[node.name] = TFNode(node.name, node.op)


class _Guard(NamedTuple):
    """A value exists only if `switch` takes the side `port`, within the guard `outer`."""

    switch: TFNode
    port: int
    outer: _Guard | None
    depth: int


def _depth(guard: _Guard | None) -> int:
    return 0 if guard is None else guard.depth


class _Guards:
    """The innermost branch that each tensor lies in."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._of_node: dict[str, _Guard | None] = {}
        # For each Merge that ends a condition: its inputs, false first, and the predicate.
        self.merges: dict[str, tuple[Ref, Ref, Ref]] = {}
        roots = [name for name, node in nodes.items() if node.op in _MERGES]
        for name in in_order(roots, self._sources):
            node = nodes[name]
            guards = [self.of(ref) for ref in node.sources]
            self._of_node[name] = max(guards, key=_depth, default=None)
            if node.op in _MERGES and len(node.inputs) == 2:
                self._close(node, *guards[:2])

    def of(self, ref: Ref) -> _Guard | None:
        outer, node = self._of_node.get(ref.node), self._nodes.get(ref.node)
        if node and _is_switch(node) and ref.port != CONTROL:
            return _Guard(node, ref.port, outer, _depth(outer) + 1)
        return outer

    def _sources(self, name: str) -> list[str]:
        return [ref.node for ref in self._nodes[name].sources if ref.node in self._nodes]

    def _close(self, merge: TFNode, first: _Guard | None, second: _Guard | None) -> None:
        if first and second and {first.port, second.port} == {0, 1} and first.depth == second.depth:
            predicates = first.switch.inputs[1], second.switch.inputs[1]
            if origin(self._nodes, predicates[0]) == origin(self._nodes, predicates[1]):
                self._of_node[merge.name] = first.outer
                sides = merge.inputs[first.port], merge.inputs[second.port]
                self.merges[merge.name] = (*sides, predicates[0])


def _structure_conditions(nodes: Nodes) -> None:
    guards = _Guards(nodes)
    original = dict(nodes)

    def extent(merges: Iterable[str]) -> tuple[list[Ref], list[Ref]]:
        """The tensors inside the branches that end in `merges`, and those that they take in."""
        ends = [ref for name in merges for ref in guards.merges[name][:2]]
        depth = _depth(guards.of(ends[0]))

        def inside(ref: Ref) -> bool:
            return _depth(guards.of(ref)) >= depth

        reached = list(in_order(ends, lambda r: original[r.node].sources if inside(r) else ()))
        return [r for r in reached if inside(r)], [r for r in reached if not inside(r)]

    # Merges whose branches share work are the results of one condition. Those of its gradient
    # share that work too, but come later, and have another scope.
    groups = {name: [name] for name in guards.merges}
    owners: dict[tuple[str, str, int], str] = {}
    for name, (end, _, _) in guards.merges.items():
        for ref in extent([name])[0]:
            if original[ref.node].op not in {*FORWARDING, *SWITCHES, "Const"}:
                work = ref.node, name.rpartition("/")[0], _depth(guards.of(end))
                other = groups[owners.setdefault(work, name)]
                if other is not groups[name]:
                    joined = other + groups[name]
                    groups.update(dict.fromkeys(joined, joined))
    for first, group in groups.items():
        if first != group[0]:
            continue
        taken = extent(group)[1]
        arguments = tuple(ref for ref in taken if ref.port != CONTROL)
        controls = tuple(ref for ref in taken if ref.port == CONTROL)
        bodies = tuple(Body(tuple(guards.merges[name][side] for name in group)) for side in (0, 1))
        inputs = (guards.merges[first][2], *arguments)
        case = TFNode(f"{first}:if", "Case", inputs, controls, {"by_truth": True}, bodies)
        nodes[case.name] = case
        for port, name in enumerate(group):
            nodes[name] = TFNode(name, "Identity", (Ref(case.name, port),), original[name].controls)
