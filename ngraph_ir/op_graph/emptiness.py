"""Tells a graph that is fed no samples."""

from __future__ import annotations

import functools

from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import minimum
from ngraph_ir.op_graph.ops.leaves import Size
from ngraph_ir.op_graph.ops.logic import EQUAL


def has_empty_input(result: Op) -> Op | None:
    """Whether an input or a batch under `result` is empty, or None if none can be."""
    axes = {
        id(axis): axis
        for op in Op.ordered_ops(result)
        for axis in op.axes
        if axis.is_batch or op.is_placeholder or isinstance(op._primitive, Parameter)
        if not (isinstance(axis._length, int) and axis._length)
    }
    sizes = [Op(Size(Axes(axis))) for axis in axes.values()]
    return EQUAL(functools.reduce(minimum, sizes), 0) if sizes else None
