"""Reductions over named axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT32, INT64, Array, DType, as_float, sum_dtype
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.matching import aligned, pick_axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import SQRT, SQUARE
from ngraph_ir.op_graph.ops.elementwise import same_dtype
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, NOT, NOT_EQUAL, OR, select
from ngraph_ir.op_graph.ops.operands import arithmetic_dtype, converted, valued, working_dtype
from ngraph_ir.op_graph.ops.positions import position_dtype, reaches, require_reach
from ngraph_ir.op_graph.ops.recurrence import product_of_others
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

_UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True, eq=False)
class Reduce(Primitive):
    """A sum, product, maximum or minimum. Only the first two are defined over an empty axis."""

    kind: str
    over: Axes

    saved_as = SavedForm("reduce", kind=Literal["sum", "prod", "max", "min"], over=Axes)

    @property
    def label(self) -> str:
        return self.kind

    def result_type(self, *args: Op) -> TensorType:
        (x,) = args
        if self.kind in ("max", "min"):
            _require_elements(x, self.over, self.kind)
        return x.axes - self.over, x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.over)]

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        wide = dtypes.FLOAT64 if dtypes.is_float(op.dtype) else op.dtype
        over = positions(op.args[0], self.over)
        return _UFUNCS[self.kind].reduce(values[0].astype(wide), over, wide).astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        (x,) = args
        if self.kind == "sum":
            return dy
        wide = dtypes.widened(dy.dtype)
        if self.kind == "prod":
            return dy * product_of_others(converted(x, wide), x.axes & self.over)
        wins = EQUAL(x, op)
        return select(wins, dy / total(converted(wins, wide), self.over), 0)

    def attributes(self) -> dict[str, Any]:
        return {"over": self.over}


class Peak(Reduce):
    """A maximum within an expansion. Over an empty axis it is the lowest value, not an error."""

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes - self.over, args[0].dtype


def peak(x: Op, over: Axes) -> Op:
    is_empty = (x.axes & over)._size == 0
    lowest = dtypes.extremes(x.dtype)[0]
    return filled(lowest, x.dtype, x.axes - over) if is_empty else Op(Peak("max", over), x)


@dataclass(frozen=True, eq=False)
class ArgReduce(Primitive):
    """The row-major position of the first extreme element, or of the first NaN."""

    kind: str
    over: Axes
    dtype: DType = INT32

    saved_as = SavedForm("arg_extreme", kind=Literal["max", "min"], over=Axes, dtype=np.dtype)
    # Format 1 knew only int32.
    once_saved_as = (SavedForm("arg_reduce", kind=Literal["max", "min"], over=Axes),)

    @property
    def label(self) -> str:
        return f"arg{self.kind}"

    def result_type(self, *args: Op) -> TensorType:
        _require_elements(args[0], self.over, self.label)
        require_reach(self.dtype, args[0].axes & self.over)
        return args[0].axes - self.over, self.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.over)]

    def acts_along(self, op: Op) -> Axes:
        return self.over

    def reference(self, op: Op, *values: Array) -> Array:
        (x,) = op.args
        over = x.axes & self.over
        rows = aligned(values[0], x.axes, op.axes + over).reshape(*op.axes._extents, over.size)
        find = np.argmax if self.kind == "max" else np.argmin
        return np.asarray(find(rows.astype(dtypes.widened(x.dtype)), axis=-1)).astype(self.dtype)

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        over = x.axes & self.over
        wins = OR(EQUAL(x, Op(Reduce(self.kind, over), x)), NOT_EQUAL(x, x))
        wide = INT32 if reaches(INT32, over) else INT64
        candidates = select(wins, converted(flat_positions(over), wide), np.iinfo(wide).max)
        return converted(Op(Reduce("min", over), candidates), self.dtype)

    def attributes(self) -> dict[str, Any]:
        return {"kind": self.kind, "over": self.over}


@dataclass(frozen=True, eq=False)
class Variance(Primitive):
    """Its gradient leaves out the path through the mean, which adds up to zero but costs a pass."""

    over: Axes

    saved_as = SavedForm("variance", over=Axes)

    def result_type(self, *args: Op) -> TensorType:
        return args[0].axes - self.over, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(axes=self.over)]

    def acts_along(self, op: Op) -> Axes:
        return self.over

    def reference(self, op: Op, *values: Array) -> Array:
        over, wide = positions(op.args[0], self.over), values[0].astype(dtypes.FLOAT64)
        count = np.float64((op.args[0].axes & self.over).size)
        centred = wide - wide.sum(over, keepdims=True) / count
        return np.asarray(np.square(centred).sum(over) / count, op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        (x,) = args
        return (x - _average(x, self.over)) * (2 * dy / converted(Op(Size(self.over)), x.dtype))

    def expand(self, *args: Op) -> Op | None:
        (x,) = args
        squares = SQUARE(converted(x - _average(x, self.over), dtypes.FLOAT64))
        return converted(_average(squares, self.over), x.dtype)


def _require_elements(x: Op, over: Axes, what: str) -> None:
    if (x.axes & over)._is_empty():
        raise AxisError.at_source(f"cannot take the {what} over {x.axes & over}: it is empty", [x])


def positions(x: Op, axes: Axes) -> tuple[int, ...]:
    return tuple(x.axes.index(axis) for axis in axes)


def flat_positions(axes: Axes) -> Op:
    """Each element's row-major position, as int64."""
    position = filled(0, INT64)
    for axis in axes:
        position = position * Op(Size(Axes(axis))) + Op(Iota(axis))
    return position


