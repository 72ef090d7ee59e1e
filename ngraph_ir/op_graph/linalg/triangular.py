"""Triangular systems, and the Cholesky factor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.linalg.lapack import Routines
from ngraph_ir.op_graph.linalg.matrix_call import (
    MatrixCall,
    copy_finite,
    not_finite,
    refuse_failures,
    require_square,
    spoil,
)
from ngraph_ir.op_graph.linalg.matrix_ops import (
    lower_part,
    on_diagonal,
    ordered,
    product,
    renamed,
    twin,
)
from ngraph_ir.op_graph.linalg.systems import System
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.logic import select
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class SolveTriangular(System):
    """Of (a, b). It reads one triangle of a, and takes its diagonal for ones if `is_unit`.

    The unknowns come just after the batch in b if `leads`, and otherwise last.
    """

    is_lower: bool
    is_unit: bool
    leads: bool

    arity = 2
    label = "solve_triangular"
    saved_as = SavedForm(
        "solve_triangular", batch=Axes, transposes=bool, is_lower=bool, is_unit=bool, leads=bool
    )

    def unknowns(self, b: Op) -> Axis:
        return b.axes[len(self.batch) if self.leads else -1]

    def compute_stack(self, result: Array, *values: Array) -> None:
        a, b = values
        count, n, _ = a.shape
        spoilt = self._spoilt(a)
        diagonals = a.diagonal(0, 1, 2)
        if not self.is_unit and np.count_nonzero(diagonals) < diagonals.size:
            has_zero = (diagonals == 0).any(1)
            has_zero[spoilt] = False
            refuse_failures(has_zero, "is singular: its diagonal holds a zero")
        result[...] = b
        routines, sides = Routines(a.dtype, count, n), result[0].size // n
        triangle, diagonal = "U" if self.is_lower else "L", "U" if self.is_unit else "N"
        from_left, from_right = "NT" if self.transposes else "TN"
        if sides == 1:
            routines.call("trsv", triangle, from_left, diagonal, n, a, n, result, 1)
        elif self.leads:
            routines.call(
                "trsm", "R", triangle, from_right, diagonal, sides, n, 1.0, a, n, result, sides
            )
        else:
            routines.call(
                "trsm", "L", triangle, from_left, diagonal, n, sides, 1.0, a, n, result, n
            )
        spoil(result, spoilt)

    def _spoilt(self, a: Array) -> Array:
        """The positions of the matrices in which what is read is not finite."""
        if not len(suspects := not_finite(a)):
            return suspects
        lower = a[suspects] if self.is_lower else a[suspects].mT
        return suspects[not_finite(np.tril(lower, -self.is_unit))]

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        a, db = args[0], self.transposed_solution(args, dy)
        rows, columns = a.axes[-2:] if self.is_lower else a.axes[-2:][::-1]
        return [lower_part(self.matrix_gradient(op, a, db), rows, columns, not self.is_unit), db]


def triangular_solution(
    a: Op, b: Op, unknowns: Axis, transposes: bool, is_lower: bool, is_unit: bool = False
) -> Op:
    """`a` has its batch axes first. LAPACK takes the unknowns first or last, as `b` has them."""
    batch = a.axes[:-2]
    sides = b.axes - batch - unknowns
    leads = bool(sides) and (b.axes - batch)[0] == unknowns
    layout = batch + unknowns + sides if leads else batch + sides + unknowns
    return Op(SolveTriangular(batch, transposes, is_lower, is_unit, leads), a, ordered(b, layout))


@dataclass(frozen=True, eq=False)
class Cholesky(MatrixCall):
    """The lower factor. Its derivative holds for a matrix that stays symmetric."""

    saved_as = SavedForm("cholesky", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        self.checked_batch(args)
        (a,) = args
        require_square(a, *a.axes[-2:])
        return a.axes, a.dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        count, n, _ = result.shape
        spoilt = copy_finite(result, values[0])
        routines = Routines(result.dtype, count, n)
        refuse_failures(
            routines.statuses("potrf", "U", n, result, n),
            "is not positive definite: its leading {status} by {status} block is not",
        )
        if n > 1:
            routines.call("laset", "L", n - 1, n - 1, 0.0, 0.0, result[:, 0, 1:], n)
        spoil(result, spoilt)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        """L⁻ᵀ P L⁻¹, where P is the lower part of Lᵀ dy with half its diagonal."""
        rows, columns = op.axes[-2:]
        summed = twin(rows)
        inner = product(
            renamed(op, {rows: summed, columns: rows}),
            renamed(lower_part(dy, rows, columns), {rows: summed}),
            summed,
        )
        gradient = lower_part(inner, rows, columns)
        gradient = select(on_diagonal(inner, rows, columns), gradient * 0.5, gradient)
        for unknowns in (rows, columns):
            gradient = triangular_solution(op, gradient, unknowns, transposes=True, is_lower=True)
        return gradient
