"""The LU factors of a square matrix, and what is computed from them.

Each user takes (a, its factors, ...) and is differentiated by a, so the factors need no derivative.
One factorisation then serves every solution, the determinant, and their derivatives of any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, DerivedAxis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.lengths import Total
from ngraph_ir.op_graph.linalg.lapack import Routines, integer
from ngraph_ir.op_graph.linalg.matrix_call import (
    NOWHERE,
    MatrixCall,
    copy_finite,
    refuse_failures,
    require_square,
    spoil,
)
from ngraph_ir.op_graph.linalg.matrix_ops import product, renamed, twin
from ngraph_ir.op_graph.linalg.systems import SquareSystem
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm

# 2 and 16 epsilons. In float32, a jitter of 1e-6 on a diagonal of ones must still count.
_LOST_BELOW = {FLOAT32: 2.0**-22, FLOAT64: 2.0**-48}


@dataclass(frozen=True, eq=False)
class LU(MatrixCall):
    """The factors of the transpose as `getrf` leaves them, and its pivots as one more row."""

    saved_as = SavedForm("lu", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, (rows, columns) = self.checked_batch(args), args[0].axes[-2:]
        require_square(args[0], rows, columns)
        return batch + DerivedAxis(rows, Total(1), [rows]) + columns, args[0].dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        count, _, n = result.shape
        factors, pivots = result[:, :n], np.empty((count, n), integer())
        spoilt = copy_finite(factors, values[0])
        statuses = Routines(result.dtype, count, n).statuses("getrf", n, n, factors, n, pivots)
        refuse_failures((statuses > 0) | _has_lost_a_pivot(factors), "is singular")
        result[:, n] = pivots
        spoil(result, spoilt)


@np.errstate(all="ignore")
def _has_lost_a_pivot(factors: Array) -> Array:
    """Whether a pivot is within a few roundings of the terms that were subtracted to give it.

    LAPACK notices only an exact zero, which even two equal rows seldom leave. Unlike a condition
    number, this takes no offence at rows or columns of very different scales.
    """
    count, n, _ = factors.shape
    rounding, pivots = _LOST_BELOW[factors.dtype], np.abs(factors.diagonal(0, 1, 2))
    # No element of L exceeds 1, so this bounds the terms, and spares most matrices the sums.
    bound = rounding * n * np.fmax(factors.max(), -factors.min())
    lost = np.zeros(count, bool)
    if not pivots.min() > bound:
        suspects = np.flatnonzero(~(pivots > bound).all(1))
        sizes = np.abs(factors[suspects])
        terms = np.einsum("bij,bji->bi", np.tril(sizes, -1), sizes)
        lost[suspects] = (pivots[suspects] < rounding * terms).any(1)
    return lost


def _require_factors(a: Op, factors: Op) -> None:
    rows, columns = a.axes[-2:]
    require_square(a, rows, columns)
    is_matrix = len(factors.axes) == len(a.axes)
    if not is_matrix or (
        factors.axes[-1]._differs(rows)
        or (rows._is_set and factors.axes[-2]._differs(rows._length + 1))
    ):
        raise GraphError.at_source("these are not the factors of this matrix", [a, factors])


def _pivots(factors: Array) -> tuple[Array, Array]:
    """The pivots, and the positions of the matrices that have none and so give NaN.

    LAPACK takes pivots on trust as addresses, and a damaged file could give any number.
    """
    stored, n = factors[:, -1], factors.shape[2]
    if stored.min() >= 1 and stored.max() <= n:
        return stored.astype(integer(), order="C"), NOWHERE
    is_valid = (stored >= 1) & (stored <= n)
    return np.where(is_valid, stored, 1).astype(integer()), np.flatnonzero(~is_valid.all(1))


@dataclass(frozen=True, eq=False)
class Solve(SquareSystem):
    """Of (a, its factors, b), where b has the unknowns last."""

    arity = 3
    saved_as = SavedForm("solve", batch=Axes, transposes=bool)

    def result_type(self, *args: Op) -> TensorType:
        result = super().result_type(*args)
        _require_factors(*args[:2])
        return result

    def compute_stack(self, result: Array, *values: Array) -> None:
        _, factors, result[...] = values
        count, _, n = factors.shape
        pivots, spoilt = _pivots(factors)
        form, sides = "N" if self.transposes else "T", result[0].size // n
        routines = Routines(result.dtype, count, n)
        routines.statuses("getrs", form, n, sides, factors, n, pivots, result, n)
        spoil(result, spoilt)

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        db = self.transposed_solution(args, dy)
        return [self.matrix_gradient(op, args[0], db), None, db]


@dataclass(frozen=True, eq=False)
class Inverse(MatrixCall):
    """Of (a, its factors). The matrix's two axes change places."""

    arity = 2
    label = "inv"
    saved_as = SavedForm("inv", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, a = self.checked_batch(args), args[0]
        _require_factors(*args)
        return batch + a.axes[-1] + a.axes[-2], a.dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        count, n, _ = result.shape
        pivots, spoilt = _pivots(values[1])
        result[...] = values[1][:, :n]
        routines, given = Routines(result.dtype, count, n), (n, result, n, pivots)
        work = routines.workspace("getri", *given)
        refuse_failures(routines.statuses("getri", *given, work, work.size), "is singular")
        spoil(result, spoilt)

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        """-a⁻ᵀ dy a⁻ᵀ."""
        columns, rows = op.axes[-2:]
        other = twin(rows)
        left = product(op, renamed(-dy, {rows: other}), columns)
        return [product(left, renamed(op, {rows: other}), other), None]


@dataclass(frozen=True, eq=False)
class LogDet(MatrixCall):
    """Of (a, its factors). Unless it is `absolute`, a negative determinant is an error."""

    absolute: bool

    arity = 2
    saved_as = SavedForm("logdet", batch=Axes, absolute=bool)

    def result_type(self, *args: Op) -> TensorType:
        batch = self.checked_batch(args)
        _require_factors(*args)
        return batch, args[0].dtype

    @np.errstate(all="ignore")
    def compute_stack(self, result: Array, *values: Array) -> None:
        factors = values[1]
        diagonals, pivots = factors.diagonal(0, 1, 2), factors[:, -1]
        if not self.absolute:
            # A pivot lies below the diagonal where two rows were swapped.
            changes_sign = (diagonals < 0) ^ (pivots > np.arange(1, pivots.shape[1] + 1))
            refuse_failures(
                np.logical_xor.reduce(changes_sign, 1),
                "has a negative determinant; absolute=True gives the logarithm of its magnitude",
            )
        result[...] = np.log(np.abs(diagonals), dtype=np.float64).sum(1)

    def vjps(self, op: Op, args: Sequence[Op], dy: Op) -> list[Op | None]:
        return [Op(Inverse(self.batch), *args) * dy, None]
