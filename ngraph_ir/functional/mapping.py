"""Functions applied to each leaf of a tree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph_ir.functional.device_names import device_named
from ngraph_ir.functional.leaves import is_array, is_data, is_integer_number
from ngraph_ir.functional.tensors import Tensor, from_array, on_device
from ngraph_ir.op_graph import trees
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.trees import TreeError


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, strict: bool = True) -> Any:
    """`function` of each tensor, array or number in `tree`, and of what `others` have there.

    Other leaves, such as strings and axes, are kept; so is a whole number whose gradient is None.
    Unless `strict` is off, tensors that meet must agree in dtype and, scalars aside, in axes.
    """
    leaves, structure = trees.flatten(tree)
    columns = [
        trees.flatten_like(structure, other, f"others[{index}]", "tree")
        for index, other in enumerate(others)
    ]
    mapped = []
    for position, (leaf, *partners) in enumerate(zip(leaves, *columns, strict=True)):
        if not is_data(leaf) or (is_integer_number(leaf) and any(x is None for x in partners)):
            mapped.append(leaf)
            continue
        for index, partner in enumerate(partners if strict else ()):
            if difference := _difference(leaf, partner):
                path = trees.paths(structure)[position]
                raise TreeError.at_source(
                    f"others[{index}]{path} {difference[0]}, but tree{path} {difference[1]}",
                    [x for x in (leaf, partner) if isinstance(x, Op)],
                    "if they are meant to differ, pass strict=False",
                )
        try:
            mapped.append(function(leaf, *partners))
        except Exception as error:
            error.add_note(f"  at the leaf tree{trees.paths(structure)[position]}")
            raise
    return structure.unflatten(mapped)


def tree_leaves(tree: Any) -> list[Any]:
    """The tensors, arrays and numbers of `tree`, in the order in which `tree_map` visits them."""
    return list(filter(is_data, trees.flatten(tree)[0]))


def _difference(leaf: Any, partner: Any) -> tuple[str, str] | None:
    if not isinstance(leaf, Op):
        return None
    if not isinstance(partner, Op):
        return None if trees.is_leaf(partner) else (f"is {trees.outline(partner)}", "is a tensor")
    if partner.dtype != leaf.dtype:
        return f"has the dtype {partner.dtype}", f"has {leaf.dtype}"
    if leaf.axes is partner.axes or not (leaf.axes and partner.axes):
        return None
    if leaf.axes.is_equal_set(partner.axes) and not any(
        axis._differs(leaf.axes[leaf.axes.index(axis)]) for axis in partner.axes
    ):
        return None
    return f"has the axes {partner.axes}", f"has {leaf.axes}"


def to_device(tree: Any, device: str) -> Any:
    """`tree` with its tensors and arrays as tensors on `device`; Python scalars are kept."""
    target = device_named(device)
    leaves, structure = trees.flatten(tree)
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Tensor):
            leaves[position] = on_device(leaf, target)
        elif is_array(leaf) or isinstance(leaf, np.number):
            try:
                leaves[position] = from_array(leaf, target)
            except ValueError as error:
                path = trees.paths(structure, "tree")[position]
                raise TreeError.at_source(f"cannot move {path}: {error}") from None
    return structure.unflatten(leaves)
