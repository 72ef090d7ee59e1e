"""Random draws, from a counter-based generator that is written in ordinary ops.

An element's bits are a hash of the transformer's key, the op's place in the graph and the
element's row-major position, so they do not depend on the back end, the layout or the threads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, AxesLike, make_axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import UINT64, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.matching import require_within
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import SQRT
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, NOT_EQUAL, select
from ngraph_ir.op_graph.ops.operands import converted, operand_as
from ngraph_ir.op_graph.ops.reductions import flat_positions
from ngraph_ir.op_graph.ops.transcendental import COS, LOG
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


def _as_bits(dtype: DType) -> DType:
    return UINT64


XOR = Elementwise("xor", np.bitwise_xor, domain=_as_bits)
SHIFT_RIGHT = Elementwise("shift_right", np.right_shift, domain=_as_bits)

# The increment and the output function are those of SplitMix64.
_INCREMENT = 0x9E3779B97F4A7C15


@dataclass(frozen=True, eq=False)
class RandomBits(Primitive):
    """64 random bits for each element. `drawn` replaces it when a computation is made."""

    axes: Axes

    saved_as = SavedForm("random_bits", axes=Axes)

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, UINT64

    def drawn(self, stream: Op) -> Op:
        return element_of(stream, flat_positions(self.axes))


class RandomStream(Primitive):
    """The stream of one draw, as an argument of the loop or the branch that makes the draw."""

    saved_as = SavedForm("random_stream")

    def result_type(self, *args: Op) -> TensorType:
        return NO_AXES, UINT64

    def drawn(self, stream: Op) -> Op:
        return stream


def stream_at(key: Op, place: int) -> Op:
    return _mixed(_mixed(key) + (place + 1) * _INCREMENT % 2**64)


def element_of(stream: Op, position: Op) -> Op:
    return _mixed(stream + converted(position, UINT64) * _INCREMENT)


def next_key(key: Op) -> Op:
    return key + _INCREMENT


def _mixed(z: Op) -> Op:
    z = XOR(z, SHIFT_RIGHT(z, 30)) * 0xBF58476D1CE4E5B9
    z = XOR(z, SHIFT_RIGHT(z, 27)) * 0x94D049BB133111EB
    return XOR(z, SHIFT_RIGHT(z, 31))


def unit_interval(axes: Axes, dtype: DType) -> Op:
    """Uniform on [0, 1), on the finest even grid that `dtype` holds exactly."""
    digits = dtypes.significand_bits(dtype)
    whole = SHIFT_RIGHT(Op(RandomBits(axes)), 64 - digits)
    signed = converted(whole, dtypes.INT32 if digits < 32 else dtypes.INT64)
    return converted(signed, dtypes.widened(dtype)) * 2.0**-digits


def _arguments(
    x: Op | AxesLike, dtype: DTypeLike | None, *parameters: Operand
) -> tuple[Axes, DType, list[Op]]:
    axes, result = x.axes if isinstance(x, Op) else make_axes(x), dtypes.as_dtype(dtype)
    if not dtypes.is_float(result):
        raise GraphError.at_source(f"random draws are floats, not {result}", hint="use ng.cast")
    operands = [operand_as(parameter, dtypes.widened(result)) for parameter in parameters]
    for operand in operands:
        require_within(operand, axes, "draw", [operand])
    return axes, result, operands


@constructor
def uniform(
    x: Op | AxesLike,
    low: Operand = 0.0,
    high: Operand = 1.0,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """A fresh draw from [low, high) in each call. `x` supplies only the axes.

    Its gradients are those of `low + (high - low) * u`, for a fixed draw `u`.
    """
    axes, result, (start, end) = _arguments(x, dtype, low, high)
    draw = converted(start + (end - start) * unit_interval(axes, result), result)
    # Rounding can reach the open end; such a draw wraps round to the other.
    first, last = converted(start, result), converted(end, result)
    wraps = AND(EQUAL(draw, last), NOT_EQUAL(first, last))
    return broadcast_to(select(wraps, first, draw), axes)


@constructor
def normal(
    x: Op | AxesLike,
    loc: Operand = 0.0,
    scale: Operand = 1.0,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """A fresh Gaussian draw in each call. `x` supplies only the axes.

    Its gradients are those of `loc + scale * z`, for a fixed draw `z`.
    """
    axes, result, (mean, deviation) = _arguments(x, dtype, loc, scale)
    wide = dtypes.widened(result)
    radius = SQRT(-2 * LOG(1 - unit_interval(axes, wide)))
    standard = radius * COS(2 * math.pi * unit_interval(axes, wide))
    return broadcast_to(converted(mean + deviation * standard, result), axes)
