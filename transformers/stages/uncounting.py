"""Moves or drops the counts that only save work, where they would cost more than they save."""

from __future__ import annotations

import dataclasses

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.control.body import (
    Body,
    Region,
    bodies_of,
    copied,
    parameter_like,
    with_nested,
)
from ngraph_ir.op_graph.control.scan import Loop, Scan, Thread
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.enough import Enough
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import maximum
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.correlation import Correlation
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.rebuild import AxisMap, rebuilt, rebuilt_as, with_count
from ngraph_ir.transformers.passes.graph import Graph
from ngraph_ir.transformers.passes.pruning import prune, pruned


def without_costly_counts(graph: Graph, are_lengths_free: bool) -> Graph:
    """One in a body would take its loop out of native code. And unless lengths are free, each
    value of any would be another compile."""
    if are_lengths_free and any(map(_own_counts, graph.ops())):
        graph = graph.with_outputs(
            copied(graph.outputs, {op: op for op in graph.arguments + graph.state}, _counted_before)
        )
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


def _own_counts(op: Op) -> list[Op]:
    scan = op._primitive
    counts = filter(scan.body.inside.holds, scan.body.counts) if isinstance(scan, Scan) else ()
    return [count for count in counts if isinstance(count._primitive, Enough)]


def _counted_before(op: Op, args: list[Op]) -> Op:
    """A scan on the greatest counts of all its trips, if a loop with no products finds them."""
    copy, scan = rebuilt(op, args), op._primitive
    if not (isinstance(scan, Scan) and (counts := _own_counts(copy))):
        return copy
    with op._origin():
        loop, one = Loop.of(scan, args), filled(1, INT64)
        loop.stacked, loop.summed = [], []
        for count in counts:
            greatest = parameter_like(one)
            loop.carries[greatest] = Thread(one, maximum(greatest, count))
        finals = loop.build().finals()[scan.carries :]
        (trimmed,) = bodies_of(pruned(finals)[0].args[0])
        if any(isinstance(x._primitive, Region | Dot | Correlation) for x in trimmed.ops):
            return copy
        done = {parameter: parameter for parameter in scan.body.parameters}
        done |= {old: Op(old._primitive, new) for old, new in zip(counts, finals, strict=True)}
        body = Body(scan.body.parameters, tuple(copied(scan.body.results, done)))
    return rebuilt_as(copy, dataclasses.replace(scan, body=body), args)
