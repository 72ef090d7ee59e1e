"""The op graph. Its public modules are `axes` and `comm_nodes`; `ngraph_ir` exports the ops."""

from ngraph_ir.op_graph import axes, comm_nodes

__all__ = ["axes", "comm_nodes"]
