"""Checks that a pass has left a well-formed graph. `NGRAPH_VERIFY=1` turns the checks on."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Parameter, bodies_of, with_nested
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Assumptions, Symbolic
from ngraph_ir.transformers.passes.graph import Graph, Input


class MalformedIRError(AssertionError):
    """A fault of the compiler, not of the user's graph."""


def is_verifying() -> bool:
    return os.environ.get("NGRAPH_VERIFY") == "1"


def verified(graph: Graph, after: str) -> Graph:
    if is_verifying():
        verify(graph, after)
    return graph


def verify(graph: Graph, after: str) -> None:
    ops = graph.ops()
    _verify_ops(ops, {*graph.arguments, *graph.state}, after)
    for region in with_nested(ops):
        for body in bodies_of(region):
            _verify_ops(body.ops, set(body.parameters), after)
    for position, op in graph.updates.items():
        if not _has_type(op, graph.state[position].axes, graph.state[position].dtype):
            raise _malformed(op, after, "it does not have the type of the state that it updates")


def verify_op(op: Op, after: str) -> None:
    # A check that equated two spellings of a length would hide the faults of later passes.
    with _tentatively(op):
        if fault := _fault(op):
            raise _malformed(op, after, fault)


def _tentatively(op: Op) -> AbstractContextManager[None]:
    for axis in (axis for each in (op, *op.args) for axis in each.axes):
        length = axis._set_length()
        if isinstance(length, Symbolic) and isinstance(length.judge, Assumptions):
            return length.judge.tentatively()
    return nullcontext()


def _verify_ops(ops: Iterable[Op], inputs: set[Op], after: str) -> None:
    for op in ops:
        verify_op(op, after)
        if isinstance(op._primitive, Input | Parameter) and op not in inputs:
            raise _malformed(op, after, "it is not one of the graph's inputs")


def _malformed(op: Op, after: str, fault: str) -> MalformedIRError:
    return MalformedIRError(f"after {after}, {op!r} from {op._line} is malformed: {fault}")


def _has_type(op: Op, axes: Axes, dtype: DType) -> bool:
    return (op.axes, op.dtype) == (axes, dtype) and not any(map(Axis._differs, op.axes, axes))


def _fault(op: Op) -> str | None:
    primitive = op._primitive
    if op._storage_kind or op._follows is not None or not primitive.has_value:
        return "it is not pure"
    if not op.axes._are_set:
        return "a length is not bound"
    axes, dtype = primitive.result_type(*op.args)
    if not _has_type(op, axes, dtype):
        return f"its arguments give {dtype}{axes}"
    return primitive.argument_fault(op)
