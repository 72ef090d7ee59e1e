"""Decompositions whose factors lie one below the other in one matrix, with a column for each term.

They have no derivatives: `factors.py` gives each factor its own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis, DerivedAxis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.lengths import Least, Total
from ngraph_ir.op_graph.linalg.lapack import Routines, integer, require_length
from ngraph_ir.op_graph.linalg.matrix_call import (
    MatrixCall,
    column_major,
    refuse_failures,
    require_square,
    spoil,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


def _shorter(rows: Axis, columns: Axis) -> Axis:
    return DerivedAxis(columns, Least(), [rows, columns])


@dataclass(frozen=True, eq=False)
class Eigh(MatrixCall):
    """Of a symmetric matrix: its eigenvectors, and a row of ascending eigenvalues."""

    saved_as = SavedForm("eigh", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, (rows, columns) = self.checked_batch(args), args[0].axes[-2:]
        require_square(args[0], rows, columns)
        return batch + DerivedAxis(rows, Total(1), [rows]) + columns, args[0].dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        count, _, n = result.shape
        require_length(2 * n * (n + 4))  # Its scratch.
        vectors, spoilt = column_major(values[0])
        routines, given = Routines(result.dtype, count, n), ("V", "L", n, vectors, n, result[:, n])
        integers = np.empty((1, 3 + 5 * n), integer())
        work = routines.workspace("syevd", *given, after=(integers, -1))
        statuses = routines.statuses("syevd", *given, work, work.size, integers, integers.size)
        refuse_failures(statuses, "has eigenvalues that did not converge")
        result[:, :n] = vectors.mT
        spoil(result, spoilt)


@dataclass(frozen=True, eq=False)
class SVD(MatrixCall):
    """The left singular vectors, the right ones, and a row of descending singular values."""

    saved_as = SavedForm("svd", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, (rows, columns) = self.checked_batch(args), args[0].axes[-2:]
        height = DerivedAxis(rows, Total(1), [rows, columns])
        return batch + height + _shorter(rows, columns), args[0].dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        (count, m, n), k = values[0].shape, result.shape[2]
        require_length(4 * k * (k + 2))  # Its scratch.
        a, spoilt = column_major(values[0])
        routines, left = Routines(a.dtype, count, k), np.empty((count, k, m), a.dtype)
        given = "S", m, n, a, m, result[:, -1], left, m, result[:, m:], k
        integers = np.empty((1, 8 * k), integer())
        work = routines.workspace("gesdd", *given, after=(integers,))
        statuses = routines.statuses("gesdd", *given, work, work.size, integers)
        refuse_failures(statuses, "has singular values that did not converge")
        result[:, :m] = left.mT
        spoil(result, spoilt)


@dataclass(frozen=True, eq=False)
class QR(MatrixCall):
    """Q, and the transpose of R."""

    saved_as = SavedForm("qr", batch=Axes)

    def result_type(self, *args: Op) -> TensorType:
        batch, (rows, columns) = self.checked_batch(args), args[0].axes[-2:]
        height = DerivedAxis(rows, Total(), [rows, columns])
        return batch + height + _shorter(rows, columns), args[0].dtype

    def compute_stack(self, result: Array, *values: Array) -> None:
        (count, m, n), k = values[0].shape, result.shape[2]
        a, spoilt = column_major(values[0])
        routines, scales = Routines(a.dtype, count, k), np.empty((count, k), a.dtype)
        work = routines.workspace("geqrf", m, n, a, m, scales)
        routines.statuses("geqrf", m, n, a, m, scales, work, work.size)
        result[:, m:] = np.tril(a[:, :, :k])
        work = routines.workspace("orgqr", m, k, k, a, m, scales)
        routines.statuses("orgqr", m, k, k, a, m, scales, work, work.size)
        result[:, :m] = a[:, :k].mT
        spoil(result, spoilt)
