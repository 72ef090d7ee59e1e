"""The keys under which tensors are stored and shown."""

from __future__ import annotations

from collections.abc import Iterable

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.places import Place, Route, place_of, stem
from ngraph_ir.transformers.feeding import unique_names


def by_name(tensors: Iterable[Op]) -> dict[str, Op]:
    listed = list(tensors)
    return dict(zip(unique_names([stem(tensor) for tensor in listed]), listed, strict=True))


def named_state(ops: Iterable[Op]) -> dict[str, Op]:
    """The state among `ops` by key, in the order in which it, or its layer, was made."""
    places = {op: place_of(op) for op in ops if op._is_state}
    tensors = sorted(places, key=lambda tensor: places[tensor].order)
    folders = numbered_paths([places[tensor] for tensor in tensors])
    pairs = zip(folders, tensors, strict=True)
    keys = [f"{folder}/{places[t].name}" if folder else places[t].name for folder, t in pairs]
    return dict(zip(unique_names(keys), tensors, strict=True))


def numbered_paths(places: Iterable[Place]) -> list[str]:
    """The path of each tensor's layer, or "". Inner layers of one name get _1, _2 by their age."""
    routes = [min(place.routes.values(), key=_preference, default=()) for place in places]
    inner: dict[Route, set[tuple[str, Place]]] = {}
    for route in routes:
        for depth in range(1, len(route)):
            inner.setdefault(route[:depth], set()).add(route[depth])
    names: dict[Route, str] = {}
    for outer, steps in inner.items():
        by_age = sorted(steps, key=lambda step: step[1].order)
        for step, name in zip(by_age, unique_names([name for name, _ in by_age]), strict=True):
            names[*outer, step] = name
    return [
        "/".join(names.get(route[: depth + 1], name) for depth, (name, _) in enumerate(route))
        for route in routes
    ]


def _preference(route: Route) -> tuple[int, list[tuple[int, ...]]]:
    """A layer that is called in several ways goes by the longest, and then by the oldest caller."""
    return -len(route), [place.order for _, place in route]
