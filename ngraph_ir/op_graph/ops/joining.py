"""Ops that make an axis longer: joining, stacking and padding."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from ngraph_ir.op_graph.axes import Axes, AxesLike, Axis, AxisPick, DerivedAxis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import (
    AxisError,
    GraphError,
    IncompatibleAxesError,
    did_you_mean,
)
from ngraph_ir.op_graph.lengths import Remainder, Span, Total
from ngraph_ir.op_graph.matching import aligned, pick_axes, pick_axis, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MINIMUM, clip
from ngraph_ir.op_graph.ops.indexing import take
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled, one_axis
from ngraph_ir.op_graph.ops.operands import common_dtype, operand_as, valued
from ngraph_ir.op_graph.ops.slicing import Slice, bordered, items_along, padded_axes
from ngraph_ir.op_graph.ops.views import Broadcast, along, inserted, relabelled
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

_PAD_MODES = ("constant", "reflect", "symmetric", "edge")


@dataclass(frozen=True, eq=False)
class Concat(Primitive):
    """The arguments end to end along `axis`, in the first one's axis order."""

    axis: Axis

    saved_as = SavedForm("concat", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        first = args[0]
        pieces = [pick_axis(x, self.axis, "join along", [x]) for x in args]
        others = first.axes - self.axis
        for x in args[1:]:
            _require_same_axes(first, x, "join")
            others = refine(others, x.axes - self.axis, "join", [first, x])
        position = first.axes.index(self.axis)
        joined = DerivedAxis(pieces[0], Total(), pieces)
        return others[:position] + joined + others[position:], first.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(op.dtype)] * len(op.args)

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return self, [along(axis, x) for x in args]

    def reference(self, op: Op, *values: Array) -> Array:
        pieces = [aligned(v, x.axes, op.axes) for x, v in zip(op.args, values, strict=True)]
        return np.concatenate(pieces, axis=op.axes.index(self.axis))

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        gradients: list[Op | None] = []
        start: Axis = DerivedAxis(self.axis, Total(), ())
        for x in args:
            piece = x.axes[x.axes.index(self.axis)]
            gradients.append(Op(Window(start, piece), dy))
            start = DerivedAxis(piece, Total(), [start, piece])
        return gradients


@dataclass(frozen=True, eq=False)
class Window(Primitive):
    """The stretch `piece` of the axis of that name, after as many positions as `start` has."""

    start: Axis
    piece: Axis

    saved_as = SavedForm("concat_piece", start=Axis, piece=Axis)

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        whole, ends = x.axes[x.axes.index(self.piece)], (self.start, self.piece)
        if all(axis._is_set for axis in ends) and whole._is_below(sum(a._length for a in ends)):
            raise AxisError.at_source(
                f"cannot take {self.piece.length} positions of {whole} after {self.start.length}",
                args,
            )
        return Axes(self.piece if axis == self.piece else axis for axis in x.axes), x.dtype

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.piece)

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        span = Span(self.start._length, self.start._length + self.piece._length)
        return Op(Slice(items_along(x.axes, Axes(self.piece), span)), x)

    def reference(self, op: Op, *values: Array) -> Array:
        positions = self.start._extent + np.arange(self.piece._extent)
        return values[0].take(positions, axis=op.axes.index(self.piece))

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        whole = args[0].axes[args[0].axes.index(self.piece)]
        after = DerivedAxis(whole, Remainder(), [whole, self.start, self.piece])

        def zeros(length: Axis) -> Op:
            axes = Axes(length if axis == self.piece else axis for axis in dy.axes)
            return filled(0, dy.dtype, axes)

        return Op(Concat(self.piece), zeros(self.start), dy, zeros(after))


def _require_same_axes(first: Op, other: Op, action: str) -> None:
    if odd := (first.axes - other.axes) | (other.axes - first.axes):
        raise IncompatibleAxesError.at_source(
            f"cannot {action} tensors with different axes: only one of them has {odd}",
            [first, other],
            "give them the same axes with ng.broadcast or ng.rename",
        )


def _pieces(x_list: Iterable[Operand], action: str) -> list[Op]:
    pieces = list(x_list)
    if not pieces:
        raise GraphError.at_source(f"cannot {action} an empty list of tensors")
    dtype = common_dtype(pieces)
    return [operand_as(x, dtype) for x in pieces]


