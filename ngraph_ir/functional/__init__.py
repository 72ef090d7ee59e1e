"""Tensors that are values, and functions of them. `ngraph_ir` itself exports the public names."""

from ngraph_ir.functional import eager
from ngraph_ir.op_graph.interception import set_handler

__all__: list[str] = []

set_handler(eager.call)
