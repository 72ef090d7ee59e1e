"""The shortest least-squares solution. Only its derivatives need the singular vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.linalg.factors import singular_triples
from ngraph_ir.op_graph.linalg.lapack import Routines, integer
from ngraph_ir.op_graph.linalg.matrix_call import column_major, refuse_failures, spoil
from ngraph_ir.op_graph.linalg.matrix_ops import ordered, product
from ngraph_ir.op_graph.linalg.systems import System
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM, MINIMUM
from ngraph_ir.op_graph.ops.leaves import Iota, Size
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, select
from ngraph_ir.op_graph.ops.operands import converted, operand_as
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class ShortestSolution(System):
    """Of (a, rcond, b), where b has the rows last. The result has the columns in their place."""

    arity = 3
    label = "lstsq"
    saved_as = SavedForm("lstsq", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, (a, rcond, b) = self.checked_batch(args), args
        if len(rcond.axes) != len(batch):
            raise GraphError.at_source("lstsq takes one rcond for each matrix", [rcond])
        return batch + b.axes[len(batch) : -1] + a.axes[-1], b.dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        count, m, n = values[0].shape
        if not m:
            result[...] = 0
            return
        (a, spoilt), rcond, b = column_major(values[0]), values[1], values[2].reshape(count, -1, m)
        sides, longer = b.shape[1], max(m, n)
        # LAPACK scales all the sides by their largest element, which must be finite.
        is_lost = ~np.isfinite(b).all(2) | np.isnan(rcond)[:, None]
        x = np.zeros((count, sides, longer), b.dtype)
        x[:, :, :m] = b
        x[is_lost] = 0
        singular_values, rank = np.empty((count, min(m, n)), b.dtype), np.empty(1, integer())
        given = m, n, sides, a, m, x, longer, singular_values, rcond, rank
        routines, asked = Routines(b.dtype, count, min(m, n)), np.zeros(1, integer())
        work = routines.workspace("gelsd", *given, after=(asked,))
        integers = np.empty((1, max(1, asked[0])), integer())
        statuses = routines.statuses("gelsd", *given, work, work.size, integers)
        refuse_failures(statuses, "has singular values that did not converge")
        x[is_lost] = np.nan
        result[...] = x[:, :, :n].reshape(result.shape)
        spoil(result, spoilt)


@dataclass(frozen=True, eq=False)
class LeastSquares(Primitive):
    """Of (a, left, right, b, x): x, which is a⁺ b, with derivatives by a and b at a's own rank.

    `left` and `right` are factors of a⁺, and `names` those of the rows, the columns and the axis
    that joins them. The factors' own derivatives would fail where singular values repeat.
    """

    names: Axes

    label = "least_squares"
    saved_as = SavedForm("least_squares", names=Axes)

    def result_type(self, *args: Op) -> TensorType:
        if len(self.names) != 3:
            raise GraphError.at_source(f"lstsq needs three axes, not {self.names}", args)
        return args[-1].axes, args[-1].dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        rows, columns, inner = self.names
        needed = rows + columns, rows + inner, inner + columns, Axes(rows), Axes(columns)
        return [Argument(op.dtype, axes) for axes in needed]

    def acts_along(self, op: Op) -> Axes:
        return self.names

    def reference(self, op: Op, *values: Array) -> Array:
        return values[-1]

    def expand(self, *args: Op) -> Op | None:
        return args[-1]

    def solution(self, a: Op, left: Op, right: Op, b: Op) -> Op:
        rows, _, inner = self.names
        return Op(self, a, left, right, b, product(product(b, left, rows), right, inner))

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        (rows, columns, inner), (a, left, right, b, _) = self.names, args
        transpose, sides = LeastSquares(columns + rows + inner), op.axes - a.axes
        db = transpose.solution(a, right, left, dy)
        residual, unreached = b - product(op, a, columns), dy - product(db, a, rows)
        da = (
            product(residual, self.solution(a, left, right, db), sides)
            + product(transpose.solution(a, right, left, op), unreached, sides)
            - product(db, op, sides)
        )
        return [da, None, None, db, None]


def least_squares(a: Op, b: Op, rcond: Operand | None) -> Op:
    """`a` has its batch axes first."""
    batch, rows, limits = a.axes[:-2], a.axes[-2], np.finfo(a.dtype)
    if rcond is None:
        longer = MAXIMUM(*(Op(Size(Axes(axis))) for axis in a.axes[-2:]))
        rcond = converted(longer, a.dtype) * float(limits.eps)
    # LAPACK would take 0 or 1 for its default.
    rcond = MINIMUM(MAXIMUM(operand_as(rcond, a.dtype), limits.tiny), 1 - limits.eps)
    sides = ordered(b, (batch | (b.axes - rows)) + rows)
    x = Op(ShortestSolution(batch), a, ordered(rcond, batch), sides)
    names, (left, values, right) = singular_triples(a, Axis())
    # The first is the largest. A maximum would have no value for an empty matrix.
    largest = total(select(EQUAL(Op(Iota(names[2])), 0), values, 0), names[2:])
    right = right * select(GREATER(values, rcond * largest), 1 / values, 0)
    return Op(LeastSquares(names), a, left, right, b, x)
