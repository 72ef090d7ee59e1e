"""What the primitives that solve for right-hand sides have in common."""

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
    """Of (a, ..., b), where the right-hand sides of b share all that comes before it."""

    def solved_along(self, b: Op) -> Axis:
        """Any other axes of `b` after the batch are right-hand sides."""
        return b.axes[-1]

    def checked_batch(self, args: Sequence[Op]) -> Axes:
        batch, a, b = super().checked_batch(args), args[0], args[-1]
        if len(b.axes) == len(batch):
            raise GraphError.at_source(f"{self.label} has no right-hand side", args)
        if self.solved_along(b)._differs(a.axes[-2]):
            raise IncompatibleAxesError.at_source(
                f"cannot solve: the right-hand side has {self.solved_along(b)}, "
                f"but the matrix has {a.axes[-2:]}",
                [a, b],
            )
        return batch

    def acts_along(self, op: Op) -> Axes:
        axes = Axes(self.solved_along(op.args[-1]))
        for x in op.args[:-1]:
            axes |= x.axes - self.batch
        return axes

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        *shared, b = args
        if any(axis in x.axes for x in shared):
            return super().batched(op, args, axis)
        own = op.args[-1]
        at = len(self.batch) + (self.solved_along(own) != own.axes[-1])
        return self, [*shared, ordered(b, own.axes[:at] + axis + own.axes[at:])]


@dataclass(frozen=True, eq=False)
class SquareSystem(System):
    """The x with the axes of b for which a x = b, or aᵀ x = b if `transposes`."""

    transposes: bool

    def result_type(self, *args: Op) -> TensorType:
        batch, a, b = self.checked_batch(args), args[0], args[-1]
        require_square(a, *a.axes[-2:])
        return batch + b.axes[len(batch) :], b.dtype

    def matrix_gradient(self, op: Op, a: Op, db: Op) -> Op:
        """-db xᵀ, or its transpose, as if every element of `a` were read."""
        unknowns = self.solved_along(op)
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
