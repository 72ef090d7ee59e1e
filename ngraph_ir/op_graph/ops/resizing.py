"""Resampling axes to other lengths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, GraphError, did_you_mean
from ngraph_ir.op_graph.matching import pick_axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, MINIMUM, clip
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.leaves import Iota, Size, length_value
from ngraph_ir.op_graph.ops.operands import converted, in_float32_at_least, valued
from ngraph_ir.op_graph.ops.windows import count, sized
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.symbolic import Length, scaled

_METHODS = ("nearest", "linear")


@dataclass(frozen=True)
class Scaled:
    """A length times `factor`, rounded down."""

    factor: float

    saved_as = SavedForm("scaled", factor=float)

    def __call__(self, *lengths: Length) -> Length:
        return scaled(lengths[0], self.factor)


@dataclass(frozen=True)
class ScaledInFloat32:
    """A length times `factor`, rounded to float32 and then down, as other frameworks have it."""

    factor: float

    saved_as = SavedForm("scaled_in_float32", factor=float)

    def __call__(self, *lengths: Length) -> Length:
        return scaled(lengths[0], self.factor, in_float32=True)


@dataclass(frozen=True, eq=False)
class Clamped(Primitive):
    """The nearest positions that lie within `axis`, so that they need no check at run time."""

    axis: Axis

    saved_as = SavedForm("clamped_index", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        (positions,) = args
        if self.axis._is_below(1) and positions.axes._are_set and not positions.axes._is_empty():
            raise AxisError.at_source(f"cannot resize {self.axis} to {positions.axes}: it is empty")
        return positions.axes, positions.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        return values[0].clip(0, self.axis._extent - 1)

    def expand(self, *args: Op) -> Op | None:
        return MINIMUM(MAXIMUM(args[0], 0), length_value(self.axis._length - 1))


def _source(old: Axis, new: Axis, align_corners: bool) -> tuple[Op, Op]:
    """Where each new position lies among the old ones, as an exact fraction."""
    at, before, after = Op(Iota(new)), Op(Size(Axes(old))), Op(Size(Axes(new)))
    if align_corners:
        return at * (before - 1), MAXIMUM(after - 1, 1)
    return clip((2 * at + 1) * before - after, 0, (before - 1) * 2 * after), 2 * after


def _resized(x: Op, old: Axis, new: Axis, method: str, align_corners: bool) -> Op:
    def at(positions: Op) -> Op:
        return Op(Gather(old), x, Op(Clamped(old), positions))

    numerator, denominator = _source(old, new, align_corners)
    if method == "nearest":
        return at((2 * numerator + denominator) // (2 * denominator))
    low, rest = numerator // denominator, numerator % denominator
    weight = converted(rest, x.dtype) / converted(denominator, x.dtype)
    return at(low) * (1 - weight) + at(low + 1) * weight


def _new_axis(old: Axis, value: Any, is_scale: bool) -> Axis:
    if not is_scale:
        if isinstance(value, Axis):
            return DerivedAxis(old, Scaled(1), [value])
        return sized(old, count(value, "a new length", least=0))
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise GraphError.at_source(f"a scale must be a positive number, not {value!r}")
    return DerivedAxis(old, Scaled(float(value)), [old])


@constructor
def resize(
    x: Op,
    lengths: Mapping[Any, int | Axis] | None = None,
    method: str = "nearest",
    scales: Mapping[Any, float] | None = None,
    align_corners: bool = False,
    **_: Unpack[Tags],
) -> Op:
    """Resample axes to `lengths` (integers, or those of other axes), or by `scales`.

    Both are dicts by axis. `method` is "nearest" or "linear". The outer edges of the first and last
    cells line up, or their centres with `align_corners`.
    """
    x = valued(x)
    if method not in _METHODS:
        raise GraphError.at_source(
            f"unknown resize method {method!r}", hint=did_you_mean(str(method), _METHODS)
        )
    given = scales if lengths is None else lengths
    if not isinstance(given, Mapping) or not (lengths is None or scales is None):
        raise GraphError.at_source(
            "resize takes either lengths or scales, as a dict by axis",
            [x],
            "write it as in {'H': 32, 'W': 32}",
        )
    olds = Axes([pick_axis(x, pick, "resize") for pick in given])
    news = [_new_axis(a, v, lengths is None) for a, v in zip(olds, given.values(), strict=True)]

    def resample(x: Op) -> Op:
        for old, new in zip(olds, news, strict=True):
            x = _resized(x, old, new, method, align_corners)
        return x

    return resample(x) if method == "nearest" else in_float32_at_least(x, resample)
