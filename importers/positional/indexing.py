"""Reading and writing at computed positions. Negative indices count from the end."""

from __future__ import annotations

from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.positional.leaves import full_like, iota, length_op
from ngraph_ir.importers.positional.maths import along, elementwise
from ngraph_ir.importers.positional.naming import (
    dimension,
    is_counted,
    labelled,
    like,
    named,
    names,
    shape,
)
from ngraph_ir.importers.positional.shaping import (
    expand,
    reshape,
    slice_along,
    stretch_of,
    unsqueeze,
    unstack,
)
from ngraph_ir.op_graph.dtypes import INT64, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import checked_indices
from ngraph_ir.op_graph.symbolic import Length, exceeds, product


def _numbered(stem: str, count: int) -> list[str]:
    return [f"POS_{stem}{place}" for place in range(count)]


def gather(x: Op, indices: Op, position: int, batch_dims: int = 0, wraps: bool = True) -> Op:
    """`np.take`. The first `batch_dims` dimensions of the two are matched."""
    place, own = dimension(position, len(x.axes)), _numbered("dimension", len(x.axes))
    added = _numbered("i", len(indices.axes) - batch_dims)
    at = labelled(indices, own[:batch_dims] + added)
    taken = ng.take(labelled(x, own), own[place], at, wraps)
    kept = names(x)
    return named(taken, [*kept[:place], *names(indices)[batch_dims:], *kept[place + 1 :]])


def take_along(x: Op, indices: Op, position: int) -> Op:
    """`np.take_along_axis`, where the indices may be shorter along the other dimensions."""
    place, own = dimension(position, len(x.axes)), _numbered("dimension", len(x.axes))
    wanted = [a or b for a, b in zip(names(indices), names(x), strict=True)]
    for other, (length, limit) in enumerate(zip(shape(indices), shape(x), strict=True)):
        if other != place and length != limit:
            x = slice_along(x, other, 0, length)
    at = labelled(indices, [*own[:place], "POS_i", *own[place + 1 :]])
    return named(ng.take(labelled(x, own), own[place], at), wanted)


def _flat_indices(x: Op, indices: Op, first: int) -> tuple[Op, Op]:
    """`x` with the dimensions that the last one of `indices` addresses as one, and its indices."""
    lengths, parts = shape(x), unstack(indices, -1)
    last = first + len(parts)
    if last > len(lengths):
        raise ModelError(f"indices of shape {shape(indices)} do not fit the shape {lengths}")
    flat = full_like(named(ng.sum(indices, indices.axes[-1])), 0, INT64)
    for axis, length, part in zip(x.axes[first:], lengths[first:], parts, strict=False):
        flat = flat * length_op(length) + checked_indices(part, axis)
    return reshape(x, [*lengths[:first], product(lengths[first:last]), *lengths[last:]]), flat


def gather_nd(x: Op, indices: Op, batch_dims: int = 0) -> Op:
    rows, flat = _flat_indices(x, indices, batch_dims)
    return gather(rows, flat, batch_dims, batch_dims)


def scatter_nd(x: Op, indices: Op, updates: Op, reduction: str = "none") -> Op:
    """`x` with the slices that `gather_nd` would read replaced, or combined by `reduction`."""
    rows, flat = _flat_indices(x, indices, 0)
    count = product(shape(flat))
    values = reshape(updates, [count, *shape(rows)[1:]])
    return like(reshape(scatter_rows(rows, reshape(flat, [count]), values, reduction), shape(x)), x)


def scatter_along(x: Op, indices: Op, updates: Op, position: int, reduction: str = "none") -> Op:
    """The counterpart of `take_along`."""
    place, size = dimension(position, len(x.axes)), product(shape(x))
    pairs = enumerate(zip(shape(indices), shape(x), strict=True))
    if reduction in _AT_ONCE and all(a == b for at, (a, b) in pairs if at != place):
        own = _numbered("dimension", len(x.axes))
        listed = [*own[:place], "POS_i", *own[place + 1 :]]
        at, values = labelled(indices, listed), labelled(updates, listed)
        return like(_AT_ONCE[reduction](labelled(x, own), own[place], at, values), x)
    flat = take_along(reshape(iota(size), shape(x)), indices, place)
    result = scatter_rows(
        reshape(x, [size]), reshape(flat, [-1]), reshape(updates, [-1]), reduction
    )
    return like(reshape(result, shape(x)), x)


def scatter_rows(x: Op, indices: Op, updates: Op, reduction: str = "none") -> Op:
    """Row `indices[i]` gets `updates[i]`, by "none" (the last wins), add, mean, mul, max, min."""
    own = _numbered("dimension", len(x.axes))
    rows, at = labelled(x, own), labelled(indices, ["POS_i"])
    values = labelled(expand(updates, [*shape(indices), *shape(x)[1:]]), ["POS_i", *own[1:]])
    if at.axes._is_empty():
        return x
    if reduction in _AT_ONCE:
        return like(_AT_ONCE[reduction](rows, own[0], at, values), x)
    if reduction == "mean":
        counts = ng.scatter_add(full_like(at, 1, x.dtype), rows.axes[0], at) + 1
        sums = ng.scatter_add(values, own[0], at, into=rows)
        return like(ng.cast(sums / counts if is_float(x.dtype) else sums // counts, x.dtype), x)
    combine = {"mul": ng.multiply, "min": ng.minimum}
    if (function := combine.get(reduction)) is None:
        raise UnsupportedError(f"the reduction {reduction!r} is not supported")

    def step(carry: Op, item: tuple[Op, Op]) -> tuple[Op, None]:
        return ng.put(
            carry, own[0], item[0], function(ng.take(carry, own[0], item[0]), item[1])
        ), None

    return like(ng.scan(step, rows, (at, values), "POS_i")[0], x)


def _added_to(x: Op, axis: str, at: Op, values: Op) -> Op:
    return ng.cast(ng.scatter_add(values, axis, at, into=x), x.dtype)


_AT_ONCE: dict[str, Callable[[Op, str, Op, Op], Op]] = {
    "none": ng.put,
    "add": _added_to,
    "max": lambda x, axis, at, values: ng.scatter_max(values, axis, at, into=x),
}


def one_hot(indices: Op, depth: Length, position: int = -1) -> Op:
    """True where the position along a new dimension equals the index."""
    spread = unsqueeze(ng.cast(indices, INT64), position)
    after = len(spread.axes) - 1 - dimension(position, len(spread.axes))
    return elementwise(ng.equal, spread, unsqueeze(iota(depth), range(1, after + 1)))


def top_k(x: Op, k: Length, position: int, largest: bool = True) -> tuple[Op, Op]:
    """The values, and their int32 positions. Among equal ones, the first comes first."""
    place = dimension(position, len(x.axes))
    length = shape(x)[place]
    if exceeds(0, k) or exceeds(k, length):
        raise ModelError(f"cannot take the top {k} of {length} elements")
    order = ng.argsort(x, x.axes[place], descending=largest)
    is_open = is_counted(k) or is_counted(length)
    order = stretch_of(order, place, 0, k) if is_open else slice_along(order, place, 0, k)
    return take_along(x, order, place), order


def positions_along(x: Op, position: int) -> Op:
    """Each element's int64 position along one dimension; it broadcasts against `x` by name."""
    return along(iota(shape(x)[dimension(position, len(x.axes))]), x, position)


def select(condition: Op, x: Op | float, y: Op | float) -> Op:
    """`np.where`."""
    return elementwise(ng.where, condition, x, y)
