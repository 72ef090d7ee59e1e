"""Products, diagonals and bands."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import computed_bounds
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.known import Ints, OneBound
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.op_graph.dtypes import INT64, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, least


@tf_op("MatMul")
def matmul(
    a: Op,
    b: Op,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Op:
    """`grad_a` and `grad_b` only tell which operands are gradients."""
    return ps.matmul(a, b, transpose_a, transpose_b)


@tf_op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    a: Op,
    b: Op,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    grad_x: bool = False,
    grad_y: bool = False,
    Tout: DType | None = None,
) -> Op:
    dtype = a.dtype if Tout is None else Tout
    return ps.matmul(ng.cast(a, dtype), ng.cast(b, dtype), adj_x, adj_y)


@tf_op("Einsum", "XlaEinsum")
def einsum(*operands: Op, equation: str, N: int = 0) -> Op:
    return ps.einsum(equation, operands)


def _offsets(rows: Length, columns: Length) -> Op:
    """How far above the diagonal each element lies."""
    return ps.elementwise(ng.subtract, ps.iota(columns), ps.unsqueeze(ps.iota(rows), 1))


def _one_diagonal(k: Ints | None) -> int:
    if k and k[0] != k[-1]:
        raise UnsupportedError("a band of several diagonals is not supported")
    return k[0] if k else 0


@tf_op("MatrixBandPart")
def band_part(x: Op, lower: Op, upper: Op) -> Op:
    offsets = _offsets(*ps.shape(x)[-2:])

    def within(distances: Op, width: Op) -> Op:
        return ng.logical_or(width < 0, distances <= ng.cast(width, INT64))

    return ps.select(within(-offsets, lower) & within(offsets, upper), x, ps.constant(0, x.dtype))


@tf_op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonal(x: Op, diagonal: Op, k: Ints | None = None, *, align: str = "") -> Op:
    offset, (rows, columns) = _one_diagonal(k), ps.shape(x)[-2:]
    before = max(offset, 0)
    widths = [
        *[(0, 0)] * (ps.rank(diagonal) - 1),
        (before, columns - before - ps.shape(diagonal)[-1]),
    ]
    by_column = ps.unsqueeze(ps.pad(diagonal, widths), -2)
    return ps.select(ng.equal(_offsets(rows, columns), offset), by_column, x)


@tf_op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def with_diagonal(
    diagonal: Op,
    k: Ints | None = None,
    rows: OneBound = -1,
    columns: OneBound = -1,
    fill: Op | None = None,
    *,
    align: str = "",
) -> Op:
    offset, (*batch, length) = _one_diagonal(k), ps.shape(diagonal)
    lengths = [length + max(-offset, 0), length + max(offset, 0)]
    square = length + abs(offset)
    # Where both are -1 the matrix is square; where one is, it is as small as it can be.
    is_square = ng.equal(ng.maximum(ps.as_op(rows), ps.as_op(columns)), -1)
    defaults = [ng.where(is_square, ps.length_op(square), ps.length_op(n)) for n in lengths]
    height, width = (
        ps.length_or(n, computed_bounds(default)[0])
        for n, default in zip((rows, columns), defaults, strict=True)
    )
    filled = ps.full([*batch, height, width], 0 if fill is None else fill, diagonal.dtype)
    return set_diagonal(filled, diagonal, k)


@tf_op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonal_part(x: Op, k: Ints | None = None, fill: Op | None = None, *, align: str = "") -> Op:
    offset, (*batch, rows, columns) = _one_diagonal(k), ps.shape(x)
    row, column = max(-offset, 0), max(offset, 0)
    steps = ps.iota(least(rows - row, columns - column)) * ps.length_op(columns + 1)
    first = ps.length_op(row * columns + column)
    return ps.gather(ps.reshape(x, [*batch, rows * columns]), steps + first, -1)


@tf_op("Diag")
def diag(x: Op) -> Op:
    return ps.reshape(with_diagonal(ps.reshape(x, [-1])), ps.shape(x) * 2)


@tf_op("DiagPart")
def diag_part(x: Op) -> Op:
    half = ps.rank(x) // 2
    return ps.reshape(diagonal_part(ps.flatten(x, half)), ps.shape(x)[:half])
