"""Operators that remove dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.known import OneLength
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import INT64, extremes
from ngraph_ir.op_graph.op import Op

_Reduction = Callable[[Op, Axes], Op]


def _sum(x: Op, over: Axes) -> Op:
    """Narrow integers keep their type."""
    return ng.cast(ng.sum(x, over), x.dtype)


_BY_KIND: dict[str, _Reduction] = {
    "Sum": _sum,
    "Mean": ng.mean,
    "Max": ng.max,
    "Min": ng.min,
    "L1": lambda x, over: _sum(abs(x), over),
    "L2": norms.euclidean,
}


def _reduce(function: _Reduction, x: Op, *, axes: Sequence[int] = (), keepdims: int = 1) -> Op:
    """No axes stands for all."""
    return ps.reduce(function, x, axes or None, bool(keepdims))


def _reduce_end(
    kind: str, is_front: bool, x: Op, lengths: Op | None = None, *, num_reduce_dim: int = 1
) -> Op:
    """With `lengths`, each result takes in only that many elements."""
    count = ps.rank(x)
    if not 0 <= num_reduce_dim <= count:
        raise ModelError(f"cannot reduce {num_reduce_dim} dimensions of the shape {ps.shape(x)}")
    over = range(num_reduce_dim) if is_front else range(count - num_reduce_dim, count)
    if lengths is None:
        return ps.reduce(_BY_KIND[kind], x, over)
    if num_reduce_dim != 1:
        raise ModelError("with lengths, num_reduce_dim must be 1")
    rest = ps.index(x, [0] if is_front else [..., 0])
    limit = ps.labelled(ps.reshape(lengths, ps.shape(rest)), (x.axes - x.axes[over[0]]).names)
    counts = ps.positions_along(x, over[0]) < limit
    if kind == "Max":
        return ps.reduce(ng.max, ng.where(counts, x, extremes(x.dtype)[0]), over)
    total = _sum(ng.where(counts, x, 0), Axes(x.axes[over[0]]))
    return ps.named(total if kind == "Sum" else total / limit)


def _position(function: _Reduction, x: Op, *, axis: int = -1, keepdims: int = 1) -> Op:
    return ng.cast(ps.reduce(function, x, axis, bool(keepdims)), INT64)


for _kind, _function in _BY_KIND.items():
    c2_op(f"Reduce{_kind}")(partial(_reduce, _function))
for _kind in ("Sum", "Mean", "Max"):
    c2_op(f"ReduceFront{_kind}")(partial(_reduce_end, _kind, True))
    c2_op(f"ReduceBack{_kind}")(partial(_reduce_end, _kind, False))
c2_op("ArgMax")(partial(_position, ng.argmax))
c2_op("ArgMin")(partial(_position, ng.argmin))


@c2_op("ReduceTailSum")
def reduce_tail_sum(x: Op) -> Op:
    return ps.reduce(_sum, x, range(1, ps.rank(x)))


@c2_op("RowwiseMax")
def rowwise_max(x: Op) -> Op:
    return ps.reduce(ng.max, x, 2)


@c2_op("ColwiseMax")
def colwise_max(x: Op) -> Op:
    return ps.reduce(ng.max, x, 1)


@c2_op("SumElements", "SumElementsInt")
def sum_elements(x: Op, *, average: int = 0) -> Op:
    return ps.reduce(ng.mean if average else _sum, x, None)


@c2_op("SumSqrElements")
@norms.in_float32
def sum_sqr_elements(x: Op, *, average: int = 0) -> Op:
    return sum_elements(ng.square(x), average=average)


@c2_op("LpNorm")
@norms.in_float32
def lp_norm(x: Op, *, p: int = 2, average: int = 0) -> Op:
    """No root is taken."""
    if p not in (1, 2):
        raise ModelError(f"p is {p}, not 1 or 2")
    return ps.unsqueeze(sum_elements(abs(x) if p == 1 else ng.square(x), average=average), 0)


@c2_op("Moments")
def moments(x: Op, *, axes: Sequence[int] = (), keepdims: int = 1) -> list[Op]:
    return [_reduce(each, x, axes=axes, keepdims=keepdims) for each in (ng.mean, ng.variance)]


@c2_op("TopK")
def top_k(x: Op, k: OneLength, *, axis: int = -1) -> tuple[Op, Op, Op]:
    """The values, their positions, and their positions in the flattened input."""
    values, positions = ps.top_k(x, k, axis)
    numbered = ps.reshape(ps.iota(ps.product(ps.shape(x))), ps.shape(x))
    flat = ps.reshape(ps.take_along(numbered, positions, axis), [-1])
    return values, ng.cast(positions, INT64), flat
