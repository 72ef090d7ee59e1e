"""What a model takes and gives, under the names that its file has for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import constant
from ngraph_ir.saving.records import attributes, record_type
from ngraph_ir.saving.state import NOT_CALLED_HINT


def named_results(tree: Any) -> list[tuple[str, Op]]:
    """Each result that has a value, under its key, or else its own name, or else its place."""
    found = []
    for path, leaf in _leaves(tree, ()):
        name = ".".join(map(str, path))
        if not any(isinstance(step, str) for step in path):
            own = leaf._asked_name if isinstance(leaf, Op) else None
            name = own or "_".join(["output", *map(str, path)])
        if not isinstance(leaf, Op):
            found.append((name, _as_constant(name, leaf)))
        elif leaf._primitive.has_value:
            found.append((name or "output", leaf))
    return found


def require_results(results: list[tuple[str, Op]]) -> None:
    if not results:
        raise GraphError(f"there is no result to export\n  hint: {NOT_CALLED_HINT}")


def _leaves(node: Any, path: tuple[int | str, ...]) -> Iterator[tuple[tuple[int | str, ...], Any]]:
    if not isinstance(node, Op) and record_type(type(node)):
        node = attributes(node)
    if isinstance(node, Mapping):
        for at, (key, each) in enumerate(node.items()):
            yield from _leaves(each, (*path, at if isinstance(key, Op) else str(key)))
    elif isinstance(node, list | tuple):
        for at, each in enumerate(node):
            yield from _leaves(each, (*path, at))
    elif node is not None:
        yield path, node


def _as_constant(name: str, leaf: Any) -> Op:
    try:
        if isinstance(leaf, int | float | np.generic | np.ndarray):
            return constant(array := np.asarray(leaf), None, array.dtype)
    except ValueError:
        pass
    raise GraphError(
        f"cannot export the result {name!r}: it is {type(leaf).__name__}, and not a tensor\n"
        "  hint: leave it out; for a layer, pass what it gives"
    )
