"""What the primitives that call LAPACK share: stacks of matrices, NaN, and errors."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array
from ngraph_ir.op_graph.errors import CheckError, GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import along
from ngraph_ir.op_graph.primitive import Application, Argument

# No position in a stack.
NOWHERE: Array = np.empty(0, np.intp)


class LinAlgError(CheckError, np.linalg.LinAlgError):
    """A matrix is singular or is not positive definite, or its decomposition did not converge."""


class Refusal(Exception):
    """What is wrong with the matrix at one position of a stack."""

    def __init__(self, position: int, problem: str) -> None:
        self.position, self.problem = position, problem


@dataclass(frozen=True, eq=False)
class MatrixCall(HostCall):
    """Every argument and the result begin with the axes `batch`. The others go by position.

    The first argument is a matrix. LAPACK reads its rows as columns, and so sees its transpose.
    """

    batch: Axes

    # Not a field: how many arguments it has.
    arity = 1

    def compute_stack(self, result: Array, *values: Array) -> None:
        """`compute`, with one dimension for the whole batch."""
        raise NotImplementedError

    def compute(self, result: Array, *values: Array) -> None:
        rank = len(self.batch)
        shape = result.shape[:rank]
        count = (math.prod(shape),)
        try:
            self.compute_stack(*[x.reshape(count + x.shape[rank:]) for x in (result, *values)])
        except Refusal as refusal:
            pairs = zip(self.batch.names, np.unravel_index(refusal.position, shape), strict=True)
            where = ", ".join(f"{name}={index}" for name, index in pairs)
            raise LinAlgError.at_source(
                f"the matrix {f'at {where} ' if where else ''}{refusal.problem}"
            ) from None

    def checked_batch(self, args: Sequence[Op]) -> Axes:
        """The batch axes with their lengths, if the arguments are laid out as LAPACK needs."""
        rank, matrix = len(self.batch), args[0]
        if len(args) != self.arity or len(matrix.axes) != rank + 2:
            raise GraphError.at_source(f"{self.label} has the wrong arguments", args)
        batch = matrix.axes[:rank]
        for x in args:
            if x.axes[:rank] != self.batch or x.dtype not in (FLOAT32, FLOAT64):
                raise GraphError.at_source(f"{self.label} needs floats along {self.batch}", [x])
            batch = refine(batch, x.axes[:rank], "match the matrices", [matrix, x])
        return batch

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(op.dtype)] * self.arity

    def acts_along(self, op: Op) -> Axes:
        axes = op.axes
        for x in op.args:
            axes |= x.axes
        return axes - self.batch

    def batched(self, op: Op, args: Sequence[Op], axis: Axis) -> Application:
        return dataclasses.replace(self, batch=axis + self.batch), [along(axis, x) for x in args]


def require_square(a: Op, rows: Axis, columns: Axis) -> None:
    if rows._differs(columns):
        raise IncompatibleAxesError.at_source(
            f"the matrix must be square, but its axes are {rows} and {columns}",
            [a],
            "lstsq, qr and svd take a matrix of any shape",
        )


def refuse_failures(statuses: Array, problem: str) -> None:
    """Raises for the first matrix whose status is not 0. `problem` may hold `{status}`."""
    if np.count_nonzero(statuses):
        position = int(np.flatnonzero(statuses)[0])
        raise Refusal(position, problem.format(status=statuses[position]))


def not_finite(stack: Array) -> Array:
    """The positions of the matrices that hold NaN or an infinity."""
    finite = np.isfinite(stack)
    is_sound = np.count_nonzero(finite) == finite.size
    return NOWHERE if is_sound else np.flatnonzero(~finite.all((1, 2)))


def spoil(result: Array, positions: Array) -> None:
    if len(positions):
        result[positions] = np.nan


def copy_finite(work: Array, stack: Array) -> Array:
    """Copies a stack, but puts the identity for each matrix that is not finite, on which LAPACK
    might hang. Gives their positions, at which the result is to be NaN."""
    spoilt = not_finite(stack)
    work[...] = stack
    if len(spoilt):
        work[spoilt] = np.eye(*work.shape[1:])
    return spoilt


def column_major(stack: Array) -> tuple[Array, Array]:
    """A copy for LAPACK to overwrite, and the positions of the matrices that are not finite."""
    work = np.empty(stack.mT.shape, stack.dtype)
    return work, copy_finite(work.mT, stack)
