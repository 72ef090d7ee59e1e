"""How an op that calls Python is lowered."""

from __future__ import annotations

from ngraph_ir.op_graph.host_call import HostCall
from ngraph_ir.op_graph.op import Op
from ngraph_ir.transformers.loops.expressions import Expr, LoadExpr, positions
from ngraph_ir.transformers.loops.lowering import Lowering, lowers, new_buffer
from ngraph_ir.transformers.loops.statements import Kind, Statement


@lowers(HostCall)
def _host_call(lowering: Lowering, op: Op, primitive: HostCall) -> Expr:
    result = new_buffer(op)
    values = tuple(LoadExpr(lowering.row_major(arg), ()) for arg in op.args)
    call = Statement(Kind.HOST, op, values=values, outputs=(result,), is_check=True)
    result.pin()
    result.producer = lowering.emit(call)
    result.writers.append(call)
    return LoadExpr(result, positions(op.axes))
