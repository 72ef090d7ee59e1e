"""The parts of a net: nodes, stored weights, and the subnets that nodes hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from ngraph_ir.op_graph.dtypes import Array


@dataclass(frozen=True, eq=False)
class NetNode:
    """An empty name is an input or output that is left out.

    `after` names tensors that are translated first, and that the entry finds in `node.after`.
    Attributes are plain values; one that is a Subnet, or a list of them, may use outer tensors.
    """

    op_type: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: int = 0
    after: Sequence[str] = ()

    @cached_property
    def subnets(self) -> list[Subnet]:
        values = self.attributes.values()
        listed = (value if isinstance(value, list) else [value] for value in values)
        return [each for own in listed if own and isinstance(own[0], Subnet) for each in own]

    @cached_property
    def needs(self) -> list[str]:
        captured = (name for subnet in self.subnets for name in subnet.captures)
        return [name for name in (*self.inputs, *self.after, *captured) if name]


@dataclass(eq=False)
class Weight:
    """Stored data, and what the file says that it is. `weights` decides the rest.

    A "variable" may be trained, and a "trainable" one is. A "fill" is one value for a whole shape.
    """

    value: Array
    declared: Literal["trainable", "variable", "statistic", "fill", "constant"] | None = None


@dataclass(eq=False)
class Subnet:
    """A body or a branch. Its `inputs` are given by position."""

    nodes: Sequence[NetNode]
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Mapping[str, Weight] = field(default_factory=dict)

    @property
    def own_names(self) -> list[str]:
        made = (name for node in self.nodes for name in node.outputs)
        return [name for name in dict.fromkeys([*self.inputs, *self.weights, *made]) if name]

    @cached_property
    def captures(self) -> list[str]:
        """The outer tensors that it uses."""
        own = set(self.own_names)
        used = (*(name for node in self.nodes for name in node.needs), *self.outputs)
        return [name for name in dict.fromkeys(used) if name and name not in own]


def with_subnets(node: NetNode, change: Callable[[str, Subnet], Subnet]) -> NetNode:
    """`change` gets the name of the attribute and a subnet in it, and gives one in its place."""

    def changed(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [changed(name, each) for each in value]
        return change(name, value) if isinstance(value, Subnet) else value

    if not node.subnets:
        return node
    return replace(node, attributes={name: changed(name, v) for name, v in node.attributes.items()})


def nested_nodes(nodes: Sequence[NetNode]) -> Iterator[NetNode]:
    """`nodes`, and those of their subnets, each subnet once."""
    pending, seen = [nodes], set[Subnet]()
    while pending:
        for node in pending.pop():
            yield node
            pending += [each.nodes for each in node.subnets if each not in seen]
            seen.update(node.subnets)
