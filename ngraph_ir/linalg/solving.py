"""Linear systems, inverses and determinants."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from ngraph_ir.linalg.operands import matrix_axes, result_dtype, stacked
from ngraph_ir.op_graph.axes import Axes, AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import DType, widened
from ngraph_ir.op_graph.errors import AxisError
from ngraph_ir.op_graph.linalg.least_squares import least_squares
from ngraph_ir.op_graph.linalg.lu import LU, Inverse, LogDet, Solve
from ngraph_ir.op_graph.linalg.matrix_ops import ordered, renamed
from ngraph_ir.op_graph.linalg.triangular import triangular_solution
from ngraph_ir.op_graph.matching import pick_axis, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.operands import converted, valued


def _factored(a: Op, pair: Axes, result: DType) -> tuple[Op, Op]:
    """The matrix and its LU factors. It keeps its order, so its transpose has the same ones."""
    matrix = stacked(a, a.axes & pair, result)
    return matrix, Op(LU(a.axes - pair), matrix)


def _solution(a: Op, b: Op, axes: AxesPick, solved: Callable[[Axes, Op, DType], Op]) -> Op:
    """Checks a system, and orders the result of `solved(pair, b, the result's type)`."""
    rows, columns = pair = matrix_axes(a, axes)
    if not isinstance(b, Op):
        raise TypeError(f"the right-hand side is a tensor, not {type(b).__name__}")
    if columns in valued(b).axes:
        raise AxisError.at_source(
            f"cannot solve: the right-hand side has the axis {columns.name!r}, "
            "which the solution is to get",
            [a, b],
            f"give the right-hand sides another name with ng.rename, or solve with the transpose "
            f"by naming the matrix {(columns.name, rows.name)}",
        )
    pick_axis(b, rows, "solve along", [a, b])
    refine(a.axes, b.axes, "solve", [a, b])
    dtype = result_dtype(a, b)
    x = solved(pair, converted(b, widened(dtype)), dtype)
    order = (a.axes - pair - b.axes) + [columns if axis == rows else axis for axis in b.axes]
    return converted(ordered(x, order), dtype)


@constructor
def solve(a: Op, b: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """The `x` for which `dot(a, x, j)` is `b`, where `axes` is `(i, j)`.

    `b` has `i`, and `x` has `j` in its place. Axes of `b` that `a` lacks are right-hand sides,
    which share one factorisation. A singular matrix raises `LinAlgError`.
    """

    def solved(pair: Axes, b: Op, dtype: DType) -> Op:
        (rows, columns), batch = pair, a.axes - pair
        matrix, factors = _factored(a, pair, dtype)
        sides = ordered(b, (batch | (b.axes - rows)) + rows)
        x = Op(Solve(batch, transposes=matrix.axes[-1] == rows), matrix, factors, sides)
        return renamed(x, {rows: columns})

    return _solution(a, b, axes, solved)


@constructor
def solve_triangular(
    a: Op,
    b: Op,
    axes: AxesPick,
    *,
    lower: bool = True,
    unit_diagonal: bool = False,
    **_: Unpack[Tags],
) -> Op:
    """As `solve`, but it reads only the elements with `i >= j`, or with `i <= j` unless `lower`.

    With `unit_diagonal`, the diagonal is taken for ones. The transpose of a lower triangle `(i, j)`
    is `(j, i)` with `lower=False`.
    """

    def solved(pair: Axes, b: Op, dtype: DType) -> Op:
        rows, columns = pair
        matrix = stacked(a, a.axes & pair, dtype)
        transposes = matrix.axes[-1] == rows
        is_lower = bool(lower) != transposes
        x = triangular_solution(matrix, b, rows, transposes, is_lower, bool(unit_diagonal))
        return renamed(x, {rows: columns})

    return _solution(a, b, axes, solved)


@constructor
def lstsq(a: Op, b: Op, axes: AxesPick, *, rcond: Operand | None = None, **_: Unpack[Tags]) -> Op:
    """As `solve`, for a matrix of any shape and rank: the shortest `x` with the least residual.

    Singular values up to `rcond` times the largest count as 0. By default `rcond` is the machine
    epsilon times the longer side.
    """
    if isinstance(rcond, Op) and rcond.axes:
        raise AxisError.at_source("rcond is one number, but has axes", [rcond])
    return _solution(
        a, b, axes, lambda pair, b, dtype: least_squares(stacked(a, pair, dtype), b, rcond)
    )


@constructor
def inv(a: Op, axes: AxesPick, **_: Unpack[Tags]) -> Op:
    """The inverse of the matrix `(i, j)`, which is a matrix `(j, i)`: the two change places.

    So `dot(inv(a, axes), b, i)` is `solve(a, b, axes)`. A singular matrix raises `LinAlgError`.
    """
    rows, columns = pair = matrix_axes(a, axes)
    inverse = Op(Inverse(a.axes - pair), *_factored(a, pair, result_dtype(a)))
    order = Axes({rows: columns, columns: rows}.get(axis, axis) for axis in a.axes)
    return converted(ordered(inverse, order), result_dtype(a))


@constructor
def logdet(a: Op, axes: AxesPick, *, absolute: bool = False, **_: Unpack[Tags]) -> Op:
    """The logarithm of the determinant, or with `absolute` of its magnitude.

    A singular matrix raises `LinAlgError`, and so does a negative determinant unless `absolute`.
    """
    pair, dtype = matrix_axes(a, axes), result_dtype(a)
    return converted(Op(LogDet(a.axes - pair, bool(absolute)), *_factored(a, pair, dtype)), dtype)
