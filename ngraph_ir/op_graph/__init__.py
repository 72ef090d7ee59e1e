"""The op graph. Its public modules are `axes` and `comm_nodes`; `ngraph_ir` exports the ops."""

from ngraph_ir.op_graph import axes, comm_nodes
from ngraph_ir.op_graph import operators as operators  # It completes `Op`.

__all__ = ["axes", "comm_nodes"]
