"""Slices, whose bounds may be computed as the model runs."""

from __future__ import annotations

from typing import Any

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import Bounds
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.op import Op


@tf_op("Slice")
def slice_by_size(x: Op, starts: Bounds, sizes: Bounds) -> Op:
    if not len(starts) == len(sizes) == ps.rank(x):
        raise ModelError(f"a slice of the shape {ps.shape(x)} needs {ps.rank(x)} starts and sizes")
    for place, (start, size, length) in enumerate(zip(starts, sizes, ps.shape(x), strict=True)):
        if isinstance(start, Op):
            count = ps.length_or(size, ps.length_op(length) - start)
            x = ps.gather(x, ps.iota(count) + start, place, wraps=False)
        else:
            count = ps.length_or(size, length - start)
            x = ps.split(x, place, [start, count, length - start - count])[1]
    return x


def _items(begin: Bounds, end: Bounds, strides: Bounds, masks: dict[str, int]) -> list[Any]:
    """As between NumPy's brackets."""
    items: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        flags = {name for name, mask in masks.items() if mask >> place & 1}
        if "ellipsis" in flags or "new_axis" in flags:
            items.append(... if "ellipsis" in flags else None)
        elif "shrink_axis" in flags:
            items.append(start)
        else:
            first = None if "begin" in flags else start
            items.append(slice(first, None if "end" in flags else stop, step))
    return items


@tf_op("StridedSlice")
def strided_slice(
    x: Op,
    begin: Bounds,
    end: Bounds,
    strides: Bounds,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Op:
    masks = {"begin": begin_mask, "end": end_mask, "ellipsis": ellipsis_mask}
    masks |= {"new_axis": new_axis_mask, "shrink_axis": shrink_axis_mask}
    return ps.index(x, _items(begin, end, strides, masks))


@tf_op("TensorStridedSliceUpdate")
def strided_slice_update(
    x: Op, begin: Bounds, end: Bounds, strides: Bounds, value: Op, **masks: int
) -> Op:
    size = ps.product(ps.shape(x))
    places = strided_slice(ps.reshape(ps.iota(size), ps.shape(x)), begin, end, strides, **masks)
    values = ps.reshape(ps.expand(value, ps.shape(places)), [-1])
    updated = ps.scatter_rows(ps.reshape(x, [size]), ps.reshape(places, [-1]), values)
    return ps.like(ps.reshape(updated, ps.shape(x)), x)
