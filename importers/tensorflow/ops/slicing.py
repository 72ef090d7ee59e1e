"""Slices. Where a bound is computed as the model runs, the slice's length must not depend on it."""

from __future__ import annotations

from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import Lengths
from ngraph_ir.importers.errors import ModelError, NeedsValues
from ngraph_ir.importers.known import Ints, known_lengths
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.symbolic import Length


def _elements(vector: Op) -> list[Length | Op]:
    """Each as a length if it is known, and else as a scalar op."""
    try:
        return [*known_lengths(vector)]
    except NeedsValues:
        if isinstance(vector._primitive, Concat):
            return [element for piece in vector.args for element in _elements(piece)]
        return [*ps.unstack(vector, 0)]


def _known(bound: Length | Op) -> Length:
    return known_lengths(bound)[0] if isinstance(bound, Op) else bound


@tf_op("Slice")
def slice_by_size(x: Op, begin: Op, sizes: Lengths) -> Op:
    starts = _elements(begin)
    if not len(starts) == len(sizes) == ps.rank(x):
        raise ModelError(f"a slice of the shape {ps.shape(x)} needs {ps.rank(x)} starts and sizes")
    for place, (start, size, length) in enumerate(zip(starts, sizes, ps.shape(x), strict=True)):
        if isinstance(start, Op) and size != -1:
            x = ps.gather(x, ps.iota(size) + ng.cast(start, INT64), place, wraps=False)
            continue
        first = _known(start)
        count = length - first if size == -1 else size
        x = ps.split(x, place, [first, count, length - first - count])[1]
    return x


def _items(begin: Op, end: Op, strides: Ints, masks: dict[str, int]) -> list[Any]:
    """As between NumPy's brackets. An index may be an op."""
    items: list[Any] = []
    bounds = zip(_elements(begin), _elements(end), strides, strict=True)
    for place, (start, stop, step) in enumerate(bounds):
        flags = {name for name, mask in masks.items() if mask >> place & 1}
        if "ellipsis" in flags or "new_axis" in flags:
            items.append(... if "ellipsis" in flags else None)
        elif "shrink_axis" in flags:
            items.append(start)
        else:
            first = None if "begin" in flags else _known(start)
            items.append(slice(first, None if "end" in flags else _known(stop), step))
    return items


@tf_op("StridedSlice")
def strided_slice(
    x: Op,
    begin: Op,
    end: Op,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Op:
    masks = {"begin": begin_mask, "end": end_mask, "ellipsis": ellipsis_mask}
    masks |= {"new_axis": new_axis_mask, "shrink_axis": shrink_axis_mask}
    items = _items(begin, end, strides, masks)
    while computed := [at for at, item in enumerate(items) if isinstance(item, Op)]:
        before, after = items[: computed[0]], items[computed[0] + 1 :]
        is_from_end = any(item is ... for item in before)
        others = sum(item is not None for item in (after if is_from_end else before))
        x = ps.gather(x, items[computed[0]], -1 - others if is_from_end else others)
        items = before + after
    return ps.index(x, items)


@tf_op("TensorStridedSliceUpdate")
def strided_slice_update(x: Op, begin: Op, end: Op, strides: Ints, value: Op, **masks: int) -> Op:
    size = ps.product(ps.shape(x))
    places = strided_slice(ps.reshape(ps.iota(size), ps.shape(x)), begin, end, strides, **masks)
    values = ps.reshape(ps.expand(value, ps.shape(places)), [-1])
    updated = ps.scatter_rows(ps.reshape(x, [size]), ps.reshape(places, [-1]), values)
    return ps.like(ps.reshape(updated, ps.shape(x)), x)
