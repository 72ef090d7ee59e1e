"""Sorting, by TopK, whose ties keep their order."""

from __future__ import annotations

import math

from ngraph_ir.onnx_export.formulas import ordered
from ngraph_ir.onnx_export.layouts import Value, placed
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.operand_types import working_type
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.dtypes import FLOAT64, INT32, INT64
from ngraph_ir.op_graph.lengths import Span
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.slicing import WHOLE, Slice
from ngraph_ir.op_graph.ops.sorting import ArgSort
from ngraph_ir.op_graph.symbolic import Length, greatest, positive_part

_ABOVE_FLOAT32 = 1e300


@lowers(ArgSort)
def _argsort(lowering: Lowering, op: Op, primitive: ArgSort) -> Value:
    return _order(lowering, op, primitive, op.axes[op.axes.index(primitive.axis)]._length)


def first_of_order(lowering: Lowering, op: Op, cut: Slice) -> Value | None:
    """The value of a slice that takes the beginning of an order, without sorting the rest."""
    (order,) = op.args
    if not isinstance(sort := order._primitive, ArgSort):
        return None
    items = dict(zip(order.axes, cut.items, strict=True))
    span = items.pop(sort.axis)
    if not (
        isinstance(span, Span) and span == Span(stop=span.stop) and set(items.values()) <= {WHOLE}
    ):
        return None
    return _order(lowering, order, sort, op.axes[op.axes.index(sort.axis)]._length)


def _order(lowering: Lowering, op: Op, sort: ArgSort, count: Length) -> Value:
    b, (source,) = lowering.b, op.args
    dims = [*(axis for axis in lowering[source].stored if axis != sort.axis), sort.axis]
    x = ordered(b, lowering.laid_out(source, dims))

    def first(keys: Tensor, count: Length) -> Tensor:
        keys = b.cast(keys, working_type("TopK", keys.dtype))
        # ONNX Runtime 1.26 crashes on an empty tensor.
        widths: list[tuple[Length, Length]] = [(0, positive_part(1 - n)) for n in keys.shape]
        keys = b.pad(keys, widths, b.constant(0, keys.dtype))
        shape = (*keys.shape[:-1], greatest(count, 1))
        types, inputs = [(keys.dtype, shape), (INT64, shape)], [keys, b.length(shape[-1])]
        order = b.multiple("TopK", inputs, types, largest=int(sort.descending))[1]
        return b.block(order, [*x.shape[:-1], count])

    def picked(x: Tensor, order: Tensor) -> Tensor:
        return b.node("GatherElements", [x, order], order.shape, axis=-1)

    if not dtypes.is_float(x.dtype):
        return placed(first(x, count), dims, op.axes)
    # NaN is the largest here, but has no place in ONNX's order.
    wide = b.cast(x, FLOAT64)
    is_nan = b.map("IsNaN", wide)
    if x.dtype != FLOAT64:
        keys = b.map("Where", is_nan, math.inf, b.map("Min", wide, _ABOVE_FLOAT32))
        return placed(first(keys, count), dims, op.axes)
    order = first(b.map("Where", is_nan, math.inf, wide), x.shape[-1])
    return placed(picked(order, first(picked(b.cast(is_nan, INT32), order), count)), dims, op.axes)
