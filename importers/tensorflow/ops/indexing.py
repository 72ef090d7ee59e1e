"""Gathers and scatters."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.known import Int, Ints, Lengths, OneLength
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op

REDUCTIONS = {"Update": "none", "Add": "add", "Sub": "add", "Max": "max", "Min": "min"}


def _require_checked(policy: str) -> None:
    if policy not in ("", "DEFAULT", "ERROR"):
        raise UnsupportedError(f"bad_indices_policy={policy!r} is not supported")


def unwrapped(indices: Op) -> Op:
    """A negative index is an error in TensorFlow, so it becomes one that is out of every range."""
    return ng.where(indices < 0, np.iinfo(np.int64).min, ng.cast(indices, INT64))


@tf_op("GatherV2")
def gather(x: Op, indices: Op, axis: Int, *, batch_dims: int = 0) -> Op:
    matched = batch_dims + ps.rank(indices) * (batch_dims < 0)
    return ps.gather(x, indices, axis, matched, wraps=False)


@tf_op("Gather", "ResourceGather")
def gather_rows(x: Op, indices: Op, *, batch_dims: int = 0, validate_indices: bool = True) -> Op:
    matched = batch_dims + ps.rank(indices) * (batch_dims < 0)
    return gather(x, indices, matched, batch_dims=matched)


@tf_op("GatherNd", "ResourceGatherNd")
def gather_nd(x: Op, indices: Op, *, bad_indices_policy: str = "") -> Op:
    _require_checked(bad_indices_policy)
    return ps.gather_nd(x, unwrapped(indices))


@tf_op("OneHot")
def one_hot(indices: Op, depth: OneLength, on: Op, off: Op, *, axis: int = -1) -> Op:
    return ps.select(ps.one_hot(indices, depth, axis), on, off)


def scattered(x: Op, indices: Op, updates: Op, kind: str) -> Op:
    """`x` with the rows `indices` combined with `updates`, in one of the ways in REDUCTIONS."""
    spread = ps.expand(updates, [*ps.shape(indices), *ps.shape(x)[1:]])
    return scattered_nd(x, ps.unsqueeze(indices, -1), spread, kind)


def scattered_nd(x: Op, indices: Op, updates: Op, kind: str) -> Op:
    signed = -updates if kind == "Sub" else updates
    return ps.scatter_nd(x, unwrapped(indices), signed, REDUCTIONS[kind])


def _register_tensor_scatter(kind: str) -> None:
    @tf_op(f"TensorScatter{kind}")
    def entry(x: Op, indices: Op, updates: Op, *, bad_indices_policy: str = "") -> Op:
        _require_checked(bad_indices_policy)
        return scattered_nd(x, indices, updates, kind)


for _kind in REDUCTIONS:
    _register_tensor_scatter(_kind)


@tf_op("ScatterNd")
def scatter_nd(indices: Op, updates: Op, lengths: Lengths, *, bad_indices_policy: str = "") -> Op:
    _require_checked(bad_indices_policy)
    return scattered_nd(ps.full(lengths, 0, updates.dtype), indices, updates, "Add")


@tf_op("SparseToDense")
def sparse_to_dense(
    indices: Op, lengths: Lengths, values: Op, default: Op, *, validate_indices: bool = True
) -> Op:
    rows = ps.reshape(indices, [-1, len(lengths)])
    spread = ps.expand(values, ps.shape(rows)[:1])
    return scattered_nd(ps.full(lengths, default), rows, spread, "Update")


@tf_op("ReverseSequence")
def reverse_sequence(x: Op, lengths: Op, *, seq_dim: int, batch_dim: int = 0) -> Op:
    places = ps.positions_along(x, seq_dim)
    ends = ps.along(ng.cast(lengths, INT64), x, batch_dim)
    mirrored = ng.where(places < ends, ends - 1 - places, places)
    return ng.axes_with_order(ng.take(x, ps.axis_at(x, seq_dim), mirrored), x.axes)


@tf_op("Roll")
def roll(x: Op, shifts: Op, axis: Ints) -> Op:
    for place, shift in zip(axis, ps.unstack(ps.reshape(shifts, [-1]), 0), strict=True):
        x = ng.roll(x, shift, ps.axis_at(x, place))
    return x
