"""The whole diagram, unfolded, as Graphviz draws it."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import Any

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.viewing.diagram import Box, Diagram, duration, new_layout, shortened

MAX_NODES = 1000

_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontcolor": "#1f2933"}
_STYLES: dict[str, dict[str, Any]] = {
    "op": {"shape": "box", "style": "rounded,filled"},
    "leaf": {"shape": "box", "style": "filled"},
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
    graph = new_layout(len(diagram.edges), fontsize=11, labeljust="l", newrank=True, **_FONT)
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
            colour = colours.get(box.device, "#eef1f4" if box.kind == "leaf" else "white")
            lines = [*box.lines(), *([f"on {box.device}"] if box.device in colours else [])]
            parent.add_node(
                numbers[box], label=_label(lines), fillcolor=colour, **_STYLES[box.kind]
            )

    fill(graph, diagram.root)
    for source, target, text in diagram.edges:
        graph.add_edge(numbers[source], numbers[target], label=_label([f" {shortened(text)} "]))
    if file_format == "dot":
        return graph.string().encode()
    return graph.draw(format=file_format, prog="dot")


def _heading(group: Box) -> str:
    if group.kind != "kernel":
        return " ".join(group.lines())
    time = "" if group.seconds is None else duration(group.seconds)
    return " ".join(filter(None, [shortened(group.name), "kernel", time]))


def _label(lines: Iterable[str]) -> str:
    """Graphviz would read backslashes as commands, and entities and <...> as markup."""
    return "\\n".join(html.escape(line).replace("\\", "\\\\") for line in lines)
