"""A model as each format's reader gives it: nodes that compute named tensors, each once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ngraph_ir.op_graph.dtypes import Array, DType

if TYPE_CHECKING:
    from ngraph_ir.importers.registry import Operators


@dataclass(frozen=True, eq=False)
class Node:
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
        return [each for values in listed for each in values if isinstance(each, Subnet)]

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


@dataclass(frozen=True)
class Input:
    """In `shape`, None is a free length, and a string one that inputs share. None is any rank.

    A shape that `is_guess` serves for the placeholder, but is not required of arrays.
    """

    dtype: DType | None = None
    shape: Sequence[int | str | None] | None = None
    is_guess: bool = False


@dataclass(eq=False)
class Subnet:
    """A body or a branch. Its `inputs` are given by position."""

    nodes: Sequence[Node]
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Mapping[str, Weight] = field(default_factory=dict)

    @cached_property
    def captures(self) -> list[str]:
        """The outer tensors that it uses."""
        own = {*self.inputs, *self.weights, *(name for n in self.nodes for name in n.outputs)}
        used = (*(name for node in self.nodes for name in node.needs), *self.outputs)
        return [name for name in dict.fromkeys(used) if name and name not in own]


def _unknown(name: str) -> None:
    return None


@dataclass(eq=False)
class Net:
    """Nodes may come in any order.

    `resolve` turns a user's name for a tensor into the one that the nodes use. The keys of
    `inputs` and `weights` are such resolved names, and `label` turns them back.
    """

    operators: Operators
    nodes: Sequence[Node]
    inputs: Mapping[str, Input]
    outputs: Sequence[str]
    weights: Mapping[str, Weight] = field(default_factory=dict)
    resolve: Callable[[str], str] = str
    label: Callable[[str], str] = str
    hint_for_missing: str = ""
    # The dtype of an inner tensor, where the file tells it.
    inner_dtype: Callable[[str], DType | None] = _unknown

    def declared(self, name: str) -> Input:
        """What the file says of a tensor that is fed."""
        return self.inputs.get(name) or Input(self.inner_dtype(name))


def nested_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """`nodes`, and those of their subnets, each subnet once."""
    pending, seen = [nodes], set[Subnet]()
    while pending:
        for node in pending.pop():
            yield node
            pending += [each.nodes for each in node.subnets if each not in seen]
            seen.update(node.subnets)
