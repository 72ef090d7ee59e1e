"""The types that ops give positions in, which must reach the last one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesLike, made_up_axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT32, INT64, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Iota, one_axis
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import exceeds


def reaches(dtype: DType, axes: Axes) -> bool:
    """Whether `dtype` holds every position in `axes`, as far as their lengths are known."""
    if not axes._are_set:
        return True
    is_float = dtypes.is_float(dtype)
    last = 2 ** dtypes.significand_bits(dtype) if is_float else dtypes.extremes(dtype)[1]
    return last >= ENDLESS or not exceeds(axes._size - 1, int(last))


def position_dtype(axes: Axes, asked: DTypeLike | None = None) -> DType:
    return dtypes.as_dtype(asked, INT32 if reaches(INT32, axes) else INT64)


def require_reach(dtype: DType, axes: Axes) -> None:
    if not reaches(dtype, axes):
        raise GraphError.at_source(
            f"{dtype} cannot hold every position in {axes}",
            hint="ask for dtype='int64', or set the lengths before the op is made",
        )


@dataclass(frozen=True, eq=False)
class PositionCast(Cast):
    """A cast of positions in `axes`, which is checked once their lengths are bound."""

    axes: Axes

    saved_as = SavedForm("position_cast", dtype=np.dtype, axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        require_reach(self.dtype, self.axes)
        return super().result_type(*args)

    def expand(self, *args: Op) -> Op | None:
        return converted(args[0], self.dtype)


def as_positions(positions: Op, axes: Axes, asked: DTypeLike | None = None) -> Op:
    """int64 positions in `axes`, by default as int32 if that holds them."""
    dtype = position_dtype(axes, asked)
    return positions if dtype == INT64 else Op(PositionCast(dtype, axes), positions)


@constructor
def arange(axis: AxesLike | Op, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """0, 1, 2, ... along `axis`, or below a computed count; by default int32 if that holds them."""
    along = made_up_axis(axis) if isinstance(axis, Op) else one_axis(axis, "arange")
    return as_positions(Op(Iota(along)), Axes(along), dtype)
