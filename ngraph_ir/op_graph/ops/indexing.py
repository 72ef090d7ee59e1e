"""Reading and writing at computed positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, AxesLike, Axis, AxisPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, Array
from ngraph_ir.op_graph.errors import GraphError, OutOfRangeError
from ngraph_ir.op_graph.matching import (
    aligned,
    pick_axis,
    refine,
    refuse_accidental_outer,
    require_within,
)
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import FLOOR, MAXIMUM
from ngraph_ir.op_graph.ops.leaves import Constant, Iota, Size, filled, one_axis
from ngraph_ir.op_graph.ops.logic import AND, EQUAL, GREATER_EQUAL, LESS, NOT, select
from ngraph_ir.op_graph.ops.operands import (
    arithmetic_dtype,
    common_dtype,
    converted,
    operand_as,
    valued,
)
from ngraph_ir.op_graph.ops.reductions import peak
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.views import Broadcast, along, broadcast_to, inserted
from ngraph_ir.op_graph.primitive import Application, Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.summing import total_dtype


@dataclass(frozen=True, eq=False)
class CheckedIndex(Primitive):
    """Indices into `axis`, as int64 from 0, or an error. If it `wraps`, -1 is the last."""

    axis: Axis
    wraps: bool = True

    saved_as = SavedForm("checked_index", axis=Axis, wraps=bool)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes, INT64

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument()]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        self.check(op, values[0])
        indices = values[0].astype(INT64)
        return np.where(indices < 0, indices + self.axis._extent, indices)

    def check(self, op: Op, indices: Array) -> None:
        length, wide = self.axis._extent, indices.astype(FLOAT64)
        bad = ~((wide >= -length * self.wraps) & (wide < length) & (wide == np.floor(wide)))
        if bad.any():
            is_whole = float(wide[bad][0]).is_integer()
            index = int(indices[bad][0]) if is_whole else indices[bad][0]
            fault = "is out of range" if is_whole else "is not a whole number"
            with op._origin():
                raise OutOfRangeError.at_source(f"index {index} {fault} for axis {self.axis}")

    def expand(self, *args: Op) -> Op | None:
        (given,) = args
        # The first positions of an axis that is long enough need no check, and are read as a view.
        is_first = isinstance(given._primitive, Iota) and given.axes._are_set and self.axis._is_set
        if is_first and given.axes._size <= Axes(self.axis)._size:
            return given
        length = Op(Size(Axes(self.axis)))
        indices, wide = converted(given, INT64), converted(given, FLOAT64)
        valid = AND(GREATER_EQUAL(wide, -length if self.wraps else 0), LESS(wide, length))
        if dtypes.is_float(given.dtype):
            valid = AND(valid, EQUAL(wide, FLOOR(wide)))
        failed = peak(NOT(valid), given.axes)
        from_start = select(LESS(indices, 0), indices + length, indices)
        return Op(Guard(self.axis, self.wraps), from_start, failed, given)


@dataclass(frozen=True, eq=False)
class Guard(CheckedIndex):
    """Of (checked indices, whether any is bad, the given ones): the first, or the error."""

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(INT64), Argument(dtypes.BOOL), Argument()]

    def reference(self, op: Op, *values: Array) -> Array:
        self.check(op, values[2])
        return values[0]

    def expand(self, *args: Op) -> Op | None:
        return None


@dataclass(frozen=True, eq=False)
class Gather(Primitive):
    """Of (x, valid indices): x with `axis` replaced by the indices' axes."""

    axis: Axis

    saved_as = SavedForm("gather", axis=Axis)

    def result_type(self, *args: Op) -> TensorType:
        x, indices = args
        return taken_axes(x, self.axis, indices), x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(), Argument(INT64)]

    def acts_along(self, op: Op) -> Axes:
        return Axes(self.axis)

    def reference(self, op: Op, *values: Array) -> Array:
        x, indices = op.args
        taken = values[0][_numpy_index(x, self.axis, indices, values[1], op.axes)]
        return np.broadcast_to(taken, op.axes._extents)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        x, indices = args
        if position == 1:
            return None
        return Op(Scatter(self.axis, adds=True), filled(0, dy.dtype, x.axes), indices, dy)


