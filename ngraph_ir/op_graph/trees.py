"""Trees: nested lists, tuples, named tuples, dicts and dataclasses. None is an empty tree."""

from __future__ import annotations

import atexit
import dataclasses
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.errors import GraphError

if TYPE_CHECKING:
    from optree import PyTreeSpec

# Hashable; `structure.unflatten(leaves)` makes a tree again.
Structure: TypeAlias = "PyTreeSpec"

_NAMESPACE = "ngraph_ir"
_settings = ExitStack()
_seen_types: set[type] = set()


class TreeError(GraphError, TypeError):
    """A tree has another structure than it should, or a leaf of the wrong kind."""


@cache
def _optree() -> ModuleType:
    with no_fork:
        import optree

        # Dicts keep their order, so that code which iterates over one sees what the caller built.
        _settings.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))
        atexit.register(_settings.close)
    return optree


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure that holds them."""
    while True:
        leaves, structure = _optree().tree_flatten(tree, namespace=_NAMESPACE)
        if _seen_types.issuperset(map(type, leaves)):
            return leaves, structure
        with no_fork:
            for kind in set(map(type, leaves)) - _seen_types:
                if dataclasses.is_dataclass(kind) and not hasattr(kind, "_is_tree_leaf"):
                    _register(kind)
                _seen_types.add(kind)


def flatten_like(structure: Structure, tree: Any, label: str, model: str) -> list[Any]:
    """What `tree` has at the leaves of `structure`. An error calls them `label` and `model`."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        pass
    pending = [("", structure, tree)]
    while True:
        path, wanted, given = pending.pop()
        if (level := wanted.one_level()) is None:
            continue
        try:
            parts = level.flatten_up_to(given)
        except ValueError:
            steps = paths(level, path)
            raise TreeError.at_source(
                f"{label}{path} is {outline(given)}, but {model} has "
                f"{outline(level.unflatten([0] * level.num_leaves))} there",
                hint=_first_unmatched(steps, given, path, label),
            ) from None
        pending += reversed(list(zip(paths(level, path), wanted.children(), parts, strict=True)))


def paths(structure: Structure, root: str = "") -> list[str]:
    """How Python code reaches each leaf, as in `root.layers[0]['w']`."""
    return [accessor.codify(root) for accessor in structure.accessors()]


def _top_level(tree: Any) -> Structure | None:
    return flatten(tree)[1].one_level()


def is_leaf(tree: Any) -> bool:
    return _top_level(tree) is None


def outline(tree: Any) -> str:
    """The top of a tree, in words."""
    kind = type(tree).__name__
    if isinstance(tree, dict):
        return f"a {kind} with the keys {list(tree)}"
    if type(tree) in (list, tuple):
        return f"a {kind} of length {len(tree)}"
    return "None" if tree is None else f"a value of type {kind}"


def _first_unmatched(wanted: list[str], given: Any, path: str, label: str) -> str | None:
    level = _top_level(given)
    present = [] if level is None else paths(level, path)
    if missing := [step for step in wanted if step not in present]:
        return f"{label}{missing[0]} is missing"
    extra = [step for step in present if step not in wanted]
    return f"{label}{extra[0]} is not expected" if extra else None


def _register(kind: type) -> None:
    fields = tuple(field.name for field in dataclasses.fields(kind))
    optree = _optree()
    optree.register_pytree_node(
        kind,
        partial(_attributes, fields),
        partial(_instance, kind),
        path_entry_type=optree.GetAttrEntry,
        namespace=_NAMESPACE,
    )


def _attributes(fields: tuple[str, ...], node: Any) -> tuple[list[Any], Any, tuple[str, ...]]:
    """The fields, and whatever else `__post_init__` has set."""
    names = tuple({**dict.fromkeys(fields), **getattr(node, "__dict__", {})})
    return [getattr(node, name) for name in names], names, names


def _instance(kind: type, names: tuple[str, ...], values: Iterable[Any]) -> Any:
    """Skips `__init__`, whose checks and conversions are meant for the original values."""
    node: Any = object.__new__(kind)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(node, name, value)
    return node
