"""Looking up in tables, by positions that need no check."""

from __future__ import annotations

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.resizing import Clamped


def take_nearest(table: Op, axis: Axis, positions: Op) -> Op:
    """`ng.take` at the nearest positions within `axis`. With no check to wait for, it fuses."""
    return Op(Gather(axis), table, Op(Clamped(axis), converted(positions, INT64)))
