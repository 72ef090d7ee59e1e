"""Trees: nested lists, tuples, named tuples, dicts and dataclasses. None is an empty tree."""

from __future__ import annotations

import atexit
import dataclasses
from collections.abc import Hashable, Iterable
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

# The names of a dataclass's children, and the name, type and value of each of its settings.
_Layout: TypeAlias = tuple[tuple[str, ...], tuple[tuple[str, type, Any], ...]]

_NAMESPACE = "ngraph_ir"
_SETTING = "ngraph_ir.setting"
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
            if problem := _other_setting(level, given, path, label, model):
                raise TreeError.at_source(problem) from None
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


def setting(default: Any = dataclasses.MISSING, **options: Any) -> Any:
    """A dataclass field that is part of a tree's structure, and no leaf: `eps = ng.setting(1e-5)`.

    `grad`, `tree_map` and optimisers pass it on as it is, and `jit` compiles for its value, which
    must be hashable. The options are those of `dataclasses.field`.
    """
    metadata = {**(options.pop("metadata", None) or {}), _SETTING: True}
    return dataclasses.field(default=default, metadata=metadata, **options)


def _settings_of(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind) if _SETTING in field.metadata)


def _other_setting(level: Structure, given: Any, path: str, label: str, model: str) -> str | None:
    if type(given) is not level.type or not dataclasses.is_dataclass(given):
        return None
    wanted = level.unflatten([0] * level.num_leaves)
    for name in _settings_of(type(given)):
        new, old = getattr(given, name), getattr(wanted, name)
        if (type(new), new) != (type(old), old):
            return f"the setting {label}{path}.{name} is {new!r}, but {model} has {old!r} there"
    return None


def _register(kind: type) -> None:
    fields = tuple(field.name for field in dataclasses.fields(kind))
    optree = _optree()
    optree.register_pytree_node(
        kind,
        partial(_attributes, fields, _settings_of(kind)),
        partial(_instance, kind),
        path_entry_type=optree.GetAttrEntry,
        namespace=_NAMESPACE,
    )


def _attributes(
    fields: tuple[str, ...], settings: tuple[str, ...], node: Any
) -> tuple[list[Any], _Layout, tuple[str, ...]]:
    """The fields, and whatever else `__post_init__` has set."""
    held = {**dict.fromkeys(fields), **getattr(node, "__dict__", {})}
    fixed = []
    for name in settings:
        del held[name]
        fixed.append((name, type(value := getattr(node, name)), value))
        if not isinstance(value, Hashable):
            raise TreeError.at_source(
                f"the setting {type(node).__name__}.{name} is {outline(value)}, "
                "but a setting must be hashable"
            )
    names = tuple(held)
    return [getattr(node, name) for name in names], (names, tuple(fixed)), names


def _instance(kind: type, layout: _Layout, values: Iterable[Any]) -> Any:
    """Skips `__init__`, whose checks and conversions are meant for the original values."""
    node: Any = object.__new__(kind)
    names, settings = layout
    for name, _, value in settings:
        object.__setattr__(node, name, value)
    for name, value in zip(names, values, strict=True):
        object.__setattr__(node, name, value)
    return node
