"""Lowers a sparse product to a kernel of its own, on row-major dense operands."""

from __future__ import annotations

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.sparse import SparseDot
from ngraph_ir.transformers.loops.expressions import (
    Buffer,
    Expr,
    Index,
    LoadExpr,
    positions,
)
from ngraph_ir.transformers.loops.instructions import SparseShape
from ngraph_ir.transformers.loops.lowering import Lowering, lowers, new_buffer
from ngraph_ir.transformers.loops.statements import Kind, Statement


def _origin(buffer: Buffer) -> tuple[Index, ...]:
    return (Index(),) * len(buffer.shape)


@lowers(SparseDot)
def _sparse_dot(lowering: Lowering, op: Op, primitive: SparseDot) -> Expr:
    operands = tuple(
        LoadExpr(buffer, _origin(buffer)) for buffer in map(lowering.row_major, op.args)
    )
    rows, columns = primitive.axes._lengths
    shape = SparseShape(rows, columns, op.axes[1:]._size, primitive.stored, primitive.is_transposed)
    result = new_buffer(op)
    result.pin()
    lowering.emit(Statement(Kind.SPARSE, op, result, _origin(result), operands, sparse=shape))
    return LoadExpr(result, positions(op.axes))
