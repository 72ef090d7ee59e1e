"""Drops the counts that only save work, where they would cost more than they save."""

from __future__ import annotations

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.control.body import with_nested
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.counting import Enough
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt, with_count
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.pruning import prune


def without_costly_counts(graph: Graph, are_lengths_free: bool) -> Graph:
    """One in a body would take its loop out of native code. And unless lengths are free, each
    value of any would be another compile."""
    ops, done = graph.ops(), dict[Op, Op]()
    kept = set(ops) if are_lengths_free else set()

    def replaced(axis: Axis) -> Axis:
        for count in axis._counts:
            if isinstance(count._primitive, Enough) and count not in kept:
                return count._primitive.axis
        return with_count(axis, done)

    if not any(isinstance(op._primitive, Enough) and op not in kept for op in with_nested(ops)):
        return graph
    axes = AxisMap(replaced)
    for op in ops:
        done[op] = rebuilt(op, [done[arg] for arg in op.args], axes)
    return prune(graph.mapped(done.__getitem__))
