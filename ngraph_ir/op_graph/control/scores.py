"""Finds attention's scores in a loop's body, whose derivative computes them again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.softmax import Softmax
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.primitive import Identity
from ngraph_ir.op_graph.walk import post_order

_PASSING = Elementwise | Cast | Softmax | Identity | Broadcast | Relabel | Slice | Merge | Split


def scores_among(ops: Sequence[Op]) -> set[Op]:
    """What lies between a product of two matrices and a second product, around a softmax."""
    users: dict[Op, list[Op]] = defaultdict(list)
    for op in ops:
        for arg in op.args:
            users[arg].append(op)

    def later(op: Op) -> list[Op]:
        return [user for user in users[op] if isinstance(user._primitive, _PASSING)]

    def earlier(op: Op) -> Sequence[Op]:
        return op.args if isinstance(op._primitive, _PASSING) else ()

    found: set[Op] = set()
    for softmax in (op for op in ops if isinstance(op._primitive, Softmax)):
        mixing = [
            op
            for op in post_order([softmax], later)
            if any(isinstance(user._primitive, Dot) for user in users[op])
        ]
        before = post_order(mixing, earlier)
        if products := [op for op in before if _is_matrix_product(op)]:
            found.update(products, (op for op in before if isinstance(op._primitive, _PASSING)))
    return found


def _is_matrix_product(op: Op) -> bool:
    if not isinstance(op._primitive, Dot):
        return False
    x, y = (arg.axes for arg in op.args)
    return (x - y)._size != 1 and (y - x)._size != 1
