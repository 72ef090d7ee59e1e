"""The interactive page. Each group is laid out here with its children folded, and the page's
script makes room for those that are opened."""

from __future__ import annotations

import html
import json
from collections import defaultdict
from importlib.resources import files
from itertools import pairwise
from string import Template
from typing import Any

from ngraph_ir.viewing.diagram import Box, Diagram, duration, new_layout, shortened

# In pixels, for the fonts of page.css.
_CHARACTER, _LINE, _MARGIN, _PORT = 7.3, 15, 12, 8
_MAX_CHILDREN, _RUN = 150, 50

# An end of an edge within a group: a child, or a port for a node's value that enters or leaves.
End = tuple[str, int]


def page(diagram: Diagram, title: str) -> str:
    numbers = {node: number for number, node in enumerate(diagram.nodes)}
    boxes = _Boxes(diagram.root, numbers)
    edges = [(numbers[source], numbers[target], text) for source, target, text in diagram.edges]
    links: dict[int, dict[tuple[End, End], dict[Any, str]]] = defaultdict(dict)
    for source, target, text in edges:
        for group, tail, head in _crossings(boxes.paths[source], boxes.paths[target]):
            links[group].setdefault((tail, head), {})[source, text] = text
    for number, record in boxes.records.items():
        if record["children"]:
            record |= _laid_out(record["children"], links[number], boxes.records)
    records = [boxes.records[number] for number in sorted(boxes.records)]
    data = {"boxes": records, "root": boxes.root, "edges": edges, "colours": diagram.colours()}
    folder = files(__package__)
    template, style, script = (
        folder.joinpath(f"page.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    # With no "<" in it, no name can end the element that holds the data.
    text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    heading = html.escape(shortened(title))
    return Template(template).substitute(title=heading, style=style, script=script, data=text)


class _Boxes:
    """A record for each box, by number. Nodes keep their numbers, and groups follow."""

    def __init__(self, root: Box, numbers: dict[Box, int]) -> None:
        self.records: dict[int, dict[str, Any]] = {}
        self.paths: dict[int, tuple[int, ...]] = {}
        self._numbers = dict(numbers)
        self.root = self._add(root, ())

    def _add(self, box: Box, above: tuple[int, ...]) -> int:
        number = self._numbers.setdefault(box, len(self._numbers))
        self.paths[number] = path = (*above, number)
        children = [self._add(child, path) for child in _in_runs(list(box.children.values()))]
        inside = [self.records[child] for child in children]
        times = [t for t in (box.seconds, *(x["seconds"] for x in inside)) if t is not None]
        devices = {x["device"] for x in inside} or {box.device}
        time = duration(sum(times)) if times else ""
        lines = box.lines() + ([time] if time else [])
        # There is room for the mark that opens a group.
        characters = max(map(len, lines), default=0) + 2 * bool(children)
        self.records[number] = {
            **{key: getattr(box, key) for key in ("kind", "label", "name", "facts", "code")},
            "device": devices.pop() if len(devices) == 1 else "",
            "seconds": sum(times) if times else None,
            "time": time,
            "lines": lines,
            "size": [characters * _CHARACTER + 2 * _MARGIN, len(lines) * _LINE + _MARGIN],
            "parent": above[-1] if above else None,
            "children": children,
        }
        return number


def _in_runs(boxes: list[Box]) -> list[Box]:
    """Too many to lay out at once are put into groups of neighbours; a few scopes stay out."""
    scopes = [box for box in boxes if box.kind == "scope"]
    if len(boxes) > _MAX_CHILDREN and 0 < len(scopes) <= _RUN:
        return scopes + _in_runs([box for box in boxes if box.kind != "scope"])
    while len(boxes) > _MAX_CHILDREN:
        runs = [boxes[start : start + _RUN] for start in range(0, len(boxes), _RUN)]
        boxes = [
            Box("scope", f"part {n} of {len(runs)}", children=dict(enumerate(run)))
            for n, run in enumerate(runs, 1)
        ]
    return boxes


def _crossings(source: tuple[int, ...], target: tuple[int, ...]) -> list[tuple[int, End, End]]:
    """The stretch of an edge in each group on its way. Its ends are paths from the root."""
    depth = next(n for n, (a, b) in enumerate(zip(source, target, strict=False)) if a != b)
    node = source[-1]
    return [
        *((a, ("box", b), ("out", node)) for a, b in pairwise(source[depth:])),
        (source[depth - 1], ("box", source[depth]), ("box", target[depth])),
        *((a, ("in", node), ("box", b)) for a, b in pairwise(target[depth:])),
    ]


def _laid_out(
    children: list[int], links: dict[tuple[End, End], dict[Any, str]], records: dict[int, Any]
) -> dict[str, Any]:
    """Graphviz is given sizes alone, and none of the users' text."""
    graph = new_layout(len(links))
    graph.node_attr.update(shape="box", fixedsize=True, label="")
    graph.edge_attr.update(fontname="monospace", fontsize=10, arrowhead="none")
    ends = dict.fromkeys([*(("box", n) for n in children), *(x for pair in links for x in pair)])
    names = {end: str(n) for n, end in enumerate(ends)}
    for (kind, number), name in names.items():
        width, height = records[number]["size"] if kind == "box" else (_PORT, _PORT)
        graph.add_node(name, width=width / 72, height=height / 72)
    labels: list[tuple[int, int, str]] = []
    for (tail, head), texts in links.items():
        label = f"{len(texts)} tensors" if len(texts) > 1 else shortened(*texts.values())
        graph.add_edge(names[tail], names[head], id=len(labels), label="0" * (len(label) + 1))
        labels.append((int(names[tail]), int(names[head]), label))
    layout = json.loads(graph.draw(format="json0", prog="dot"))
    *_, width, height = map(float, layout["bb"].split(","))

    def point(text: str) -> list[float]:
        x, y = map(float, text.split(","))
        return [round(x, 1), round(height - y, 1)]

    places = {each["name"]: point(each["pos"]) for each in layout["objects"]}
    return {
        "extent": [width, height],
        "ends": [[*end, *places[name]] for end, name in names.items()],
        "links": [
            [*labels[int(each["id"])], point(each["lp"]), list(map(point, each["pos"].split()))]
            for each in layout.get("edges", ())
        ],
    }
