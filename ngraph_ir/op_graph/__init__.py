"""The op graph. Its public module is `axes`; the ops are exported by `ngraph_ir` itself."""

from ngraph_ir.op_graph import axes

__all__ = ["axes"]
