"""Checks a SciPy CSR matrix, and hands it to a program without copying its elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array, as_array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.ops.sparse import column_dtype
from ngraph_ir.op_graph.user_data import convert_exactly
from ngraph_ir.transformers.feeding import Parameter


class Addresses(np.ndarray):
    """The addresses of `arrays`, which it keeps alive."""

    arrays: list[Array]
    matrix_shape: tuple[int, ...]


class SparseParameter(Parameter):
    @property
    def label(self) -> str:
        name = f"{self.op._asked_name!r} " if self.op._asked_name else ""
        return f"the sparse placeholder {name}{self.axes}, made at {self.op._line}"

    def accept(self, value: Any) -> Array:
        if getattr(value, "format", None) != "csr" or value.ndim != 2:
            raise GraphError(
                f"cannot feed {self.label}: expected a SciPy CSR matrix, not "
                f"{type(value).__name__}\n  hint: convert it with scipy.sparse.csr_array"
            )
        self._require_fit(value.shape)
        try:
            starts, columns, values = _checked(value)
            values = convert_exactly(values, self._dtype, copy=False)
        except ValueError as fault:
            raise GraphError(f"cannot feed {self.label}: {fault}") from None
        arrays = [
            np.ascontiguousarray(starts, INT64),
            np.ascontiguousarray(columns, column_dtype(value.shape[1])),
            np.ascontiguousarray(values),
        ]
        addresses = np.array([array.ctypes.data for array in arrays], INT64).view(Addresses)
        addresses.arrays, addresses.matrix_shape = arrays, value.shape
        return addresses

    def shape_of(self, accepted: Array) -> tuple[int, ...]:
        assert isinstance(accepted, Addresses)
        return accepted.matrix_shape


def _checked(matrix: Any) -> tuple[Array, Array, Array]:
    """Kernels trust these arrays, and SciPy lets users change them at will."""
    starts, columns, values = map(as_array, (matrix.indptr, matrix.indices, matrix.data))
    height, width = matrix.shape
    if starts.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise ValueError("its indptr and indices must hold integers")
    if starts.shape != (height + 1,):
        raise ValueError(
            f"its indptr has shape {starts.shape}, but {height} rows need {height + 1}"
        )
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("its indptr must begin at 0 and never decrease")
    count = int(starts[-1])
    if columns.ndim != 1 or values.shape != columns.shape or len(columns) < count:
        raise ValueError(
            f"its indptr counts {count} elements, but indices has shape {columns.shape} "
            f"and data has shape {values.shape}"
        )
    columns = columns[:count]
    # As unsigned numbers the negative ones are the largest, so one pass finds both faults.
    limit = min(width, np.iinfo(columns.dtype).max + 1)
    if count and columns.view(columns.dtype.str.replace("i", "u")).max() >= limit:
        wrong = columns[(columns < 0) | (columns >= width)][0]
        raise ValueError(f"its indices hold {wrong}, which is out of range for {width} columns")
    return starts, columns, values[:count]
