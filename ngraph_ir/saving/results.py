"""A saved tree: ops, among plain values that are kept as they are."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Mapping
from typing import Any

import numpy as np

from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.saving.codecs import MAX_NESTING
from ngraph_ir.saving.records import attributes, instance, record_type

_PLAIN = frozenset([type(None), bool, int, float, str, bytes, np.ndarray])


def as_tree(given: Any) -> Any:
    """As for a computation, a set of ops becomes a dict, and other collections of ops tuples."""

    def converted(node: Any) -> Any:
        if isinstance(node, set | frozenset) and node and all(isinstance(x, Op) for x in node):
            return {op: op for op in sorted(node, key=lambda op: op._serial)}
        if hasattr(node, "dtype") or not isinstance(node, Collection | Generator | map):
            return node
        items = tuple(node) if isinstance(node, Generator | map) else node
        if all(isinstance(each, Op | list | tuple | dict) for each in items) and ops_in([*items]):
            return as_tree(tuple(items))
        return node

    return _mapped(given, converted, list)


def leaves_of(tree: Any, kind: type) -> list[Any]:
    found = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, kind):
            found.append(leaf)
        return leaf

    _mapped(tree, note, list)
    return found


def ops_in(tree: Any) -> list[Op]:
    return leaves_of(tree, Op)


def with_values(tree: Any, values: Mapping[Op, Any]) -> Any:
    """`tree` with a value for each op. As from a computation, a list of results is a tuple."""
    return _mapped(tree, lambda leaf: values[leaf] if isinstance(leaf, Op) else leaf, tuple)


def _mapped(node: Any, change: Callable[[Any], Any], new_list: type, depth: int = 0) -> Any:
    """A part in which no leaf changes is not copied."""
    if depth > MAX_NESTING:
        raise GraphError(f"cannot save the results: they are nested more than {MAX_NESTING} deep")
    kind = type(node)
    parts: Mapping[Any, Any]
    if isinstance(node, Op) or kind in _PLAIN:
        return change(node)
    if kind in (list, tuple):
        parts = dict(enumerate(node))
    elif kind is not dict and record_type(kind):
        parts = attributes(node)
    elif isinstance(node, Mapping):
        parts = node
    else:
        return change(node)
    new = {key: _mapped(each, change, new_list, depth + 1) for key, each in parts.items()}
    if all(map(operator.is_, new.values(), parts.values())):
        return node
    if kind in (list, tuple):
        return (new_list if kind is list else tuple)(new.values())
    if parts is node:
        return OrderedDict(new) if kind is OrderedDict else new
    return instance(kind, new)
