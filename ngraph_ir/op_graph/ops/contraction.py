"""Products summed over shared axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import NO_AXES, Axes, AxesPick, Axis
from ngraph_ir.op_graph.constructor import Tags, constructor
from ngraph_ir.op_graph.contraction_order import cheapest_order
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.errors import AxisError, GraphError, UnmatchedAxesError
from ngraph_ir.op_graph.matching import aligned, pick_axes, refine
from ngraph_ir.op_graph.op import Op, Operand
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.ops.operands import (
    arithmetic_dtype,
    cast,
    converted,
    unified,
    valued,
    working_dtype,
)
from ngraph_ir.op_graph.ops.sparse import is_sparse, sparse_product
from ngraph_ir.op_graph.ops.views import axes_with_order, broadcast_to
from ngraph_ir.op_graph.primitive import Argument, Primitive, TensorType
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.op_graph.summing import SHORT_PRODUCT, total_dtype

# The search for an order compares all pairs of them.
_MAX_OPERANDS = 512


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


def dot(
    x: Operand,
    y: Operand,
    *more: Op | AxesPick | DTypeLike | None,
    reduction_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **tags: Unpack[Tags],
) -> Op:
    """The sum of `x * y * ...` over `reduction_axes`, by default all that two operands share.

    The result has the remaining axes of `x`, then the others of `y`, and so on. Tensors that share
    no axis are refused, unless `reduction_axes=()` asks for their outer product. Three or more
    are multiplied in the cheapest order. `reduction_axes` and `dtype` may follow them by position.
    """
    count = next((at for at, each in enumerate(more) if not isinstance(each, Op)), len(more))
    options: list[Any] = [reduction_axes, dtype]
    for at, given in enumerate(more[count:]):
        if at >= len(options) or options[at] is not None or isinstance(given, Op):
            raise TypeError("dot() takes its operands, then reduction_axes once, then dtype once")
        options[at] = given
    if not count:
        return _dot(x, y, *options, **tags)
    # Each pair is a call of its own, so that eager tensors are ordered by their real lengths.
    return _in_pairs([x, y, *more[:count]], *options, **tags)


def _in_pairs(
    given: Sequence[Any], picks: AxesPick | None, dtype: DTypeLike | None, **tags: Unpack[Tags]
) -> Op:
    if len(given) > _MAX_OPERANDS:
        raise GraphError.at_source(
            f"dot takes at most {_MAX_OPERANDS} operands, not {len(given)}",
            hint="stack them, and multiply them in an ng.scan",
        )
    if sparse := list(filter(is_sparse, given)):
        raise GraphError.at_source(
            "a dot with a sparse matrix takes two operands", sparse[:1], "nest two calls of ng.dot"
        )
    operands = list(map(valued, given))
    joint, over = _summed_axes(operands, picks)
    working, result = working_dtype(dtypes.dot_dtype(arithmetic_dtype(given, dtype)), dtype)
    values, inner = list(given), Tags(metadata=tags["metadata"]) if "metadata" in tags else Tags()
    for left, right, summed in cheapest_order([x.axes for x in operands], over).steps:
        pair = values[left], values[right]
        values.append(_dot(*pair, summed.names, dtypes.widened(working), **inner))
    product = values[-1] if values[-1].dtype == result else cast(values[-1], result, **inner)
    return axes_with_order(product, (joint - over).names, **tags)


def _summed_axes(operands: Sequence[Op], picks: AxesPick | None) -> tuple[Axes, Axes]:
    """All the operands' axes, and those to sum over."""
    owners: dict[Axis, list[Op]] = {}
    for x in operands:
        for axis in x.axes:
            if earlier := owners.setdefault(axis, []):
                refine(earlier[-1].axes, x.axes, "take the dot product", [earlier[-1], x])
            earlier.append(x)
    joint = Axes._distinct(owners)
    shared = Axes._distinct(axis for axis in joint if len(owners[axis]) > 1)
    if picks is None:
        tensors = [x for x in operands if x.axes]
        for x in tensors if len(tensors) > 1 else ():
            if all(len(owners[axis]) == 1 for axis in x.axes):
                raise UnmatchedAxesError.at_source(
                    "cannot take the dot product: this operand shares no axis with the others",
                    [x],
                    "give the axes to sum over one name with ng.rename, or list them",
                )
        return joint, shared
    over = pick_axes(filled(0, dtypes.BOOL, joint), picks, "take the dot product over", operands)
    if lone := over - shared:
        raise AxisError.at_source(
            f"cannot take the dot product over {lone[:1]}: only one operand has it",
            owners[lone[0]],
            "sum that operand first, with ng.sum",
        )
    return joint, over


@constructor
def _dot(
    x: Operand,
    y: Operand,
    reduction_axes: AxesPick | None = None,
    dtype: DTypeLike | None = None,
    **_: Unpack[Tags],
) -> Op:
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
