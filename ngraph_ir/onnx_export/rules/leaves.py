"""Constants, and what axes alone decide."""

from __future__ import annotations

from ngraph_ir.onnx_export.layouts import Value, placed
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Constant, Iota, Size
from ngraph_ir.transformers.passes.graph import Initial


@lowers(Constant)
def _constant(lowering: Lowering, op: Op, primitive: Constant) -> Value:
    return _stored(lowering, op, primitive.value)


@lowers(Initial)
def _initial(lowering: Lowering, op: Op, primitive: Initial) -> Value:
    initial = primitive.storage.initial
    if initial is None:
        return placed(lowering.b.constant(0, op.dtype), (), op.axes)
    return _stored(lowering, op, initial.array(op.axes) if initial._function else initial._array)


def _stored(lowering: Lowering, op: Op, array: Array) -> Value:
    """The array lies along the last axes. What it only repeats is stored once."""
    once = array[(*(slice(None if step else 1) for step in array.strides), ...)]
    x = lowering.b.constant(once if array.size else array, name=op._asked_name or "")
    return placed(lowering.b.cast(x, op.dtype), op.axes[len(op.axes) - array.ndim :], op.axes)


@lowers(Iota)
def _iota(lowering: Lowering, op: Op, primitive: Iota) -> Value:
    return placed(lowering.b.positions(primitive.axis._length), op.axes, op.axes)


@lowers(Size)
def _size(lowering: Lowering, op: Op, primitive: Size) -> Value:
    return placed(lowering.b.scalar(primitive.axes._size), (), op.axes)
