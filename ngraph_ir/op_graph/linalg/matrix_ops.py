"""The pieces from which derivatives of matrices are written."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.axes import Axes, Axis, renamed_axis
from ngraph_ir.op_graph.dtypes import Array, as_float
from ngraph_ir.op_graph.linalg.matrix_call import require_square
from ngraph_ir.op_graph.matching import pick_axes
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import Iota
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, GREATER_EQUAL, select
from ngraph_ir.op_graph.ops.views import broadcast_to, with_names
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


def twin(axis: Axis) -> Axis:
    """An axis of the same length, with a name of its own."""
    return renamed_axis(axis, Axis())


def renamed(x: Op, names: Mapping[Axis, Axis]) -> Op:
    return with_names(x, [names.get(axis, axis) for axis in x.axes])


def transposed(x: Op, rows: Axis, columns: Axis) -> Op:
    """Of a square matrix."""
    return renamed(x, {rows: columns, columns: rows})


def ordered(x: Op, axes: Axes) -> Op:
    """`x` with these axes, of which it keeps the lengths that it has."""
    return broadcast_to(x, Axes(x.axes[x.axes.index(a)] if a in x.axes else a for a in axes))


def product(x: Op, y: Op, over: Axis | Axes) -> Op:
    return Op(Dot(x.axes & over), x, y)


def on_diagonal(x: Op, rows: Axis, columns: Axis) -> Op:
    """Whether each element of `x` is."""
    return EQUAL(*_positions(x, rows, columns))


def lower_part(x: Op, rows: Axis, columns: Axis, has_diagonal: bool = True) -> Op:
    is_kept = GREATER_EQUAL if has_diagonal else GREATER
    return select(is_kept(*_positions(x, rows, columns)), x, 0)


def _positions(x: Op, rows: Axis, columns: Axis) -> list[Op]:
    return [Op(Iota(x.axes[x.axes.index(axis)])) for axis in (rows, columns)]


@dataclass(frozen=True, eq=False)
class SymmetricPart(Primitive):
    """The mean of a matrix and its transpose."""

    pair: Axes

    saved_as = SavedForm("symmetric_part", pair=Axes)

    def result_type(self, *args: Op) -> TensorType:
        rows, columns = pick_axes(args[0], self.pair, "take a matrix along")
        require_square(args[0], rows, columns)
        return args[0].axes, args[0].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(as_float(op.dtype), self.pair)]

    def acts_along(self, op: Op) -> Axes:
        return self.pair

    def reference(self, op: Op, *values: Array) -> Array:
        half = values[0] * op.dtype.type(0.5)
        return half + half.swapaxes(*map(op.axes.index, self.pair))

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return Op(self, dy)

    def expand(self, *args: Op) -> Op | None:
        # Halving first keeps the sum from overflowing.
        return transposed(args[0], *self.pair) * 0.5 + args[0] * 0.5
