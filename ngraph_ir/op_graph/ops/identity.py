"""Ops that pass a value on unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.operands import valued
from ngraph_ir.op_graph.primitive import IDENTITY, Identity, Primitive
from ngraph_ir.op_graph.saved_form import SavedForm


class StopGradient(Identity):
    saved_as = SavedForm("stop_gradient")

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None


class Seen(Identity):
    """A tensor's value as it was read by the op that this one follows."""

    saved_as = SavedForm("seen")


class Reread(Identity):
    """Of (tensor, its value after some writes): the second, but the gradient goes to the first."""

    saved_as = SavedForm("reread")

    def reference(self, op: Op, *values: Array) -> Array:
        return values[1]

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        return None if position else dy


@dataclass(frozen=True, eq=False)
class Print(Identity):
    prefix: str | None

    saved_as = SavedForm("print", prefix=str | None)


@dataclass(frozen=True, eq=False)
class PrintEach(Primitive):
    """Of (mask, values): what loops and branches print. The mask has the leading axes."""

    prefix: str | None

    has_value = False
    saved_as = SavedForm("print_each", prefix=str | None)


def as_seen_by(reader: Op, arg: Op) -> Op:
    """`arg` with the value that `reader` got, whatever is written to it in between."""
    return arg if arg._storage_kind is None else Op(Seen(), arg, follows=reader)


@constructor
def value_of(x: Operand, **_: Unpack[Tags]) -> Op:
    """A snapshot of `x`, which later writes do not change."""
    return Op(IDENTITY, valued(x))


@constructor
def stop_gradient(x: Operand, **_: Unpack[Tags]) -> Op:
    """`x`, with a derivative of zero."""
    return Op(StopGradient(), valued(x))


@constructor
def PrintOp(x: Operand, prefix: str | None = None, **_: Unpack[Tags]) -> Op:
    """`x`; each call that computes it also prints `prefix` and the value."""
    return Op(Print(prefix), valued(x))
