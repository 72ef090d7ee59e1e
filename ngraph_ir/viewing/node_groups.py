"""Groups the nodes of a graph that is drawn as it was written, by the kernels that compute them.

This is how an imported model keeps the nodes and edges of its file, which rewriting would blur.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import networkx as nx

from ngraph_ir.viewing.diagram import Box, Diagram, KernelInfo

# Groups that read each other are joined, unless that would hide much of the model in one box.
_MAX_JOINED = 4


def group_by_kernels(
    diagram: Diagram, bodies: Mapping[Box, Box], kernels: Sequence[KernelInfo]
) -> None:
    """`bodies` has the loop, branch or whole graph that each node lies in. No group leaves one."""
    by_origin = defaultdict[str, list[Box]](list)
    for node in diagram.nodes:
        if node.origin and node in bodies:
            by_origin[node.origin].append(node)
    # Kernels with the same costliest node share a group, which that node leads.
    leaders = []
    for kernel in kernels:
        drawn = [by_origin[title][0] for title in kernel.computes if by_origin[title]]
        leaders.append(drawn[0] if drawn else _stand_in(diagram, kernel))
    # Any other node is drawn in the first kernel that computes it.
    leader_of = {leader: leader for leader in leaders}
    for leader, kernel in zip(leaders, kernels, strict=True):
        for node in (node for title in kernel.computes for node in by_origin[title]):
            if bodies[node] is bodies.get(leader):
                leader_of.setdefault(node, leader)
    by_time = sorted(zip(leaders, kernels, strict=True), key=lambda pair: pair[1].seconds or 0)
    ranks = {leader: rank for rank, (leader, _) in enumerate(by_time)}
    joined: dict[Box, Box] = {}
    for cycle in _on_cycles(diagram, bodies, leader_of):
        if 0 < len(own := cycle & ranks.keys()) <= _MAX_JOINED:
            joined |= dict.fromkeys(cycle, max(own, key=ranks.__getitem__))
    leader_of = joined | {node: joined.get(leader, leader) for node, leader in leader_of.items()}
    leaders = [leader_of[leader] for leader in leaders]
    parents = {child: box for box in diagram.root.walk() for child in box.children.values()}
    groups = {leader: Box("kernel", "", origin=leader.origin) for leader in leaders}
    for leader, group in groups.items():
        parents[leader].add(group)
    for leader, kernel in zip(leaders, kernels, strict=True):
        groups[leader].kernels.append(kernel)
    for node in diagram.nodes:
        if node in leader_of:
            groups[leader_of[node]].add(parents[node].children.pop(node))


def _stand_in(diagram: Diagram, kernel: KernelInfo) -> Box:
    """For a kernel that computes no node, such as the copy of an input to an output."""
    return diagram.add(diagram.root, Box("op", "copy", facts={"of": kernel.computes[0]}))


def _on_cycles(
    diagram: Diagram, bodies: Mapping[Box, Box], leader_of: Mapping[Box, Box]
) -> Iterator[set[Box]]:
    """The groups and single nodes that read each other, such as a reshape within a kernel."""
    graph: nx.DiGraph[Box] = nx.DiGraph()
    graph.add_edges_from(
        (leader_of.get(value.node, value.node), leader_of.get(node, node))
        for value, node in diagram.edges()
        if node in bodies and bodies[node] is bodies.get(value.node)
    )
    return nx.strongly_connected_components(graph)
