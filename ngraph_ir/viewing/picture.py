"""The whole diagram, unfolded, as Graphviz draws it."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.viewing.diagram import Box, Diagram, duration, shortened

MAX_NODES = 1000
# Routing curves around boxes takes most of the time of a dense layout.
_MAX_CURVED_EDGES = 120

_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontcolor": "#1f2933"}
_DATA = ("input", "output", "leaf")
_STYLES: dict[str, dict[str, Any]] = {
    "op": {"shape": "box", "style": "rounded,filled"},
    **{kind: {"shape": "box", "style": "filled"} for kind in _DATA},
    "transfer": {"shape": "hexagon", "style": "filled"},
    "scope": {"style": "rounded,dashed", "color": "#8b98a5"},
    "kernel": {"style": "rounded,filled", "color": "#7fa6d6", "fillcolor": "#f1f6fc"},
}


def picture(diagram: Diagram, file_format: str) -> bytes:
    if len(diagram.nodes) > MAX_NODES:
        raise GraphError(
            f"a picture holds at most {MAX_NODES:,} ops, not {len(diagram.nodes):,}\n"
            "  hint: write an .html page, which folds"
        )
    edges = diagram.edges()
    graph = _new_graph(len(edges))
    graph.node_attr.update(fontsize=12, height=0.3, margin="0.12,0.04", color="#52606d", **_FONT)
    graph.edge_attr.update(_FONT, fontsize=10, fontcolor="#52606d", color="#7b8794", arrowsize=0.6)
    numbers = {box: number for number, box in enumerate(diagram.root.walk())}
    colours = diagram.colours()

    def fill(parent: Any, group: Box) -> None:
        for box in group.children.values():
            if box.children:
                name, label = f"cluster{numbers[box]}", _label([_heading(box)])
                fill(parent.add_subgraph(name=name, label=label, **_STYLES[box.kind]), box)
                continue
            fills = [colours[device] for device in box.devices if colours]
            lines = [*box.lines(), _time(box), f"on {', '.join(box.devices)}" * bool(fills)]
            style = _STYLES["op" if box.kind == "kernel" else box.kind]
            if len(fills) > 1:
                style = {"shape": "box", "style": "striped"}
            plain = "#eef1f4" if box.kind in _DATA else "#f1f6fc" if box.kernels else "white"
            label = _label(filter(None, lines))
            parent.add_node(numbers[box], label=label, fillcolor=":".join(fills) or plain, **style)

    fill(graph, diagram.root)
    for (source, text, _), target in edges:
        graph.add_edge(numbers[source], numbers[target], label=_label([f" {shortened(text)} "]))
    if file_format == "dot":
        return graph.string().encode()
    return graph.draw(format=file_format, prog="dot")


def _new_graph(edges: int) -> Any:
    """Its limits on effort keep large layouts to seconds."""
    try:
        from pygraphviz import AGraph
    except ImportError:
        raise ImportError(
            "a picture needs pygraphviz\n  hint: install the extra viz, as in pip install '.[viz]'"
        ) from None
    lines = "spline" if edges <= _MAX_CURVED_EDGES else "line"
    effort = {"nslimit": 4, "mclimit": 0.5, "splines": lines}
    looks = {"ranksep": 0.22, "nodesep": 0.25, "fontsize": 11, "labeljust": "l", **_FONT}
    return AGraph(directed=True, strict=False, newrank=True, **effort, **looks)


def _time(box: Box) -> str:
    return "" if (seconds := box.seconds) is None else duration(seconds)


def _heading(group: Box) -> str:
    if group.kind != "kernel":
        return " ".join(group.lines())
    return " ".join(filter(None, [shortened(group.name), "kernel", _time(group)]))


def _label(lines: Iterable[str]) -> str:
    """Graphviz would read backslashes as commands, and entities and <...> as markup."""
    return "\\n".join(html.escape(line).replace("\\", "\\\\") for line in lines)
