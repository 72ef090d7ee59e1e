"""Convolution, pooling and resampling of `(N, C, ...)` tensors, or `(N, ..., C)` ones.

`padding` is a `(before, after)` for each sliding dimension, or a name that `ng.conv` knows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.positional.leaves import length_op
from ngraph_ir.importers.positional.maths import along
from ngraph_ir.importers.positional.naming import (
    axes_at,
    axis_at,
    dimension,
    labelled,
    named,
    names,
    shape,
)
from ngraph_ir.op_graph.dtypes import INT64, promote
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.pooling import FromWinners, MaxPool, Winners

_CHANNEL = "POS_channel"


def spatial(x: Op, channels_last: bool = False) -> range:
    """The positions of the sliding dimensions."""
    if len(x.axes) < 3:
        raise ModelError(f"expected a batch, a channel and more, not the shape {shape(x)}")
    return range(1, len(x.axes) - 1) if channels_last else range(2, len(x.axes))


def _convolved(
    function: Any, x: Op, filters: Op, roles: list[str], bias: Op | None, last: bool, **options: Any
) -> Op:
    over = [f"POS_dimension{place}" for place in spatial(x, last)]
    if len(filters.axes) != len(x.axes):
        raise ModelError(f"filters of shape {shape(filters)} do not fit the shape {shape(x)}")
    source = labelled(x, ["POS_n", *over, _CHANNEL] if last else ["POS_n", _CHANNEL, *over])
    result = function(source, labelled(filters, roles + over), over, _CHANNEL, **options)
    result = named(converted(result, promote(x.dtype, filters.dtype)), names(x))
    return result if bias is None else result + along(bias, result, -1 if last else 1)


def conv(
    x: Op, filters: Op, bias: Op | None = None, channels_last: bool = False, **options: Any
) -> Op:
    """Filters are `(out, in / groups, ...)`. The options are those of `ng.conv`."""
    return _convolved(ng.conv, x, filters, ["POS_k", _CHANNEL], bias, channels_last, **options)


def conv_transpose(
    x: Op, filters: Op, bias: Op | None = None, channels_last: bool = False, **options: Any
) -> Op:
    """Filters are `(in, out / groups, ...)`. The options are those of `ng.conv_transpose`."""
    roles = [_CHANNEL, "POS_k"]
    return _convolved(ng.conv_transpose, x, filters, roles, bias, channels_last, **options)


def pool(
    x: Op, window: Sequence[int], kind: str, channels_last: bool = False, **options: Any
) -> Op:
    """The options are those of `ng.pool`, except that strides are 1 by default."""
    over = axes_at(x, spatial(x, channels_last))
    if len(window) != len(over):
        raise ModelError(f"the window {tuple(window)} does not fit the shape {shape(x)}")
    return ng.pool(x, dict(zip(over, window, strict=True)), kind, **{"strides": 1, **options})


def at_maxima(x: Op, pooled: Op) -> Op:
    """Of `x`, which has the axes of what was pooled, the element at each window's first maximum."""
    windows = pooled._primitive
    assert isinstance(windows, MaxPool)
    return windows._apply(FromWinners, x, windows._apply(Winners, pooled.args[0], pooled))


def neighbours_sum(x: Op, position: int, before: int, after: int) -> Op:
    """The sum of each element and its neighbours along one dimension, as response norms use."""
    window = {axis_at(x, position): before + 1 + after}
    return ng.pool(x, window, "sum", strides=1, padding=[(before, after)])


def resample(x: Op, position: int, taps: Sequence[tuple[Op, Op | None]]) -> Op:
    """The sum of `x[at] * weight` along one dimension, for vectors `(at, weight)`.

    Positions are clamped to the edges. A weight of None is 1.
    """
    axis, length = axis_at(x, position), shape(x)[dimension(position, len(x.axes))]
    terms = []
    for at, weight in taps:
        inside = ng.clip(ng.cast(at, INT64), 0, length_op(length - 1))
        taken = ng.take(x, axis, labelled(inside, [axis.name]))
        terms.append(
            taken if weight is None else taken * labelled(ng.cast(weight, x.dtype), [axis.name])
        )
    return sum(terms[1:], terms[0])
