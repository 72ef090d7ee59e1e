"""Triangular systems, and the Cholesky factor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from ngraph_ir.op_graph.linalg.systems import SquareSystem
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.logic import select
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

# Each call of `trsm` packs the triangle anew, which these keep worth while.
_FEWEST_SIDES, _MOST_PARTS = 64, 8


@dataclass(frozen=True, eq=False)
class SolveTriangular(SquareSystem):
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

    def solved_along(self, b: Op) -> Axis:
        return b.axes[len(self.batch) if self.leads else -1]

    def compute_stack(self, result: Array, *values: Array) -> None:
        a, result[...] = values
        count, n, _ = a.shape
        spoilt, diagonals = self._spoilt(a), a.diagonal(0, 1, 2)
        if not self.is_unit and np.count_nonzero(diagonals) < diagonals.size:
            has_zero = (diagonals == 0).any(1)
            has_zero[spoilt] = False
            refuse_failures(has_zero, "is singular: its diagonal holds a zero")
        routines, sides = Routines(a.dtype, count, n), result.size // (count * n)
        triangle, diagonal = "U" if self.is_lower else "L", "U" if self.is_unit else "N"
        from_left, from_right = "NT" if self.transposes else "TN"
        if sides == 1:
            routines.call("trsv", triangle, from_left, diagonal, n, a, n, result, 1)
        elif self.leads:
            form = "R", triangle, from_right, diagonal
            for part, x in self._parts(a, result.reshape(count, n, sides).mT):
                routines.call("trsm", *form, *x.shape[1:], 1.0, part, n, x, sides)
        else:
            form = "L", triangle, from_left, diagonal
            for part, x in self._parts(a, result.reshape(count, sides, n)):
                routines.call("trsm", *form, *x.mT.shape[1:], 1.0, part, n, x, n)
        spoil(result, spoilt)

    def _parts(self, a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
        """Smaller systems that make up the whole, where `b` has a right-hand side in each row.

        The zeros that substitution begins with stay zeros. So a triangle of right-hand sides, as
        in an inverse or in Cholesky's derivative, takes less than half the work.
        """
        _, sides, n = b.shape
        is_forward = self.is_lower != self.transposes
        if min(sides, n) < 2 * _FEWEST_SIDES or (b[:, -1, 0] if is_forward else b[:, 0, -1]).any():
            yield a, b
            return
        step = max(_FEWEST_SIDES, -(-sides // _MOST_PARTS))
        for start in range(0, sides, step):
            some = b[:, start : start + step]
            if len(used := np.flatnonzero((some != 0).any((0, 1)))):
                kept = slice(used[0], None) if is_forward else slice(used[-1] + 1)
                yield a[:, kept, kept], some[:, :, kept]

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
        for unknowns in (columns, rows):
            gradient = triangular_solution(op, gradient, unknowns, transposes=True, is_lower=True)
        return gradient
