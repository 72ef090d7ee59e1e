"""The interactive page: a diagram as data, with the scripts of `web/` that lay it out."""

from __future__ import annotations

import html
import json
from importlib.resources import files
from string import Template
from typing import Any

from ngraph_ir.viewing.diagram import Box, Diagram, shortened

# They share one scope, and each uses only those before it while it loads.
_SCRIPTS = (
    *("graph", "parts", "layers", "layout", "drawing", "camera"),
    *("search", "panel", "actions", "events"),
)


def page(diagram: Diagram, title: str) -> str:
    def read(name: str) -> str:
        return files(__package__).joinpath("web", name).read_text("utf-8")

    # With no "<" in it, no name can end the element that holds the data.
    data = json.dumps(_data(diagram), separators=(",", ":")).replace("<", "\\u003c")
    return Template(read("page.html")).substitute(
        title=html.escape(shortened(title)),
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
        data=data,
    )


def _data(diagram: Diagram) -> dict[str, Any]:
    """Nodes come first, in an order in which they can run. An edge's tensor is a number."""
    boxes = dict.fromkeys([*diagram.nodes, *diagram.root.walk()])
    numbers = {box: number for number, box in enumerate(boxes)}
    tensors: dict[object, int] = {}
    edges = [
        (numbers[source], numbers[target], tensors.setdefault((source, key), len(tensors)), text)
        for (source, text, key), target in diagram.edges()
    ]
    records = [_record(box, numbers) for box in boxes]
    root, colours = numbers[diagram.root], diagram.colours()
    return {"boxes": records, "root": root, "edges": edges, "colours": colours}


def _record(box: Box, numbers: dict[Box, int]) -> dict[str, Any]:
    fields = ("kind", "label", "name", "node", "origin", "devices", "facts")
    record = {key: getattr(box, key) for key in fields} | {
        "lines": box.lines(),
        "kernels": [kernel._asdict() for kernel in box.kernels],
        "children": [numbers[child] for child in box.children.values()],
    }
    return {key: value for key, value in record.items() if value}
