"""`visualize`, and what it gives."""

from __future__ import annotations

import html
import os
from pathlib import Path
from typing import Any

from ngraph_ir.importers.model import Model
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.paths import expanded, require_suffix, suffix
from ngraph_ir.transformers.computation import Computation
from ngraph_ir.transformers.profiling import Profile
from ngraph_ir.transformers.signature import Signature
from ngraph_ir.viewing.collecting import of_computation, of_ops
from ngraph_ir.viewing.diagram import Diagram
from ngraph_ir.viewing.page import page
from ngraph_ir.viewing.picture import picture

SUFFIXES = (".html", ".svg", ".png", ".pdf", ".dot")
_MAX_INLINE_NODES = 100


class Drawing:
    """A notebook shows it as a picture if it is small, and otherwise as the interactive page."""

    def __init__(self, diagram: Diagram, title: str) -> None:
        self._diagram, self._title = diagram, title

    def save(self, path: str | os.PathLike[str]) -> None:
        """The suffix chooses: .html for the interactive page, or .svg, .png, .pdf or .dot."""
        path = expanded(path)
        require_suffix(path, *SUFFIXES)
        kind = suffix(path)[1:]
        content = self._page().encode() if kind == "html" else picture(self._diagram, kind)
        with replacing(path) as partial:
            Path(partial).write_bytes(content)

    def _page(self) -> str:
        return page(self._diagram, self._title)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if len(self._diagram.nodes) <= _MAX_INLINE_NODES:
            return {"image/svg+xml": picture(self._diagram, "svg").decode()}
        size = 'style="width: 100%; height: 600px; border: 0"'
        source = html.escape(self._page())
        return {"text/html": f'<iframe sandbox="allow-scripts" {size} srcdoc="{source}"></iframe>'}


def visualize(
    graph: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    profile: Profile | None = None,
    title: str = "graph",
) -> Drawing:
    """Draw ops as they were written, or a computation as it was compiled, and save it to `path`.

    `graph` is an op, lists and dicts of ops, an imported model, a computation or a compiled
    function. The computation's `profile` adds each kernel's time. A page needs no more than a
    browser, and a picture needs the extra `viz`.
    """
    computation = getattr(graph, "computation", graph)
    if isinstance(computation, Computation):
        diagram = of_computation(computation, profile)
    elif profile is not None:
        raise GraphError("a profile goes with its computation, not with ops")
    else:
        graph = graph.outputs if isinstance(graph, Model) else graph
        diagram = of_ops(graph if isinstance(graph, Signature) else Signature(graph, ()))
    drawing = Drawing(diagram, title)
    if path is not None:
        drawing.save(path)
    return drawing
