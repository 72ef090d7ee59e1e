"""The primitives, and the public functions that build them, by family.

Derivative rules and `Op`'s operators reach across families. They look up `ops.<family>.<name>`
when they run, by which time `ngraph_ir` has imported every family, so imports have no cycles.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ngraph_ir.op_graph.ops import activations as activations
    from ngraph_ir.op_graph.ops import arithmetic as arithmetic
    from ngraph_ir.op_graph.ops import identity as identity
    from ngraph_ir.op_graph.ops import leaves as leaves
    from ngraph_ir.op_graph.ops import logic as logic
    from ngraph_ir.op_graph.ops import operands as operands
    from ngraph_ir.op_graph.ops import positions as positions
    from ngraph_ir.op_graph.ops import reductions as reductions
    from ngraph_ir.op_graph.ops import slicing as slicing
    from ngraph_ir.op_graph.ops import softmax as softmax
    from ngraph_ir.op_graph.ops import transcendental as transcendental
