"""What is drawn, apart from any layout: a tree of boxes, and edges between its leaves."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_COLOURS = ("#cfe3fa", "#fbdcb4", "#cdeccf", "#f3d0e6", "#f7efb0", "#d9d4f5", "#c4ebe8", "#f6cbc5")
_LONGEST_LABEL = 48
# Routing curves around boxes takes most of the time of a dense layout.
_MAX_CURVED_EDGES = 120


@dataclass(eq=False)
class Box:
    """`kind` is "op", "leaf" or "transfer" for a node, and "scope" or "kernel" for a group."""

    kind: str
    label: str
    name: str = ""
    device: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    seconds: float | None = None
    code: str = ""
    children: dict[Hashable, Box] = field(default_factory=dict)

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
        return [shortened(text) for text in (self.name, self.label) if text]


class Edge(NamedTuple):
    source: Box
    target: Box
    label: str


@dataclass
class Diagram:
    root: Box = field(default_factory=lambda: Box("scope", ""))
    nodes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)

    def colours(self) -> dict[str, str]:
        """One for each device, if there are several."""
        devices = sorted({node.device for node in self.nodes} - {""})
        return {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(devices) if devices[1:]}


def shortened(text: str) -> str:
    """One printable line, with its middle left out if it is long."""
    text = text if text.isprintable() else repr(text)[1:-1]
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-4 else f"{seconds * 1e3:.2f} ms"


def new_layout(edges: int, **attributes: Any) -> Any:
    """An empty graph for Graphviz. Its limits on effort keep large layouts to seconds."""
    try:
        from pygraphviz import AGraph
    except ImportError:
        raise ImportError(
            "drawing needs pygraphviz\n  hint: install the extra viz, as in pip install '.[viz]'"
        ) from None
    lines = "spline" if edges <= _MAX_CURVED_EDGES else "line"
    effort = {"nslimit": 4, "mclimit": 0.5, "splines": lines}
    return AGraph(directed=True, strict=False, ranksep=0.22, nodesep=0.25, **effort, **attributes)
