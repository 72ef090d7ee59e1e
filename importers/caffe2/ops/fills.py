"""Operators that make a tensor: from stored values, from one value, or at random."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.caffe2.ops.registry import c2_op
from ngraph_ir.importers.caffe2.schema import dtype_of
from ngraph_ir.importers.computed import computed_lengths
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length

_GIVEN = {
    "GivenTensorFill": "FLOAT",
    "GivenTensorDoubleFill": "DOUBLE",
    "GivenTensorBoolFill": "BOOL",
    "GivenTensorInt16Fill": "INT16",
    "GivenTensorIntFill": "INT32",
    "GivenTensorInt64Fill": "INT64",
    "GivenTensorByteStringToUInt8Fill": "UINT8",
}


def _lengths(
    like: Op | None, shape: Sequence[int], extra_shape: Sequence[int], input_as_shape: int
) -> list[Length]:
    if not isinstance(shape, list | tuple):
        raise ModelError(f"its shape is {shape!r}, not a list of integers")
    if (extra_shape or input_as_shape) if like is None else shape:
        raise ModelError("its shape must come either from the argument shape or from an input")
    if like is None:
        return list(shape)
    return [*(computed_lengths(like) if input_as_shape else ps.shape(like)), *extra_shape]


def _given(
    own_type: str,
    like: Op | None = None,
    *,
    values: Any = (),
    dtype: int | None = None,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    lengths: list[Any] = _lengths(like, shape, extra_shape, input_as_shape)
    if own_type == "UINT8":
        values = np.frombuffer(b"".join(values), np.uint8)
    data = np.asarray(values).astype(dtype_of(dtype or own_type), copy=False)
    limits.require_size(lengths, data.dtype, "the tensor", limits.MAX_TENSOR_BYTES)
    if data.size != ps.product(lengths):
        raise ModelError(f"its {data.size} values do not fit its shape {tuple(lengths)}")
    return ps.constant(data.reshape(lengths))


for _op_type, _own_type in _GIVEN.items():
    c2_op(_op_type)(partial(_given, _own_type))


@c2_op("ConstantFill")
def constant_fill(
    like: Op | None = None,
    value_blob: Op | None = None,
    *,
    value: float = 0.0,
    dtype: int | None = None,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    """Without `dtype`, an integer value gives int64."""
    chosen = dtype_of(dtype) if dtype else INT64 if isinstance(value, int) else FLOAT32
    fill = value if value_blob is None else ng.cast(ps.reshape(value_blob, []), chosen)
    return ps.full(_lengths(like, shape, extra_shape, input_as_shape), fill, chosen)


@c2_op("RangeFill")
def range_fill(
    like: Op | None = None,
    *,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    lengths = _lengths(like, shape, extra_shape, input_as_shape)
    return ps.reshape(ps.iota(ps.product(lengths), FLOAT32), lengths)


def _blank(
    like: Op | None, shape: Sequence[int], extra_shape: Sequence[int], input_as_shape: int
) -> Op:
    return ps.full(_lengths(like, shape, extra_shape, input_as_shape), 0, FLOAT32)


def _uniform(
    is_integer: bool,
    like: Op | None = None,
    low: Op | None = None,
    high: Op | None = None,
    *,
    min: float = 0,
    max: float = 1,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    """Both bounds can be drawn."""
    first = ps.constant(min) if low is None else ps.reshape(low, [])
    last = ps.constant(max) if high is None else ps.reshape(high, [])
    draw = ng.uniform(_blank(like, shape, extra_shape, input_as_shape))
    if not is_integer:
        return draw * ng.cast(last - first, FLOAT32) + ng.cast(first, FLOAT32)
    steps = ng.floor(ng.cast(draw, "float64") * (ng.cast(last, INT64) - first + 1))
    return ng.cast(steps + first, INT32)


c2_op("UniformFill")(partial(_uniform, False))
c2_op("UniformIntFill")(partial(_uniform, True))


@c2_op("GaussianFill")
def gaussian_fill(
    like: Op | None = None,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    return ng.normal(_blank(like, shape, extra_shape, input_as_shape), mean, std)


def _fan(x: Op, without: int) -> Op:
    return ps.length_op(ps.product(ps.shape(x)) // ps.shape(x)[without], FLOAT32)


@c2_op("XavierFill")
def xavier_fill(
    like: Op | None = None,
    *,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    blank = _blank(like, shape, extra_shape, input_as_shape)
    return ng.uniform(blank, -1, 1) * ng.sqrt(3 / _fan(blank, 0))


@c2_op("MSRAFill")
def msra_fill(
    like: Op | None = None,
    *,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
) -> Op:
    blank = _blank(like, shape, extra_shape, input_as_shape)
    return ng.normal(blank) * ng.sqrt(2 / _fan(blank, 1))


@c2_op("Range")
def number_range(first: Op, stop: Op | None = None, step: Op | None = None) -> Op:
    start, stop = (ps.constant(0, first.dtype), first) if stop is None else (first, stop)
    return ps.arange(start, stop, ps.constant(1, first.dtype) if step is None else step)


@c2_op("WriteBack")
def write_back(stored: Op, value: Op, *, node: Call) -> Op:
    """No operator of Caffe2's: keeps a blob of the init net that was written, for the next run."""
    if not node.may_write(stored):
        return value
    if ps.shape(stored) != ps.shape(value) or stored.dtype != value.dtype:
        raise ModelError("a blob of the init net cannot be overwritten with another shape or type")
    return ng.sequential([value, ng.assign(stored, ps.like(value, stored)), value])
