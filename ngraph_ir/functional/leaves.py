"""The kinds of leaf that a tree of arguments has: data, and the settings around it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir.functional.tape import TracedNumber
from ngraph_ir.functional.tensors import from_array
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.op import Op


def is_number(leaf: Any) -> bool:
    # An int or float subclass, such as bool or an enum, is more than its number.
    return type(leaf) in (int, float) or isinstance(leaf, np.integer | np.floating | TracedNumber)


def is_integer_number(leaf: Any) -> bool:
    if isinstance(leaf, TracedNumber):
        return not leaf.is_float
    return is_number(leaf) and isinstance(leaf, int | np.integer)


def is_array(leaf: Any) -> bool:
    """True of NumPy's arrays and other libraries', but not of ops or numbers."""
    kind = type(leaf)
    if issubclass(kind, Op | np.bool_ | str) or is_number(leaf):
        return False
    return hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")


def is_data(leaf: Any) -> bool:
    return isinstance(leaf, Op) or is_number(leaf) or is_array(leaf)


def with_tensors(tree: Any) -> Any:
    leaves, structure = trees.flatten(tree)
    if not any(map(is_array, leaves)):
        return tree
    return structure.unflatten([from_array(x) if is_array(x) else x for x in leaves])