def total(x: Op, over: Axes) -> Op:
    return Op(Reduce("sum", over), x) if over else x


def _average(x: Op, over: Axes) -> Op:
    """In float64, since the sum may overflow where the average does not."""
    whole = total(converted(x, dtypes.FLOAT64), over)
    return converted(whole / converted(Op(Size(over)), dtypes.FLOAT64), x.dtype)


def reduced_axes(
    x: Op,
    reduction_axes: AxesPick | None,
    out_axes: AxesPick | None,
    action: str,
    default: Callable[[Axes], Axes] = Axes.feature_axes,
) -> tuple[Axes, Axes]:
    """The axes to reduce, and those of the result."""
    if out_axes is None:
        if reduction_axes is None:
            over = default(x.axes)
            if x.axes and not over:
                raise AxisError.at_source(
                    f"cannot {action} over the default axes: they leave out {x.axes}, "
                    "which are all that the operand has",
                    [x],
                    f"name the axes, as in {list(x.axes.names)}",
                )
        else:
            over = x.axes & pick_axes(x, reduction_axes, f"{action} over")
        return over, x.axes - over
    if reduction_axes is not None:
        raise GraphError.at_source(
            f"cannot {action}: both reduction_axes and out_axes are given", [x], "give one of them"
        )
    kept = pick_axes(x, out_axes, f"{action} and keep")
    return x.axes - kept, kept


@dataclass(frozen=True)
class Reducer:
    """A public reduction: `compute(x, over)` with its dtype rule and its default axes."""

    action: str
    compute: Callable[[Op, Axes], Op]
    domain: Callable[[DType], DType] = same_dtype
    default: Callable[[Axes], Axes] = Axes.feature_axes

    def __call__(
        self,
        x: Op,
        reduction_axes: AxesPick | None,
        out_axes: AxesPick | None,
        dtype: DTypeLike | None,
    ) -> Op:
        x = valued(x)
        over, kept = reduced_axes(x, reduction_axes, out_axes, self.action, self.default)
        given = x.dtype if self.domain is same_dtype else arithmetic_dtype([x], dtype)
        working, result = working_dtype(self.domain(given), dtype)
        reduced = self.compute(converted(x, dtypes.widened(working)), over)
        return broadcast_to(converted(reduced, result), kept)


def _primitive(kind: str) -> Callable[[Op, Axes], Op]:
    return lambda x, over: Op(Reduce(kind, over), x)


def _arg_reduce(
    kind: str,
    x: Op,
    reduction_axes: AxesPick | None,
    out_axes: AxesPick | None,
    dtype: DTypeLike | None,
) -> Op:
    x = valued(x)
    over, kept = reduced_axes(x, reduction_axes, out_axes, f"take the arg{kind}")
    return broadcast_to(Op(ArgReduce(kind, over, position_dtype(over, dtype)), x), kept)