@constructor
def concat_along_axis(x_list: Iterable[Op], axis: AxisPick, **_: Unpack[Tags]) -> Op:
    """Join along the axis of that name, whose length may differ from one input to the next."""
    pieces = _pieces(x_list, "join")
    return Op(Concat(pick_axis(pieces[0], axis, "join along")), *pieces)


@constructor
def stack(x_list: Iterable[Operand], axis: AxesLike | str, pos: int = 0, **_: Unpack[Tags]) -> Op:
    """The inputs along a new `axis`, at position `pos` among the first input's axes."""
    pieces = _pieces(x_list, "stack")
    new = Axis(name=axis) if isinstance(axis, str) else one_axis(axis, "stack")
    if new._differs(len(pieces)):
        raise IncompatibleAxesError.at_source(
            f"cannot stack {len(pieces)} tensors along {new}",
            hint="the axis must be as long as the list",
        )
    for x in pieces[1:]:
        _require_same_axes(pieces[0], x, "stack")
        refine(pieces[0].axes, x.axes, "stack", [pieces[0], x])
    single = DerivedAxis(new, Total(1), ())
    joined = Op(Concat(single), *(Op(Broadcast(inserted(x, single, pos)), x) for x in pieces))
    return relabelled(joined, [new if own == new else own for own in joined.axes])


@constructor
def pad(
    x: Op,
    paddings: Sequence[int | Sequence[int]] | Mapping[Any, int | Sequence[int]],
    axes: AxesLike | None = None,
    mode: str = "constant",
    value: Operand = 0,
    **_: Unpack[Tags],
) -> Op:
    """Pad axes by one width or `(before, after)` each. The modes are NumPy's.

    `paddings` is a dict by axis, or a sequence with an entry for every axis of `x`.
    """
    x = valued(x)
    if mode not in _PAD_MODES:
        raise GraphError.at_source(
            f"unknown padding mode {mode!r}", hint=did_you_mean(str(mode), _PAD_MODES)
        )
    widths = _widths(x, paddings)
    if mode == "constant":
        return relabelled(bordered(x, widths, value), axes)
    padded = padded_axes(x.axes, widths)
    for axis, longer, (before, _after) in zip(x.axes, padded, widths, strict=True):
        if longer is not axis:
            if axis._is_below(1):
                raise AxisError.at_source(f"cannot pad {axis} in mode {mode!r}: it is empty", [x])
            source = _folded(Op(Iota(longer)) - before, Op(Size(Axes(axis))), mode)
            x = take(x, axis, source)
    return relabelled(x, axes)


def _folded(position: Op, length: Op, mode: str) -> Op:
    """The position inside an axis that a position beyond its ends repeats."""
    if mode == "edge":
        return clip(position, 0, length - 1)
    repeated_ends = int(mode == "symmetric")
    period = 2 * (length - 1 + repeated_ends)
    phase = position % period
    return MINIMUM(phase, period - repeated_ends - phase)


def _widths(x: Op, paddings: Any) -> list[tuple[int, int]]:
    if isinstance(paddings, Mapping):
        by_axis = dict(zip(pick_axes(x, list(paddings), "pad"), paddings.values(), strict=True))
        paddings = [by_axis.get(axis, 0) for axis in x.axes]
    if not isinstance(paddings, Iterable) or len(paddings := list(paddings)) != len(x.axes):
        raise AxisError.at_source(
            f"cannot pad {len(x.axes)} axes by {paddings}",
            [x],
            "give one width or (before, after) for each axis, or a dict by axis",
        )
    widths = []
    for axis, padding in zip(x.axes, paddings, strict=True):
        pair = tuple(padding) if isinstance(padding, Iterable) else (padding, padding)
        if len(pair) != 2 or not all(hasattr(n, "__index__") and n >= 0 for n in pair):
            raise AxisError.at_source(
                f"cannot pad {axis} by {padding}",
                [x],
                "give one width or (before, after), as integers that are not negative",
            )
        widths.append((operator.index(pair[0]), operator.index(pair[1])))
    return widths
