"""Tensors that follow from their axes alone."""

from __future__ import annotations

from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesLike, make_axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32, FLOAT64, DType
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.leaves import Iota, Size, constant, filled, one_axis
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.operands import (
    LateNumber,
    common_dtype,
    converted,
    operand_as,
    valued,
)
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to


def _type(axes: AxesLike | Op, dtype: DTypeLike | None, natural: DType) -> tuple[Axes, DType]:
    if isinstance(axes, Op):
        return valued(axes).axes, dtypes.as_dtype(dtype, axes.dtype)
    return make_axes(axes), dtypes.as_dtype(dtype, natural)


@constructor
def zeros(axes: AxesLike | Op, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """0 all over `axes`. An op in their place supplies its axes, and its dtype as the default."""
    own, result = _type(axes, dtype, FLOAT32)
    return filled(0, result, own)


@constructor
def ones(axes: AxesLike | Op, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """1 all over `axes`, which are given as for `zeros`."""
    own, result = _type(axes, dtype, FLOAT32)
    return filled(1, result, own)


@constructor
def full(
    axes: AxesLike | Op, value: Operand, dtype: DTypeLike | None = None, **_: Unpack[Tags]
) -> Op:
    """`value` all over `axes`, which are given as for `zeros`.

    The value is a number, a bool, or an op whose axes are among them.
    """
    is_bool = isinstance(value, bool | np.bool_)
    natural = value.dtype if isinstance(value, Op) else BOOL if is_bool else FLOAT32
    own, result = _type(axes, dtype, natural)
    if isinstance(value, Op | LateNumber):
        return Op(Broadcast(own), operand_as(value, result))
    if np.ndim(value):
        raise TypeError("ng.full takes one number or an op; give an array to ng.constant")
    return constant(value, own, result)


@constructor
def eye(axes: AxesLike, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """1 where the positions along two axes are equal, and 0 elsewhere."""
    pair = make_axes(axes)
    if len(pair) != 2:
        raise AxisError.at_source(
            f"eye takes two axes, not {pair}", hint='as in ng.eye({"i": 3, "j": 3})'
        )
    return converted(EQUAL(Op(Iota(pair[0])), Op(Iota(pair[1]))), dtypes.as_dtype(dtype))


@constructor
def linspace(
    start: Operand,
    stop: Operand,
    axis: AxesLike,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Evenly spaced floats along `axis`, from `start` up to `stop` or to one step before it.

    The ends may be ops. Their axes come after `axis`.
    """
    if isinstance(axis, int | float | np.number | Op):
        raise AxisError.at_source(
            f"linspace takes an axis after its two ends, not {axis!r}",
            hint='as in ng.linspace(0, 1, {"T": 50})',
        )
    line = one_axis(axis, "linspace")
    result = dtypes.as_dtype(dtype, dtypes.as_float(common_dtype([start, stop])))
    if not dtypes.is_float(result):
        raise GraphError.at_source(
            f"linspace gives floats, not {result}", hint="use ng.arange, or ng.cast"
        )
    first, last = operand_as(start, FLOAT64), operand_as(stop, FLOAT64)
    if line in (ends := first.axes | last.axes):
        raise AxisError.at_source(
            f"the ends of linspace already have its axis {line.name!r}",
            [end for end in (start, stop) if isinstance(end, Op)],
            "use a new name",
        )
    at = converted(Op(Iota(line)), FLOAT64)
    steps = converted(MAXIMUM(Op(Size(Axes(line))) - int(bool(endpoint)), 1), FLOAT64)
    spaced = select(EQUAL(at, steps), last, at * ((last - first) / steps) + first)
    return broadcast_to(converted(spaced, result), line + ends)
