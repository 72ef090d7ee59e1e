"""Dot products, as MatMul with the weights on the right."""

from __future__ import annotations

import numpy as np

from ngraph_ir.onnx_export.byte_products import byte_product
from ngraph_ir.onnx_export.layouts import Value, singly, ungrouped
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import FLOAT32, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import filled, scalar_value
from ngraph_ir.op_graph.ops.logic import SELECT, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.reductions import total
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.symbolic import positive_part


def _suits_the_left(x: Value, over: Axes) -> tuple[bool, bool]:
    return not x.tensor.is_weight, any(axis in over for axis in x.stored[-1:])


def _zeroes_rows(op: Op, weights: Value, over: Axes) -> bool:
    """Whether it is where(mask, x, 0), and its product with `weights` is 0 where it is."""
    if op._primitive is not SELECT or scalar_value(op.args[2]) != 0 or op.args[0].axes & over:
        return False
    return weights.tensor.value is not None and bool(np.isfinite(weights.tensor.value).all())


@lowers(Dot)
def _dot(lowering: Lowering, op: Op, primitive: Dot) -> Value | Op:
    b, over, wide = lowering.b, primitive.over, widened(op.dtype)
    left, right = sorted(op.args, key=lambda x: _suits_the_left(lowering[x], over), reverse=True)
    x, y = lowering[left], lowering[right]
    batch = [axis for axis in x.stored if axis in y.dims and axis not in over]
    rows = [axis for axis in x.stored if axis not in batch and axis not in over]
    columns = [axis for axis in y.stored if axis not in batch and axis not in over]
    if (left.axes & over)._size == 1 or (batch and not rows and not columns):
        return converted(total(converted(left, wide) * converted(right, wide), over), op.dtype)
    if lowering.b.scope.is_branch and _zeroes_rows(left, y, over):
        # The graph around a shortcut has this product, so its weights need not be packed again.
        product = Op(primitive, broadcast_to(left.args[1], left.axes), right)
        return select(left.args[0], product, filled(0, op.dtype))
    inner = x.in_order(over)
    # Without a batch, MatMul takes any number of dimensions for its rows.
    leading = [*singly(batch), rows] if batch or not rows else singly(rows)
    factors = [
        b.cast(lowering.tensor(left, [*leading, inner]), wide),
        b.cast(lowering.tensor(right, [*singly(batch), inner, columns]), wide),
    ]
    if wide != FLOAT32:
        # Of these types, ONNX Runtime leaves a sum of no terms unwritten.
        spare, zero = (0, positive_part(1 - factors[0].shape[-1])), b.constant(0, wide)
        factors = [
            b.pad(
                each, [spare if at == place else (0, 0) for at in range(-len(each.shape), 0)], zero
            )
            for each, place in zip(factors, (-1, -2), strict=True)
        ]
    shape = [*factors[0].shape[:-1], factors[1].shape[-1]]
    result = byte_product(b, *factors) or b.node("MatMul", factors, shape)
    return ungrouped(b, b.cast(result, op.dtype), [*leading, columns], op.axes)
