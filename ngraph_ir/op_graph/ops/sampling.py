"""Random masks, choices and orders."""

from __future__ import annotations

import math
import operator
from typing import Unpack

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesLike, AxesPick, Axis, AxisPick, make_axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.matching import pick_axes, require_within
from ngraph_ir.op_graph.mode import inference
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.identity import stop_gradient
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.ops.logic import (
    AND,
    EQUAL,
    GREATER_EQUAL,
    ISFINITE,
    LESS,
    LESS_EQUAL,
    OR,
    select,
)
from ngraph_ir.op_graph.ops.operands import converted, in_float32_at_least, operand_as, valued
from ngraph_ir.op_graph.ops.positions import as_positions
from ngraph_ir.op_graph.ops.random import RandomBits, unit_interval
from ngraph_ir.op_graph.ops.recurrence import cumsum
from ngraph_ir.op_graph.ops.reductions import Reduce, argmax, reduced_axes
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.softmax import softmax
from ngraph_ir.op_graph.ops.sorting import ArgSort, argsort
from ngraph_ir.op_graph.ops.transcendental import LOG
from ngraph_ir.op_graph.ops.views import broadcast_to


def dropout(x: Op, rate: Operand = 0.5, axes: AxesPick | None = None, **tags: Unpack[Tags]) -> Op:
    """Each element zeroed with the chance `rate`, or else divided by `1 - rate`.

    There is a fresh draw in each call for each position along `axes`, by default all of them.
    In inference mode nothing is dropped.
    """
    # The mode is an argument, since calls on tensors find their programs by their arguments.
    return _dropout(x, rate, axes, inference.get(), **tags)


@constructor
def _dropout(
    x: Op, rate: Operand, axes: AxesPick | None, is_inference: bool, **_: Unpack[Tags]
) -> Op:
    x = valued(x)
    varying = x.axes if axes is None else x.axes & pick_axes(x, axes, "drop along")

    def dropped(x: Op) -> Op:
        chance = stop_gradient(operand_as(rate, x.dtype))
        require_within(chance, x.axes, "apply dropout", [x, chance])
        if not isinstance(rate, Op):
            if not 0 <= rate <= 1:
                raise GraphError.at_source(f"a dropout rate lies between 0 and 1, not {rate}")
            if rate == 0:
                return x
        if is_inference:
            return x
        kept = GREATER_EQUAL(unit_interval(varying, dtypes.FLOAT32), chance)
        scale = select(LESS(chance, 1), 1 / (1 - chance), 0)
        return broadcast_to(select(kept, x * scale, 0), x.axes)

    return in_float32_at_least(x, dropped)


@constructor
def categorical(
    logits: Op,
    axis: AxesPick | None = None,
    *,
    top_k: int | None = None,
    top_p: Operand | None = None,
    **_: Unpack[Tags],
) -> Op:
    """An int32 position along `axis`, drawn with the chances `softmax(logits)` in each call.

    By default it is drawn over the feature axes. A logit of -inf is never drawn. Only the `top_k`
    likeliest positions take part, and of those the fewest whose chances add up to `top_p`.
    """
    logits = valued(logits)
    over, kept = reduced_axes(logits, axis, None, "draw")
    if top_k is not None and operator.index(top_k) < 1:
        raise GraphError.at_source(f"top_k must be at least 1, not {top_k}")
    share = None if top_p is None else _checked_share(top_p, kept)
    if not over or (top_k is None and share is None):
        return _drawn(logits, over)
    line = over[0]
    if len(over) > 1:
        logits = Op(Merge(over, line := Axis()), logits)
    # The compiler finds the first few of a descending order without sorting the rest.
    order = slice_along_axis(Op(ArgSort(line, True), logits), line, slice(top_k))
    rank = order.axes[order.axes.index(line)]
    best = Op(Gather(line), logits, order)
    if share is not None:
        best = _nucleus(converted(best, dtypes.FLOAT64), rank, share)
    place = converted(_drawn(best, Axes(rank)), dtypes.INT64)
    return broadcast_to(as_positions(Op(Gather(rank), order, place), over), kept)


def _checked_share(top_p: Operand, kept: Axes) -> Op:
    share = operand_as(top_p, dtypes.FLOAT64)
    require_within(share, kept, "draw with this top_p", [share])
    if isinstance(top_p, Op):
        is_valid = AND(GREATER_EQUAL(share, 0), LESS_EQUAL(share, 1))
        return required(share, is_valid, "top_p lies between 0 and 1")
    if not 0 <= top_p <= 1:
        raise GraphError.at_source(f"top_p lies between 0 and 1, not {top_p}")
    return share


def _nucleus(best: Op, rank: Axis, share: Op) -> Op:
    """Descending logits, with -inf for those after the chances have added up to `share`."""
    chances = softmax(best, rank)
    is_needed = LESS(cumsum(chances, rank) - chances, share)
    return select(OR(is_needed, EQUAL(Op(Iota(rank)), 0)), best, -math.inf)


def _drawn(logits: Op, over: Axes) -> Op:
    dtype = dtypes.widened(dtypes.as_float(logits.dtype))
    # The largest logit after Gumbel noise has this distribution. A draw of 0 would give -inf.
    least = 2.0 ** -(dtypes.significand_bits(dtype) + 1)
    noise = -LOG(-LOG(MAXIMUM(unit_interval(logits.axes, dtype), least)))
    wide = converted(logits, dtype)
    # Beside large logits the noise would be rounded away.
    largest = Op(Reduce("max", over), wide)
    return argmax(wide - select(ISFINITE(largest), largest, 0) + noise, over)


@constructor
def permutation(x: Op | AxesLike, axis: AxisPick | None = None, **_: Unpack[Tags]) -> Op:
    """The int32 positions along an axis, in a fresh random order in each call.

    `x` supplies only the axes. With several, `axis` says which is permuted, and each position along
    the others gets its own order. `ng.take` shuffles a tensor by the result.
    """
    axes = x.axes if isinstance(x, Op) else make_axes(x)
    if axis is None and len(axes) != 1:
        raise AxisError.at_source(f"cannot tell which of {axes} to permute", hint="pass axis=")
    return argsort(Op(RandomBits(axes)), axes[0] if axis is None else axis)
