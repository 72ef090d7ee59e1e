"""A product need not read a copy of an operand that repeats, as exporters make of shared heads."""

from __future__ import annotations

from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import MULTIPLY
from ngraph_ir.op_graph.ops.contraction import Dot
from ngraph_ir.op_graph.ops.leaves import scalar_value
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.reshaping import Merge
from ngraph_ir.op_graph.ops.views import Broadcast
from ngraph_ir.transformers.passes.dims import (
    dims_of,
    fresh,
    of_argument,
    on_dims,
    on_own_axes,
    viewed,
)
from ngraph_ir.transformers.passes.rewriting import rule

_MAX_STEPS = 32
# A factor that moves behind the sum leaves that sum at most so much nearer to overflowing.
_MAX_GROWTH = 64


@rule(Dot)
def product_with_repeated_heads(op: Op) -> Op | None:
    """dot(x, merge(broadcast(y)) * c) -> merge(dot(split(x), y)) * c."""
    for x, y in (op.args, op.args[::-1]):
        if not (steps := _steps_from_repeat(y)):
            continue
        naming = fresh(x.axes | y.axes)
        source_naming, factor = {axis: naming[axis] for axis in y.axes}, 1.0
        for step, source in steps:
            if (found := of_argument(step, source_naming, source)) is None:
                return None
            source_naming, factor = found, factor * (_factor(step) or 1)
        repeated = set(dims_of(naming, y.axes)) - set(dims_of(source_naming))
        is_shared = repeated and repeated <= set(dims_of(naming, x.axes & op.axes))
        if not is_shared or not 1 / _MAX_GROWTH <= abs(factor) <= 1:
            continue
        axes = {dim: Axis(dim.length, f"dim.{n}") for n, dim in enumerate(dims_of(naming))}
        over = Axes([axes[dim] for dim in dims_of(naming, x.axes - op.axes)])
        operands = on_dims(x, naming, axes), on_dims(steps[-1][1], source_naming, axes)
        product = Op(Dot(over), *[converted(each, op.dtype) for each in operands])
        return on_own_axes(product if factor == 1 else product * factor, naming, axes, op.axes)
    return None


def _factor(op: Op) -> float | None:
    is_wide = op.dtype in (dtypes.FLOAT32, dtypes.FLOAT64)
    return scalar_value(op.args[1]) if op._primitive is MULTIPLY and is_wide else None


def _steps_from_repeat(op: Op) -> list[tuple[Op, Op]]:
    """Each op and its source, back to a broadcast that is later merged. Or none."""
    steps, is_merged = list[tuple[Op, Op]](), False
    while len(steps) < _MAX_STEPS:
        is_widening = (
            isinstance(op._primitive, Cast) and dtypes.widened(op.args[0].dtype) == op.dtype
        )
        if (source := op.args[0] if is_widening or _factor(op) else viewed(op)) is None:
            break
        steps.append((op, source))
        is_merged |= isinstance(op._primitive, Merge)
        if isinstance(op._primitive, Broadcast) and op.axes._size != source.axes._size:
            return steps if is_merged else []
        op = source
    return []
