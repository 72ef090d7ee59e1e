"""Tensors that are made from data or from shapes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers.computed import computed_lengths
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.evaluation import known_or_none, proved_lengths, remember, settled_value
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.positional.naming import axes_for, may_be_negative, shape
from ngraph_ir.importers.shape_arithmetic import is_whole
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import INT32, INT64, Array, DType, as_dtype, is_float
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Constant, InitialValue, Size, Storage
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel, broadcast_to
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.symbolic import Length, Symbolic, ceil_div, greatest

_NO_STEP = "the step of a range cannot be 0"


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


def _over(lengths: Sequence[Length], make: Callable[[Axes], Op]) -> Op:
    """A length that turns out negative differs from its positive part, which a run reports."""
    if not any(map(may_be_negative, lengths)):
        return make(axes_for(lengths))
    made = make(axes_for([greatest(n, 0) if may_be_negative(n) else n for n in lengths]))
    return Op(Relabel(axes_for(lengths)), made)


def full(lengths: Sequence[Length], value: Any, dtype: DTypeLike | None = None) -> Op:
    """`value`, a number or a scalar op, over a shape."""
    fill = value if isinstance(value, Op) else constant(value, dtype)
    limits.require_size(lengths, fill.dtype, "a filled tensor")
    return _over(lengths, lambda axes: ng.broadcast(fill, axes))


def full_like(x: Op, value: Any, dtype: DTypeLike | None = None) -> Op:
    return ng.broadcast(constant(value, x.dtype if dtype is None else dtype), x.axes)


def fill_of(x: Op) -> Array | None:
    """The number that `x` is a fill of, if it is known to be one."""
    while isinstance(x._primitive, Broadcast | Identity) and x.axes:
        x = x.args[-1]
    return None if x.axes else known_or_none(x)


def length_op(length: Length, dtype: DTypeLike = INT64) -> Op:
    """A length as a scalar op."""
    if not isinstance(length, Symbolic):
        return constant(length, dtype)
    return remember(converted(Op(Size(Axes(axis_of(length, "POS_0")))), as_dtype(dtype)), [length])


def as_op(n: Length | Op) -> Op:
    return n if isinstance(n, Op) else length_op(n)


def lengths_op(lengths: Sequence[Length], dtype: DTypeLike = INT64) -> Op:
    if not any(isinstance(length, Symbolic) for length in lengths):
        return constant(lengths, dtype)
    one = axes_for([1])
    pieces = [Op(Broadcast(one), length_op(length, dtype)) for length in lengths]
    return remember(Op(Concat(one[0]), *pieces) if pieces[1:] else pieces[0], lengths)


def folded(x: Op) -> Op:
    """One number that shape arithmetic gives, as a length, so that no kernel computes it."""
    if not x.args or x.dtype not in (INT32, INT64) or any(a._set_length() != 1 for a in x.axes):
        return x
    if (lengths := proved_lengths(x)) is None:
        return x
    if isinstance(lengths[0], int):
        return Op(Constant(np.full(x.axes._extents, lengths[0], x.dtype), x.axes))
    return remember(broadcast_to(length_op(lengths[0], x.dtype), x.axes), lengths)


def shape_op(x: Op, dtype: DTypeLike = INT64) -> Op:
    """The shape of `x` as a vector. It does not depend on the value of `x`."""
    return lengths_op(shape(x), dtype)


def iota(length: Length, dtype: DTypeLike = INT64) -> Op:
    limits.require_size([length], supported(dtype), "a range")
    return _over([length], lambda axes: ng.arange(axes, dtype))


def arange(start: Op, stop: Op, step: Op, counted_in: DType | None = None) -> Op:
    """`np.arange` of scalar ops. Floats are counted in their own type, or in `counted_in`."""
    start, stop, step = (
        each[(0,) * len(each.axes)] if each.axes else each for each in (start, stop, step)
    )
    if (stride := known_or_none(step)) is not None and not stride:
        raise ModelError(_NO_STEP)
    values = [settled_value(each) for each in (start, stop, step)]
    numbers = [each.item() for each in values if each is not None]
    is_float_range = is_float(start.dtype)
    kind = counted_in or start.dtype
    if len(numbers) == 3 and is_float_range and all(isinstance(n, int | float) for n in numbers):
        first, last, gap = map(kind.type, numbers)
        with np.errstate(all="ignore"):
            count: Length = max(math.ceil(float((last - first) / gap)), 0)
    elif len(numbers) == 3 and all(map(is_whole, numbers)) and stride is not None:
        low, high, by = (n if isinstance(n, Symbolic) else int(n) for n in numbers)
        span, by = (high - low, by) if by > 0 else (low - high, -by)
        count = greatest(ceil_div(span, by), 0)
    else:
        count = _computed_count(start, stop, step, kind if is_float_range else INT64)
    return iota(count, start.dtype) * step + start


def _computed_count(start: Op, stop: Op, step: Op, dtype: DType) -> Length:
    first, last, gap = (converted(each, dtype) for each in (start, stop, step))
    if known_or_none(step) is None:
        gap = required(gap, ng.not_equal(gap, 0), _NO_STEP)
    # A count that is far too large must still be past the limit as an integer.
    steps = (
        ng.clip(ng.ceil((last - first) / gap), 0, 2.0**62)
        if is_float(dtype)
        else -((first - last) // gap)
    )
    return computed_lengths(ng.maximum(converted(steps, INT64), 0))[0]
