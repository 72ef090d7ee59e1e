"""Bounds on an axis, without which a few entries could stand for a name or a length of any size."""

from __future__ import annotations

from ngraph_ir.op_graph.axes import Axis, DerivedAxis, FlattenedAxis
from ngraph_ir.saving.codecs import MAX_NESTING

MAX_LENGTH = 2**63 - 1
MAX_COMPONENTS = 256


def excess(axis: Axis) -> str | None:
    """Which limit an axis is past, given that the axes it is made from are within them."""
    if abs(axis.length or 0) > MAX_LENGTH:
        return "an axis is longer than 2**63 - 1"
    level, components = [axis], 0
    for _ in range(MAX_NESTING + 1):
        named = (each._namesake if isinstance(each, DerivedAxis) else each for each in level)
        level = [part for each in named if isinstance(each, FlattenedAxis) for part in each.axes]
        components += len(level)
        if components > MAX_COMPONENTS:
            return f"a flattened axis has more than {MAX_COMPONENTS} components"
        if not level:
            return None
    return f"flattened axes are nested more than {MAX_NESTING} deep"
