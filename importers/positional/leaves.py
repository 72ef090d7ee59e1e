"""Tensors that are made from data or from shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import known, known_lengths
from ngraph_ir.importers.lengths import FreeLength, Length, axis_of, greatest
from ngraph_ir.importers.positional.naming import axes_for, shape
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import INT64, Array, DType, as_dtype, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, InitialValue, Size, Storage


def supported(dtype: DTypeLike) -> DType:
    try:
        return as_dtype(dtype)
    except ValueError:
        raise UnsupportedError(f"tensors of type {np.dtype(dtype)} are not supported") from None


def constant(value: Any, dtype: DTypeLike | None = None) -> Op:
    """Keeps the data's type, and does not copy it."""
    array = np.asarray(value, dtype, order="C")
    array = array.astype(supported(array.dtype), copy=False)
    return Op(Constant(array, axes_for(array.shape)))


def stored(value: Array, trainable: bool = True) -> Op:
    """A variable, or other state, that starts as `value`, which is not copied."""
    kind = "variable" if trainable else "persistent_tensor"
    initial = InitialValue.holding(np.asarray(value, supported(value.dtype), order="C"))
    return Op(Storage(kind, axes_for(value.shape), supported(value.dtype), initial))


def full(lengths: Sequence[Length], value: Any, dtype: DTypeLike | None = None) -> Op:
    """`value`, a number or a scalar op, over a shape."""
    fill = value if isinstance(value, Op) else constant(value, dtype)
    limits.require_size(lengths, fill.dtype, "a filled tensor")
    return ng.broadcast(fill, axes_for(lengths))


def full_like(x: Op, value: Any, dtype: DTypeLike | None = None) -> Op:
    return ng.broadcast(constant(value, x.dtype if dtype is None else dtype), x.axes)


def length_op(length: Length, dtype: DTypeLike = INT64) -> Op:
    """A length as a scalar op."""
    if not isinstance(length, FreeLength):
        return constant(length, dtype)
    return ng.cast(Op(Size(Axes(axis_of(length, "POS_0")))), dtype)


def lengths_op(lengths: Sequence[Length], dtype: DTypeLike = INT64) -> Op:
    if not any(isinstance(length, FreeLength) for length in lengths):
        return constant(lengths, dtype)
    return ng.stack([length_op(length, dtype) for length in lengths], "POS_0")


def shape_op(x: Op, dtype: DTypeLike = INT64) -> Op:
    """The shape of `x` as a vector. It does not depend on the value of `x`."""
    return lengths_op(shape(x), dtype)


def iota(length: Length, dtype: DTypeLike = INT64) -> Op:
    limits.require_size([length], supported(dtype), "a range")
    return ng.arange(axes_for([length]), dtype)


def arange(start: Op, stop: Op, step: Op, counted_in: DType | None = None) -> Op:
    """`np.arange` of scalar ops. Floats are counted in their own type, or in `counted_in`."""
    if not known(step).all():
        raise ModelError("the step of a range cannot be 0")
    if is_float(start.dtype):
        kind = (counted_in or start.dtype).type
        first, last, gap = (kind(known(each).item()) for each in (start, stop, step))
        with np.errstate(all="ignore"):
            count: Length = max(math.ceil(float((last - first) / gap)), 0)
    else:
        (low,), (high,), (stride,) = map(known_lengths, (start, stop, step))
        span, stride = (high - low, stride) if stride > 0 else (low - high, -stride)
        count = greatest((span + stride - 1) // stride, 0)
    start, step = (each[(0,) * len(each.axes)] if each.axes else each for each in (start, step))
    return iota(count, start.dtype) * step + start
