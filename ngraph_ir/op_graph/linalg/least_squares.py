"""The shortest least-squares solution, from a singular value decomposition."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.linalg.factors import singular_triples
from ngraph_ir.op_graph.linalg.matrix_ops import product
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.arithmetic import MAXIMUM
from ngraph_ir.op_graph.ops.leaves import Iota, Size
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, select
from ngraph_ir.op_graph.ops.operands import converted, operand_as
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class LeastSquares(Primitive):
    """Of (a, left, right, b, x): x, which is a⁺ b, with derivatives by a and b at a's own rank.

    `left` and `right` are factors of a⁺, and `names` those of the rows, the columns and the axis
    that joins them. The factors' own derivatives would fail where singular values repeat.
    """

    names: Axes

    label = "lstsq"
    saved_as = SavedForm("lstsq", names=Axes)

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
    names, (left, values, right) = singular_triples(a, Axis())
    if rcond is None:
        longer = MAXIMUM(*(Op(Size(Axes(axis))) for axis in a.axes[-2:]))
        rcond = converted(longer, a.dtype) * float(np.finfo(a.dtype).eps)
    # The first is the largest. A maximum would have no value for an empty matrix.
    largest = total(select(EQUAL(Op(Iota(names[2])), 0), values, 0), names[2:])
    counts = GREATER(values, operand_as(rcond, a.dtype) * largest)
    return LeastSquares(names).solution(a, left, right * select(counts, 1 / values, 0), b)
