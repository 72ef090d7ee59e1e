"""What `x[item]` means, by position or by axis name."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import BOOL
from ngraph_ir.op_graph.matching import pick_axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import take
from ngraph_ir.op_graph.ops.nonzero import compress
from ngraph_ir.op_graph.ops.slicing import tensor_slice
from ngraph_ir.op_graph.ops.views import rename
from ngraph_ir.op_graph.ops.windows import spare_axis


def subscripted(x: Op, item: Any) -> Op:
    if isinstance(item, Mapping):
        return _by_name(x, item)
    if isinstance(item, Op) and item.dtype == BOOL:
        return compress(x, item)
    items = list(item) if isinstance(item, tuple) else [item]
    if any(isinstance(part, str) for part in items):
        raise TypeError(
            f"an index is an integer or a slice, not {item!r}; "
            'to index by name, give a dict such as x[{"REC": -1}]'
        )
    # An Ellipsis, or else the end, stands for the missing slices.
    gap = next((at for at, part in enumerate(items) if part is Ellipsis), len(items))
    before, after = items[:gap], items[gap + 1 :]
    return tensor_slice(
        x, before + [slice(None)] * (len(x.axes) - len(before) - len(after)) + after
    )


def _by_name(x: Op, items: Mapping[Any, Any]) -> Op:
    """Integers and slices come first, then masks, and then computed indices."""
    chosen = dict(zip(pick_axes(x, list(items), "index along"), items.values(), strict=True))
    ops = {axis: item for axis, item in chosen.items() if isinstance(item, Op)}
    if not ops or len(ops) < len(chosen):
        plain = {axis: item for axis, item in chosen.items() if axis not in ops}
        x = tensor_slice(x, [plain.get(axis, slice(None)) for axis in x.axes])
    indices = {axis.name: item for axis, item in ops.items() if item.dtype != BOOL}
    for axis, mask in ops.items():
        x = compress(x, mask, axis.name) if mask.dtype == BOOL else x
    if len(indices) > 1:
        # An index must not be matched with an axis that another index is about to replace.
        taken = reduce(Axes.__or__, (item.axes for item in indices.values()), x.axes)
        spares: dict[Any, str] = {}
        for name in indices:
            taken += (spare := spare_axis(name, taken))
            spares[name] = spare.name
        x = rename(x, spares)
        indices = {spares[name]: item for name, item in indices.items()}
    for name, item in indices.items():
        x = take(x, name, item)
    return x