@dataclass(frozen=True, eq=False)
class Scatter(Primitive):
    """Of (x, valid indices, values): x with the values added at, or written to, the indices."""

    axis: Axis
    adds: bool

    saved_as = SavedForm("scatter", axis=Axis, adds=bool)

    def result_type(self, *args: Op) -> TensorType:
        x, indices, values = args
        require_within(values, taken_axes(x, self.axis, indices), "scatter", args)
        return x.axes, x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(), Argument(INT64), Argument(op.dtype)]

    def acts_along(self, op: Op) -> Axes:
        # Sums of some of the points add up to the whole, but writes of some do not.
        return Axes(self.axis) | (NO_AXES if self.adds else op.args[1].axes - op.axes)

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return self, [along(axis, args[0]), *args[1:]]

    def reference(self, op: Op, *values: Array) -> Array:
        x, indices, updates = op.args
        axes = taken_axes(x, self.axis, indices)
        where = _numpy_index(x, self.axis, indices, values[1], axes)
        result = values[0].astype(total_dtype(op.dtype, indices.axes.size if self.adds else 1))
        update = aligned(values[2], updates.axes, axes).astype(result.dtype)
        if self.adds:
            np.add.at(result, where, update)
        else:
            result[where] = update
        return result.astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        if position == 0:
            return dy if self.adds else Op(self, dy, args[1], filled(0, dy.dtype))
        if position == 1:
            return None
        x, indices, _ = args
        taken = Op(Gather(self.axis), dy, indices)
        if self.adds or not (turns := indices.axes - (x.axes - self.axis)):
            return taken
        # Only the last value that is written to an element reaches the result.
        turn = filled(0, INT64)
        for axis in turns:
            turn = turn * Op(Size(Axes(axis))) + Op(Iota(axis))
        unwritten = filled(0, INT64, x.axes & (indices.axes | self.axis))
        last = Op(Gather(self.axis), Op(self, unwritten, indices, turn), indices)
        return select(EQUAL(last, turn), taken, filled(0, dy.dtype))

    def expand(self, *args: Op) -> Op | None:
        x, indices, values = args
        if not self.adds and len(turns := indices.axes - (x.axes - self.axis)) > 1:
            # A back end may nest several loops in any order, which would change the last write.
            joined = Merge(turns, Axis(turns._size))
            if values.axes & turns:
                values = Op(joined, broadcast_to(values, turns | values.axes))
            return Op(self, x, Op(joined, indices), values)
        if not (self.adds and dtypes.is_half(x.dtype)):
            return None
        wide = dtypes.widened(x.dtype)
        return converted(Op(self, converted(x, wide), indices, converted(values, wide)), x.dtype)


@dataclass(frozen=True, eq=False)
class ScatterMax(Scatter):
    """Of (x, valid indices, values): x, raised at the indices to the values that are larger."""

    adds: ClassVar[bool] = False  # type: ignore[misc]

    saved_as = SavedForm("scatter_max", axis=Axis)

    def reference(self, op: Op, *values: Array) -> Array:
        x, indices, updates = op.args
        axes = taken_axes(x, self.axis, indices)
        where = _numpy_index(x, self.axis, indices, values[1], axes)
        result = values[0].astype(dtypes.widened(op.dtype))
        with np.errstate(invalid="ignore"):
            np.maximum.at(
                result, where, aligned(values[2], updates.axes, axes).astype(result.dtype)
            )
        return result.astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        """Equal winners share the gradient, as in `max`."""
        if position == 1:
            return None
        (x, indices, values), wide = args, dtypes.widened(dy.dtype)
        stays, wins = EQUAL(x, op), EQUAL(values, Op(Gather(self.axis), op, indices))
        counts = broadcast_to(converted(stays, wide), op.axes), indices, converted(wins, wide)
        share = dy / MAXIMUM(Op(Scatter(self.axis, adds=True), *counts), 1)
        if position == 0:
            return select(stays, share, 0)
        return select(wins, Op(Gather(self.axis), share, indices), 0)

    def expand(self, *args: Op) -> Op | None:
        return None


def taken_axes(x: Op, axis: Axis, indices: Op) -> Axes:
    position = x.axes.index(pick_axis(x, axis, "index along"))
    kept = refine(x.axes - axis, indices.axes, "index", [x, indices])
    return kept[:position] + (indices.axes - kept) + kept[position:]


def _numpy_index(x: Op, axis: Axis, indices: Op, values: Array, axes: Axes) -> tuple[Any, ...]:
    return tuple(
        aligned(values, indices.axes, axes)
        if own == axis
        else aligned(np.arange(own._extent), Axes(own), axes)
        for own in x.axes
    )


def checked_indices(indices: Operand, axis: Axis, wraps: bool = True) -> Op:
    op = valued(indices) if isinstance(indices, Op) else operand_as(indices, FLOAT64)
    if op.dtype == dtypes.BOOL:
        raise GraphError.at_source(
            "indices cannot be bool",
            [op],
            "select by a mask with ng.compress, or keep the shape with ng.where",
        )
    checking = CheckedIndex(axis, wraps)
    checked = Op(checking, op)
    # The value of an `ng.tensor` is data, which a branch that is not taken need not fit.
    is_known = type(op) is Op and isinstance(axis._length, int) and op.axes._size != 0
    if is_known and isinstance(op._primitive, Constant):
        checking.check(checked, op._primitive.value)
    return checked