def _search(
    x: Op,
    truth: bool,
    reduction_axes: AxesPick | None,
    out_axes: AxesPick | None,
    dtype: DTypeLike | None,
) -> Op:
    """`any` is true if it finds a true element, and `all` unless it finds a false one."""
    over, kept = reduced_axes(valued(x), reduction_axes, out_axes, "test the elements")
    is_true = converted(x, dtypes.BOOL)
    # Unlike a maximum, a count is defined over an empty axis. As a float it cannot wrap round to 0.
    count = total(converted(is_true if truth else NOT(is_true), dtypes.FLOAT32), over)
    verdict = NOT_EQUAL(count, 0) if truth else EQUAL(count, 0)
    return broadcast_to(converted(verdict, dtypes.as_dtype(dtype, dtypes.BOOL)), kept)


_SUM = Reducer("sum", total, sum_dtype)
_PROD = Reducer("multiply", _primitive("prod"), sum_dtype)
_MAX = Reducer("take the max", _primitive("max"))
_MIN = Reducer("take the min", _primitive("min"))
_MEAN = Reducer("average", _average, as_float)
_VARIANCE = Reducer("take the variance", lambda x, over: Op(Variance(over), x), as_float)
_STD = Reducer("take the deviation", lambda x, over: SQRT(Op(Variance(over), x)), as_float)
_SQUARED_L2 = Reducer("sum", lambda x, over: total(SQUARE(x), over), sum_dtype, Axes.sample_axes)
_L1_NORM = Reducer("sum", lambda x, over: total(abs(x), over), sum_dtype, Axes.sample_axes)


@constructor
def sum(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The sum over `reduction_axes`, or over all but `out_axes`; by default over the features."""
    return _SUM(x, reduction_axes, out_axes, dtype)


@constructor
def prod(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The product; the axes are chosen as for `sum`."""
    return _PROD(x, reduction_axes, out_axes, dtype)


@constructor
def max(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The largest element, or NaN if there is one; the axes are chosen as for `sum`."""
    return _MAX(x, reduction_axes, out_axes, dtype)


@constructor
def min(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The smallest element, or NaN if there is one; the axes are chosen as for `sum`."""
    return _MIN(x, reduction_axes, out_axes, dtype)


@constructor
def mean(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The average; the axes are chosen as for `sum`."""
    return _MEAN(x, reduction_axes, out_axes, dtype)


@constructor
def variance(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The mean squared distance from the mean (divided by n); the axes are chosen as for `sum`."""
    return _VARIANCE(x, reduction_axes, out_axes, dtype)


@constructor
def std(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The square root of `variance`, so it divides by n. Its gradient is 0 where it is 0."""
    return _STD(x, reduction_axes, out_axes, dtype)


@constructor
def any(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Whether some element is not zero; the axes are chosen as for `sum`."""
    return _search(x, True, reduction_axes, out_axes, dtype)


@constructor
def all(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """Whether no element is zero; the axes are chosen as for `sum`."""
    return _search(x, False, reduction_axes, out_axes, dtype)


@constructor
def argmax(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The position of the first largest element, row-major; int32, or int64 past 2**31."""
    return _arg_reduce("max", x, reduction_axes, out_axes, dtype)


@constructor
def argmin(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The position of the first smallest element, row-major; int32, or int64 past 2**31."""
    return _arg_reduce("min", x, reduction_axes, out_axes, dtype)


@constructor
def squared_L2(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The sum of squares, by default over all axes but N."""
    return _SQUARED_L2(x, reduction_axes, out_axes, dtype)


@constructor
def L1_norm(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The sum of absolute values, by default over all axes but N."""
    return _L1_NORM(x, reduction_axes, out_axes, dtype)


@constructor
def L2_norm(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    eps: float = 1e-8,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """`sqrt(squared_L2(x) + eps)`, by default over all axes but N."""

    def norm(x: Op, over: Axes) -> Op:
        # The squares may overflow or underflow where their root does not.
        squares = SQUARE(converted(x, dtypes.FLOAT64))
        return converted(SQRT(total(squares, over) + eps), x.dtype)

    return Reducer("sum", norm, as_float, Axes.sample_axes)(x, reduction_axes, out_axes, dtype)


@constructor
def tensor_size(
    x: Op,
    reduction_axes: AxesPick | None = None,
    out_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The int64 count of elements that a reduction would span, by default over all axes but N."""
    over, _kept = reduced_axes(valued(x), reduction_axes, out_axes, "count", Axes.sample_axes)
    return converted(Op(Size(over)), dtypes.as_dtype(dtype, INT64))


@constructor
def batch_size(x: Op, **_: Unpack[Tags]) -> Op:
    """The length of the axis N, as an int64 scalar."""
    return Op(Size(pick_axes(valued(x), "N", "count")))
