"""What solving by a triangle and by LU factors have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.linalg.matrix_call import MatrixCall, require_square
from ngraph_ir.op_graph.linalg.matrix_ops import ordered, product, renamed, twin
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.primitive import Application, TensorType


@dataclass(frozen=True, eq=False)
class System(MatrixCall):
    """Of (a, ..., b): the x with the axes of b for which a x = b, or aᵀ x = b if `transposes`."""

    transposes: bool

    def unknowns(self, b: Op) -> Axis:
        """The axis of `b` that is solved along. Any others after the batch are right-hand sides."""
        return b.axes[-1]

    def result_type(self, *args: Op) -> TensorType:
        batch, a, b = self.checked_batch(args), args[0], args[-1]
        rows, columns = a.axes[-2:]
        require_square(a, rows, columns)
        if len(b.axes) == len(batch):
            raise GraphError.at_source(f"{self.label} has no right-hand side", args)
        if self.unknowns(b)._differs(rows):
            raise IncompatibleAxesError.at_source(
                f"cannot solve: the right-hand side has {self.unknowns(b)}, "
                f"but the matrix has {rows} and {columns}",
                [a, b],
            )
        return batch + b.axes[len(batch) :], b.dtype

    def acts_along(self, op: Op) -> Axes:
        axes = Axes(self.unknowns(op))
        for matrix in op.args[:-1]:
            axes |= matrix.axes[-2:]
        return axes

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        *matrices, b = args
        if any(axis in matrix.axes for matrix in matrices):
            return super().batched(op, args, axis)
        # More right-hand sides share the one matrix.
        own = op.args[-1].axes
        at = len(self.batch) + (self.unknowns(op) != own[-1])
        return self, [*matrices, ordered(b, own[:at] + axis + own[at:])]

    def matrix_gradient(self, op: Op, a: Op, db: Op) -> Op:
        """-db xᵀ, or its transpose, as if every element of `a` were read."""
        unknowns = self.unknowns(op)
        first, second = twin(unknowns), twin(unknowns)
        left, right = (op, -db) if self.transposes else (-db, op)
        outer = product(
            renamed(left, {unknowns: first}),
            renamed(right, {unknowns: second}),
            op.axes - self.batch - unknowns,
        )
        return renamed(outer, {first: a.axes[-2], second: a.axes[-1]})

    def transposed_solution(self, args: Sequence[Op], dy: Op) -> Op:
        transpose = dataclasses.replace(self, transposes=not self.transposes)
        return Op(transpose, *args[:-1], ordered(dy, args[-1].axes))
