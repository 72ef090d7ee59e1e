"""What is drawn, apart from any layout: a tree of boxes, and edges between its leaves."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ngraph_ir.op_graph.errors import GraphError

MAX_NODES = 50_000
_COLOURS = ("#cfe3fa", "#fbdcb4", "#cdeccf", "#f3d0e6", "#f7efb0", "#d9d4f5", "#c4ebe8", "#f6cbc5")
_LONGEST_LABEL = 64


class KernelInfo(NamedTuple):
    """`computes` has the titles of its nodes or lines, the costliest first.

    `figures` and `seconds` come from a profile.
    """

    computes: tuple[str, ...]
    code: str
    figures: str = ""
    seconds: float | None = None


@dataclass(eq=False)
class Box:
    """`kind` is "input", "output", "leaf", "op" or "transfer" for a node, and "scope" for a group.

    A "kernel" is a group, or the one node that it computes. `origin` is the title of an op's
    source line, or a kernel's costliest, and `node` the whole name of an imported node.
    """

    kind: str
    label: str
    name: str = ""
    devices: tuple[str, ...] = ()
    facts: dict[str, str] = field(default_factory=dict)
    origin: str = ""
    node: str = ""
    kernels: list[KernelInfo] = field(default_factory=list)
    children: dict[Hashable, Box] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        times = [x.seconds for box in self.walk() for x in box.kernels if x.seconds is not None]
        return sum(times) if times else None

    def scope(self, name: str) -> Box:
        return self.children.setdefault(name, Box("scope", name))

    def add(self, child: Box) -> Box:
        self.children[child] = child
        return child

    def walk(self) -> Iterator[Box]:
        """This box, and then all within it."""
        yield self
        for child in self.children.values():
            yield from child.walk()

    def lines(self) -> list[str]:
        """What is written on it."""
        return [shortened(text) for text in dict.fromkeys((self.name, self.label)) if text]


class Value(NamedTuple):
    """A tensor and the node that gives it. `key` tells apart the tensors of one node."""

    node: Box
    type: str
    key: Hashable


@dataclass
class Diagram:
    """`nodes` are in an order in which they can run, and each has the values that it reads."""

    root: Box = field(default_factory=lambda: Box("scope", ""))
    nodes: dict[Box, dict[tuple[Box, Hashable], Value]] = field(default_factory=dict)

    def add(self, parent: Box, node: Box, *operands: Value) -> Box:
        if len(self.nodes) == MAX_NODES:
            raise GraphError(f"cannot draw more than {MAX_NODES:,} ops\n  hint: draw a part")
        self.nodes[parent.add(node)] = {}
        self.connect(node, *operands)
        return node

    def connect(self, node: Box, *operands: Value) -> None:
        self.nodes[node] |= {(x.node, x.key): x for x in operands if x.node is not node}

    def edges(self) -> list[tuple[Value, Box]]:
        return [(value, node) for node, reads in self.nodes.items() for value in reads.values()]

    def colours(self) -> dict[str, str]:
        """One for each device, if there are several."""
        found = {device for node in self.nodes for device in node.devices}
        devices = sorted(found, key=lambda name: (len(name), name))
        return {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(devices) if devices[1:]}


def shortened(text: str) -> str:
    """One printable line, with its middle left out if it is long."""
    text = text if text.isprintable() else repr(text)[1:-1]
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"
