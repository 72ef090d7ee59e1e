"""Checks that a pass has left a well-formed graph. `NGRAPH_VERIFY=1` runs it after each one."""

from __future__ import annotations

import os

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Parameter, bodies_of, with_nested
from ngraph_ir.op_graph.dtypes import BOOL, INT64, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather, Scatter
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.logic import SELECT
from ngraph_ir.op_graph.ops.recurrence import Recurrence
from ngraph_ir.op_graph.ops.slicing import Update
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
    inputs = {*graph.arguments, *graph.state}
    faults = [(op, _fault(op, inputs)) for op in graph.ops()]
    for region in with_nested(graph.ops()):
        for body in bodies_of(region):
            parameters = set(body.parameters)
            faults += [(op, _fault(op, parameters)) for op in body.ops]
    for position, op in graph.updates.items():
        if not _has_type(op, graph.state[position].axes, graph.state[position].dtype):
            faults.append((op, "it does not have the type of the state that it updates"))
    for op, fault in faults:
        if fault:
            raise MalformedIRError(f"after {after}, {op!r} from {op._line} is malformed: {fault}")


def _has_type(op: Op, axes: Axes, dtype: DType) -> bool:
    return (op.axes, op.dtype) == (axes, dtype) and not any(map(Axis._differs, op.axes, axes))


def _fault(op: Op, inputs: set[Op]) -> str | None:
    primitive = op._primitive
    if op._storage_kind or op._follows is not None or not primitive.has_value:
        return "it is not pure"
    if isinstance(primitive, Input | Parameter) and op not in inputs:
        return "it is not one of the graph's inputs"
    if not op.axes._are_set:
        return "a length is not bound"
    axes, dtype = primitive.result_type(*op.args)
    if not _has_type(op, axes, dtype):
        return f"its arguments give {dtype}{axes}"
    expected = argument_dtypes(op)
    if expected is not None and expected != [arg.dtype for arg in op.args]:
        return f"its arguments should have the dtypes {expected}"
    return None


def argument_dtypes(op: Op) -> list[DType] | None:
    primitive = op._primitive
    if primitive is SELECT:
        return [BOOL, op.dtype, op.dtype]
    if isinstance(primitive, Gather | Scatter):
        return [op.dtype, INT64, op.dtype][: len(op.args)]
    if isinstance(primitive, Elementwise | Dot | Concat | Update | Recurrence):
        return [op.args[0].dtype] * len(op.args)
    return None