@constructor
def take(x: Op, axis: AxisPick, indices: Operand, wraps: bool = True, **_: Unpack[Tags]) -> Op:
    """`x` at `indices` along `axis`, which their axes replace. Axes that both have are matched.

    A negative index counts from the end if `wraps`, and is otherwise out of range.
    """
    x = valued(x)
    along = pick_axis(x, axis, "take along")
    if isinstance(indices, Op):
        taken_axes(x, along, valued(indices))  # An error names the user's own operands.
    return Op(Gather(along), x, checked_indices(indices, along, wraps))


@constructor
def scatter_add(
    x: Op, axis: AxesLike | str, indices: Operand, into: Op | None = None, **_: Unpack[Tags]
) -> Op:
    """The transpose of `take`: each element of `x` is added at its index along `axis`.

    By default the sums start from zero, and `axis` replaces all the axes of `indices`.
    Otherwise they start from `into`, and axes that it shares with `indices` are matched.
    """
    x = valued(x)
    into, along, checked = _destination("scatter_add", x, axis, indices, into, 0)
    dtype = dtypes.sum_dtype(arithmetic_dtype([into, x]))
    return Op(Scatter(along, adds=True), converted(into, dtype), checked, converted(x, dtype))


@constructor
def scatter_max(
    x: Op, axis: AxesLike | str, indices: Operand, into: Op | None = None, **_: Unpack[Tags]
) -> Op:
    """As `scatter_add`, but each position keeps its largest element, or NaN if it gets one.

    Without `into`, a position that gets none holds -inf, or the lowest integer.
    """
    x = valued(x)
    lowest = dtypes.extremes(x.dtype)[0]
    into, along, checked = _destination("scatter_max", x, axis, indices, into, lowest)
    dtype = common_dtype([into, x])
    raising = ScatterMax(along)  # type: ignore[call-arg]
    return Op(raising, converted(into, dtype), checked, converted(x, dtype))


def _destination(
    function: str, x: Op, axis: AxesLike | str, indices: Operand, into: Op | None, start: float
) -> tuple[Op, Axis, Op]:
    """What a scatter starts from, its axis there, and the checked indices."""
    if isinstance(indices, Op):
        refuse_accidental_outer(function, [x, indices])
    if into is not None:
        along = pick_axis(valued(into), axis, "scatter along")
        return into, along, checked_indices(indices, along)
    if isinstance(axis, str):
        axis = pick_axis(x, axis, "scatter along")
    along = one_axis(axis, function)
    checked = checked_indices(indices, along)
    first = min((x.axes.index(own) for own in x.axes & checked.axes), default=0)
    axes = x.axes[:first] + along + (x.axes[first:] - checked.axes)
    return filled(start, x.dtype, axes), along, checked


@constructor
def put(x: Op, axis: AxisPick, index: Operand, value: Operand, **_: Unpack[Tags]) -> Op:
    """`x` with what `take` would read at `index` replaced. Of equal positions, the last counts.

    If `value` has `axis` and `index` does not, it replaces the run of positions from `index` on.
    """
    x = valued(x)
    along, new = pick_axis(x, axis, "put along"), operand_as(value, x.dtype)
    is_plain = isinstance(index, Op) and (along in index.axes or index.dtype == dtypes.BOOL)
    if is_plain or along not in new.axes:
        checked = checked_indices(index, along)
    else:
        checked = _checked_run(index, new.axes[new.axes.index(along)], along)
    return Op(Scatter(along, adds=False), x, checked, new)


def _checked_run(start: Operand, run: Axis, axis: Axis) -> Op:
    """Consecutive positions in `axis`. They may start from its end, but do not wrap around it."""
    # As a float64, a start that is huge or not whole reaches the check as it is.
    first, length = operand_as(start, FLOAT64), Op(Size(Axes(axis)))
    first = select(AND(LESS(first, 0), GREATER_EQUAL(first, -length)), first + length, first)
    return checked_indices(first + Op(Iota(run)), axis, wraps=False)


@constructor
def one_hot(x: Operand, axis: AxesLike, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """1.0 where the position along `axis`, which comes first, equals `x`; else 0.0.

    An element of `x` that is no position along `axis` raises `ng.OutOfRangeError`.
    """
    along = one_axis(axis, "one_hot")
    labels = checked_indices(x, along, wraps=False)
    axes = inserted(labels.args[0], along, 0)
    hot = EQUAL(Op(Iota(along)), labels)
    return Op(Broadcast(axes), converted(hot, dtypes.as_dtype(dtype)))
