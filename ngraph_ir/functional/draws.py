"""A random op that was made outside a function is one draw, whichever call meets it first."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.functional.evaluation import computed
from ngraph_ir.op_graph.control.body import Region
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.identity import Print
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream
from ngraph_ir.op_graph.rebuild import substitute
from ngraph_ir.op_graph.walk import post_order


def with_draws(roots: Sequence[Op], first_serial: int) -> list[Op]:
    """`roots`, with its value for each random op from before `first_serial`."""
    drawn: set[Op] = set()
    varying: set[Op] = set()
    needed = list(roots)
    for op in post_order(roots, Op._predecessors):
        earlier = op._predecessors()
        is_old_value = op._serial < first_serial and _is_plain_value(op)
        if not (is_old_value and varying.isdisjoint(earlier)):
            varying.add(op)
            needed += earlier
        elif isinstance(op._primitive, RandomBits | RandomStream) or not drawn.isdisjoint(earlier):
            drawn.add(op)
    values = {op: computed(op, first_serial) for op in dict.fromkeys(needed) if op in drawn}
    return substitute(list(roots), values) if values else list(roots)


def _is_plain_value(op: Op) -> bool:
    is_special = op._storage_kind or isinstance(op._primitive, Print | Region)
    return op._primitive.has_value and not is_special
