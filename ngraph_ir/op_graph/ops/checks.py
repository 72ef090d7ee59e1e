"""Ops that pass a value on, or raise: as the graph runs, or as it is differentiated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ngraph_ir.op_graph.axes import NO_AXES, Axes, Axis
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.errors import CheckError, GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import CheckedIndex, Guard
from ngraph_ir.op_graph.ops.leaves import Storage, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, NOT, NOT_EQUAL, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import peak, total
from ngraph_ir.op_graph.ops.state import assign
from ngraph_ir.op_graph.primitive import Identity, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm


@dataclass(frozen=True, eq=False)
class Requirement(CheckedIndex):
    """Of (failures): zeros, or the error `problem` if any is not 0.

    It is the check of an index into an axis of length 1, so passes know that it may raise.
    """

    problem: str = ""

    saved_as = SavedForm("requirement", axis=Axis, wraps=bool, problem=str)

    def check(self, op: Op, indices: Array) -> None:
        if indices.any():
            with op._origin():
                raise CheckError.at_source(self.problem)

    def expand(self, *args: Op) -> Op | None:
        (given,) = args
        failed = peak(NOT_EQUAL(given, 0), given.axes)
        guard = RequirementGuard(self.axis, self.wraps, self.problem)
        return Op(guard, filled(0, INT64, given.axes), failed, given)


@dataclass(frozen=True, eq=False)
class RequirementGuard(Guard, Requirement):
    """What back ends get for a Requirement."""


def required(x: Op, holds: Op, problem: str) -> Op:
    """`x`. To compute it, or a gradient through it, raises unless all of the bools `holds` do."""
    return select(EQUAL(_zero_if(holds, problem), 0), x, filled(0, x.dtype))


class Verdict(Storage):
    """Scratch whose writes are computed even though nothing reads them."""

    saved_as = SavedForm(
        "verdict", kind=Literal["temporary"], axes=Axes, dtype=np.dtype, initial=None
    )


def assertion(holds: Op, problem: str) -> Op:
    """Raises unless all of the bools `holds` do. It is a write, and so runs where it is listed."""
    verdict = Op(Verdict("temporary", NO_AXES, INT64))
    return assign(verdict, verdict + _zero_if(holds, problem))


def _zero_if(holds: Op, problem: str) -> Op:
    failures = total(converted(NOT(holds), INT64), holds.axes)
    return Op(Requirement(Axis(1, "passed"), False, problem), failures)


@dataclass(frozen=True, eq=False)
class NoDerivative(Identity):
    """Of (*sources, value): the value, whose derivative by any of them is the error `problem`."""

    problem: str

    saved_as = SavedForm("no_derivative", problem=str)

    def result_type(self, *args: Op) -> TensorType:
        return args[-1].axes, args[-1].dtype

    def reference(self, op: Op, *values: Array) -> Array:
        return values[-1]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        raise GraphError(self.problem)
