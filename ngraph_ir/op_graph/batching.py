"""One op for all positions of a new axis. Most need no change: they match axes by name."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.rebuild import rebuilt_as


def can_batch(op: Op) -> bool:
    return op._primitive.acts_along(op) is not None


def batched(op: Op, args: Sequence[Op], axis: Axis) -> Op:
    """`op` for each position of `axis`, which comes first in the result and in some of `args`."""
    with op._origin():
        return broadcast_to(rebuilt_as(op, *op._primitive.batched(op, args, axis)), axis + op.axes)
