"""Sparse matrices that a call supplies, and their products with dense tensors.

A matrix is never a value in the graph. Products get the addresses of its three CSR arrays, so
no length of the graph depends on how many elements are stored.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeGuard, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, AxesLike, Axis, make_axes
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import INT32, INT64, Array, DType
from ngraph_ir.op_graph.errors import AxisError, GraphError
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.ops.operands import converted, valued
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Application, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.summing import total_dtype
from ngraph_ir.op_graph.symbolic import Length


class SparseStorage(Storage):
    has_value = False
    no_value_hint = "use it in ng.dot, with a dense operand that has one of its two axes"
    saved_as = SavedForm(
        "sparse_tensor", kind=Literal["placeholder"], axes=Axes, dtype=np.dtype, initial=None
    )

    @property
    def label(self) -> str:
        return "sparse placeholder"


@dataclass(frozen=True, eq=False)
class Addresses(Primitive):
    """Of a sparse placeholder: where its row starts (int64), column numbers and values are."""

    saved_as = SavedForm("csr_arrays")

    def result_type(self, *args: Op) -> TensorType:
        if not is_sparse(args[0]):
            raise GraphError.at_source("only a sparse placeholder can stand for another", args)
        return address_type()


def address_type() -> TensorType:
    return Axes(Axis(3, "csr_array")), INT64


def column_dtype(columns: Length) -> DType:
    return INT32 if columns < 2**31 else INT64


def is_sparse(x: object) -> TypeGuard[Op]:
    return isinstance(x, Op) and isinstance(x._primitive, SparseStorage)


@dataclass(frozen=True, eq=False)
class SparseDot(Primitive):
    """Of (addresses, dense): the matrix, or its transpose, times dense along its first axis."""

    axes: Axes
    stored: DType
    is_transposed: bool

    saved_as = SavedForm("sparse_dot", axes=Axes, dtype=np.dtype, transposed=bool)

    def result_type(self, *args: Op) -> TensorType:
        kept, summed = self.axes[::-1] if self.is_transposed else self.axes
        dense = refine(args[1].axes, Axes(summed), "take the dot product", args[1:])
        assert dense[0] == summed
        return Axes(kept) + dense[1:], args[1].dtype

    def acts_along(self, op: Op) -> Axes:
        return self.axes[1:]

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        addresses, dense = args
        return self, [addresses, broadcast_to(dense, op.args[1].axes[:1] | dense.axes)]

    def reference(self, op: Op, *values: Array) -> Array:
        (starts_at, columns_at, values_at), dense = values[0].tolist(), values[1]
        height, width = self.axes._extents
        starts = _array_at(starts_at, height + 1, INT64)
        rows = np.repeat(np.arange(height), np.diff(starts))
        columns = _array_at(columns_at, starts[-1], column_dtype(width))[starts[0] :]
        sources, targets = (rows, columns) if self.is_transposed else (columns, rows)
        factors = _array_at(values_at, starts[-1], self.stored)[starts[0] :].astype(op.dtype)
        result = np.zeros(op.axes._extents, total_dtype(op.dtype, len(targets)))
        np.add.at(result, targets, (factors * dense[sources].T).T)
        return result.astype(op.dtype)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        back = SparseDot(self.axes, self.stored, not self.is_transposed)
        return Op(back, args[0], broadcast_to(dy, op.axes)) if position else None


def _array_at(address: int, length: int, dtype: DType) -> Array:
    return np.frombuffer(ctypes.string_at(address, int(length) * dtype.itemsize), dtype)


def sparse_product(matrix: Op, dense: Op, over: Axes, dtype: DType) -> Op:
    """The matrix's other axis comes first."""
    assert isinstance(matrix._primitive, SparseStorage)
    if len(over) != 1 or len(matrix.axes & valued(dense).axes) != 1:
        raise AxisError.at_source(
            "a sparse matrix must share exactly one axis with the other operand, and sum over it",
            [matrix, dense],
            "give the dense operand's other axes names that the matrix does not have",
        )
    primitive = SparseDot(matrix.axes, matrix.dtype, is_transposed=matrix.axes[0] in over)
    arranged = broadcast_to(
        converted(dense, dtypes.widened(dtype)), (dense.axes & over) | dense.axes
    )
    return converted(Op(primitive, Op(Addresses(), matrix), arranged), dtype)


@constructor
def sparse_placeholder(axes: AxesLike, dtype: DTypeLike | None = None, **_: Unpack[Tags]) -> Op:
    """A SciPy CSR matrix that each call supplies, as an operand of `dot`: (rows, columns)."""
    axes = make_axes(axes)
    if len(axes) != 2:
        raise AxisError.at_source(f"a sparse placeholder has two axes, not {axes}")
    return Op(SparseStorage("placeholder", axes, dtypes.as_dtype(dtype)))
