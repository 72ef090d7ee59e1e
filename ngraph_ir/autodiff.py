"""Derivatives, as a transformation from graph to graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Unpack, overload

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.batching import can_batch
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.control.backward import Gradients, as_gradient_of, zero_gradient
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.control.custom_vjp import CustomVjp
from ngraph_ir.op_graph.control.jacobians import on_unit_vectors, second_copies
from ngraph_ir.op_graph.control.scope import enclosed_ops
from ngraph_ir.op_graph.errors import GraphError, IncompatibleAxesError
from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.interception import intercepted
from ngraph_ir.op_graph.matching import refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.identity import Reread
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.operands import converted, operand_as, valued
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.state import Assign
from ngraph_ir.op_graph.ops.views import Broadcast, broadcast_to
from ngraph_ir.op_graph.origin import Origin, current_origin
from ngraph_ir.op_graph.primitive import IDENTITY
from ngraph_ir.op_graph.statements import active_statements
from ngraph_ir.op_graph.symbolic import hint
from ngraph_ir.op_graph.walk import post_order

__all__ = ["deriv", "jvp"]


class BackwardPass:
    """The gradients of one op."""

    def __init__(self, dependent: Op, error: Op) -> None:
        self._dependent = dependent
        # Every gradient is computed from the seed, which orders `dependent` before it.
        seed = Op(IDENTITY, as_gradient_of(dependent, error), follows=dependent)
        self._gradients = Gradients([(dependent, seed)])
        self._through_scratch = self._gradients_of_written_values()

    def _gradients_of_written_values(self) -> Gradients | None:
        """Of what is written to the temporaries that the dependent is computed from."""
        reached = self._gradients.reached
        scratch = {op for op in reached if op._storage_kind == "temporary"}
        statements = active_statements.get()
        ops = [*reached, *(statements.made() if statements else ())] if scratch else []
        writes = [op for op in ops if isinstance(op._primitive, Assign | Reread)]
        values = [
            write.args[-1]
            for write in writes
            if write.args[0] in scratch
            and dtypes.is_float(write.args[0].dtype)
            and self._gradients.of(write.args[0]) is not None
        ]
        return Gradients([(x, zero_gradient(x)) for x in values]) if values else None

    def gradient(self, independent: Op) -> Op:
        scratch = self._through_scratch
        if (
            scratch
            and independent._storage_kind != "temporary"
            and scratch.of(independent) is not None
        ):
            raise GraphError.at_source(
                "cannot differentiate through a write to a temporary",
                [independent],
                "build the value with ng.put or ng.stack, or write ng.stop_gradient(value)",
            )
        found = self._gradients.of(independent)
        if found is not None:
            return found
        if independent in enclosed_ops:
            raise GraphError.at_source(
                "cannot differentiate by an op made inside a loop, a branch or a checkpoint",
                [independent],
                "make it outside, or add a tensor of zeros to it and differentiate by that",
            )
        return Op(IDENTITY, zero_gradient(independent), follows=self._dependent)


def _seed(role: str, given: Operand, like: Op) -> Op:
    """An error or a tangent, checked to have the axes of `like`."""
    if not isinstance(given, Op):
        return operand_as(given, dtypes.as_float(like.dtype))
    if valued(given).axes.is_not_equal_set(like.axes):
        raise IncompatibleAxesError.at_source(
            f"the {role} must have the axes {like.axes}, in any order, not {given.axes}",
            [like, given],
            "give it those axes with ng.broadcast or ng.rename",
        )
    refine(like.axes, given.axes, f"use this {role}", [like, given])
    # The run checks counted lengths here. Within the pass, a length of 1 would stretch.
    return Op(Broadcast(like.axes), given) if like.axes._counts or given.axes._counts else given


def _backward_pass(dependent: Op, error: Operand | None) -> BackwardPass:
    if error is None and dependent.axes:
        raise GraphError.at_source(
            f"cannot differentiate a tensor with the axes {dependent.axes} without an error",
            [dependent],
            "reduce it to a scalar, as in ng.sum(y, out_axes=()), or pass error=",
        )
    if error is not None and not isinstance(error, Op):
        return BackwardPass(dependent, _seed("error", error, dependent))
    passes = dependent._backward = dependent._backward or {}
    if error not in passes:
        seed = _seed("error", 1.0 if error is None else error, dependent)
        passes[error] = BackwardPass(dependent, seed)
    return passes[error]


def _require_tensor(op: Any, role: str) -> Op:
    if not isinstance(op, Op):
        raise TypeError(f"the {role} must be an op, not {type(op).__name__}")
    return valued(op)


@constructor
def _deriv(dependent: Op, independent: Op, error: Operand | None, **_: Unpack[Tags]) -> Op:
    backward = _backward_pass(_require_tensor(dependent, "dependent"), error)
    gradient = backward.gradient(_require_tensor(independent, "independent"))
    # The pass shares its ops between results, so each caller gets one of its own.
    return Op(IDENTITY, gradient)


@overload
def deriv(
    dependent: Op, independent: Op, error: Operand | None = None, **tags: Unpack[Tags]
) -> Op: ...
@overload
def deriv(
    dependent: Op, independent: Sequence[Op], error: Operand | None = None, **tags: Unpack[Tags]
) -> list[Op]: ...
def deriv(
    dependent: Op,
    independent: Op | Iterable[Op],
    error: Operand | None = None,
    **tags: Unpack[Tags],
) -> Op | list[Op]:
    """The vector-Jacobian product, with the axes of `independent`; a list for a list.

    `error` has the axes of `dependent`, and may be left out if that is a scalar.
    Calls on one dependent and error share one backward pass.
    """
    if isinstance(independent, Op) or not isinstance(independent, Iterable):
        return _deriv(dependent, independent, error, **tags)
    return [_deriv(dependent, each, error, **tags) for each in independent]


def is_absent(gradient: Op) -> bool:
    """Whether this is the constant that `deriv` gives where nothing flows."""
    while gradient._primitive is IDENTITY:
        gradient = gradient.args[0]
    return scalar_value(gradient) == 0


@constructor
def jvp(
    dependent: Op,
    independent: Op | Sequence[Op],
    tangent: Operand | Sequence[Operand],
    **_: Unpack[Tags],
) -> Op:
    """The Jacobian-vector product: how `dependent` moves as `independent` moves along `tangent`.

    With lists of independents and tangents, it is the sum over the pairs.
    """
    independents = (
        list(independent)
        if isinstance(independent, Iterable) and not isinstance(independent, Op)
        else [independent]
    )
    tangents = list(tangent) if isinstance(tangent, Sequence) else [tangent]
    if len(independents) != len(tangents):
        raise GraphError.at_source(
            f"jvp got {len(independents)} independents but {len(tangents)} tangents"
        )
    # The backward pass is linear in its error, so transposing it gives the forward-mode graph,
    # in which the stand-in error no longer appears.
    dtype = dtypes.as_float(_require_tensor(dependent, "dependent").dtype)
    error = filled(0, dtype, dependent.axes)
    backward = BackwardPass(dependent, error)
    pairing = filled(0, dtype)
    for x, direction in zip(independents, tangents, strict=True):
        gradient = backward.gradient(_require_tensor(x, "independent"))
        pairing = pairing + total(gradient * _seed("tangent", direction, x), x.axes)
    return Op(IDENTITY, BackwardPass(pairing, filled(1, pairing.dtype)).gradient(error))


@intercepted
def jacobians(dependent: Op, independents: Sequence[Op]) -> list[Op]:
    """The Jacobian by each independent, in whichever mode takes fewer passes."""
    y = _require_tensor(dependent, "dependent")
    xs = [_require_tensor(x, "independent") for x in independents]
    outer, blocks = current_origin(), []
    with Origin(outer.line, outer.metadata):
        copies = [second_copies(x.axes, y.axes) for x in xs]
        if sum(hint(x.axes._size) for x in xs) < hint(y.axes._size) and _is_transposable(y, xs):
            for x, own in zip(xs, copies, strict=True):
                pushed = partial(_pushed_forward, y, x)
                columns = on_unit_vectors(pushed, x.axes, dtypes.as_float(x.dtype))
                blocks.append(columns(0, y.axes, own))
        else:
            pulled = partial(_pulled_back, y, xs)
            rows = on_unit_vectors(pulled, y.axes, dtypes.as_float(y.dtype))
            blocks = [rows(position, own, y.axes) for position, own in enumerate(copies)]
        return [
            Op(
                IDENTITY,
                broadcast_to(converted(block, dtypes.as_float(x.dtype)), y.axes + own),
                follows=y,
            )
            for block, x, own in zip(blocks, xs, copies, strict=True)
        ]


def _pushed_forward(dependent: Op, independent: Op, tangent: Op) -> list[Op]:
    return [jvp(dependent, independent, tangent)]


def _pulled_back(dependent: Op, independents: Sequence[Op], error: Op) -> list[Op]:
    return list(map(BackwardPass(dependent, error).gradient, independents))


def _is_transposable(dependent: Op, independents: Sequence[Op]) -> bool:
    """Whether forward mode is sure to work. A user's rule may be a callback, or not be linear."""
    oldest = min(x._serial for x in independents) if independents else dependent._serial
    ops = post_order([dependent], lambda op: op.args if op._serial > oldest else ())
    return not any(
        isinstance(op._primitive, CustomVjp)
        or (isinstance(op._primitive, HostCall) and not can_batch(op))
        for op in with_nested(ops)
    )
