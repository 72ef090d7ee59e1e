"""Products summed over shared axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, AxesPick
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import UnmatchedAxesError
from ngraph_ir.op_graph.matching import aligned, pick_axes, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import (
    arithmetic_dtype,
    converted,
    unified,
    valued,
    working_dtype,
)
from ngraph_ir.op_graph.ops.sparse import is_sparse, sparse_product
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.summing import SHORT_PRODUCT, total_dtype


@dataclass(frozen=True, eq=False)
class Dot(Primitive):
    """The sum over `over` of x * y. The other shared axes are batch axes."""

    over: Axes

    saved_as = SavedForm("dot", over=Axes)

    def result_type(self, *args: Op) -> TensorType:
        x, y = args
        return (refine(x.axes, y.axes, "take the dot product", args) | y.axes) - self.over, x.dtype

    def arguments(self, op: Op) -> Sequence[Argument]:
        return [Argument(op.dtype, self.over)] * 2

    def acts_along(self, op: Op) -> Axes:
        return NO_AXES

    def reference(self, op: Op, *values: Array) -> Array:
        x, y = op.args
        over = x.axes & self.over
        batch, rows, columns = (x.axes & y.axes) - over, x.axes - y.axes, y.axes - x.axes
        wide = total_dtype(op.dtype, over.size, SHORT_PRODUCT)
        left = aligned(values[0], x.axes, batch + rows + over).astype(wide, copy=False)
        right = aligned(values[1], y.axes, batch + over + columns).astype(wide, copy=False)
        with no_fork:  # OpenBLAS hangs a fork that comes while its threads work.
            product = np.matmul(
                left.reshape(batch.size, rows.size, over.size),
                right.reshape(batch.size, over.size, columns.size),
            )
        axes = batch + rows + columns
        return aligned(product.reshape(axes._extents), axes, op.axes).astype(op.dtype, copy=False)

    def vjp(self, op: Op, args: Sequence[Op], dy: Op, position: int) -> Op | None:
        own, other = args[position], converted(args[1 - position], dy.dtype)
        pair = (dy, other) if position == 0 else (other, dy)
        return Op(Dot(other.axes - own.axes), *pair)


@constructor
def dot(
    x: Operand,
    y: Operand,
    reduction_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
    """The sum of `x * y` over `reduction_axes`, by default all the shared axes.

    The result has the remaining axes of `x`, then the others of `y`. Tensors that share no axis
    are refused, unless `reduction_axes=()` asks for their outer product.
    """
    operands = [each if is_sparse(each) else valued(each) for each in (x, y)]
    typed = [filled(0, each.dtype) if is_sparse(each) else each for each in (x, y)]
    working, result = working_dtype(dtypes.dot_dtype(arithmetic_dtype(typed, dtype)), dtype)
    refine(operands[0].axes, operands[1].axes, "take the dot product", operands)
    over = operands[0].axes & operands[1].axes
    if reduction_axes is not None:
        over = pick_axes(operands[0], reduction_axes, "take the dot product over", operands)
        pick_axes(operands[1], over, "take the dot product over", operands)
    elif not over and operands[0].axes and operands[1].axes:
        raise UnmatchedAxesError.at_source(
            "cannot take the dot product: the operands share no axis",
            operands,
            "give the axes to sum over one name with ng.rename, "
            "or ask for the outer product with reduction_axes=()",
        )
    if is_sparse(x) or is_sparse(y):
        matrix, dense = operands if is_sparse(x) else operands[::-1]
        product = converted(sparse_product(matrix, dense, over, working), result)
        return broadcast_to(product, (operands[0].axes | operands[1].axes) - over)
    return converted(Op(Dot(over), *unified([x, y], working)), result)
