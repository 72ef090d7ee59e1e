"""Elementwise functions and casts, in the layout of their largest operand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ngraph_ir.onnx_export import formulas
from ngraph_ir.onnx_export.layouts import Value, aligned, completed, placed
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.rules.reductions import as_mean
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import FLOAT64, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.symbolic import hint, product

_OPS = {
    **{"add": "Add", "subtract": "Sub", "divide": "Div", "negative": "Neg"},
    **{"floor": "Floor", "ceil": "Ceil", "round": "Round", "sqrt": "Sqrt", "exp": "Exp"},
    **{"log": "Log", "sin": "Sin", "tanh": "Tanh"},
    **{"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater"},
    **{"greater_equal": "GreaterOrEqual", "and": "And", "or": "Or", "not": "Not"},
    **{"isnan": "IsNaN", "xor": "BitwiseXor", "select": "Where"},
}
# Runtimes have these only up to float32. In float64 they are composed.
_NARROW_OPS = {name: name.title() for name in ("atan", "asin", "acos", "sinh", "cosh")}
_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "not_equal": lambda b, x, y: b.map("Not", b.map("Equal", x, y)),
    "multiply": formulas.multiply,
    "relu": formulas.relu,
    "shift_right": lambda b, x, y: b.map("BitShift", x, y, direction="RIGHT"),
    "maximum": partial(formulas.extreme, "Max"),
    "minimum": partial(formulas.extreme, "Min"),
    "absolute": formulas.absolute,
    "sign": formulas.sign,
    "mod": formulas.mod,
    "floordivide": formulas.floordivide,
    "power": formulas.power,
    "expm1": formulas.expm1,
    "log1p": formulas.log1p,
    "cos": formulas.cos,
    "tan": formulas.tan,
    "sigmoid": formulas.sigmoid,
    "erf": formulas.erf,
}


def joint_dims(values: Sequence[Value], axes: Axes) -> list[Axis | None]:
    """Those of the operand that would cost most to move, with what the others add."""

    def weight(value: Value) -> tuple[int, bool, int]:
        return len(value.stored), not value.tensor.is_weight, hint(product(value.tensor.shape))

    stored = [axis for value in values for axis in value.stored]
    return completed(max(values, key=weight).dims, stored, axes)


@lowers(Elementwise)
def _elementwise(lowering: Lowering, op: Op, primitive: Elementwise) -> Value | Op | None:
    b, name = lowering.b, primitive.name
    op_type = _OPS.get(name) or (_NARROW_OPS.get(name) if op.dtype != FLOAT64 else None)
    if op_type is None and name not in _FORMULAS:
        return primitive.expand(*op.args)
    values = [lowering[arg] for arg in op.args]
    dims = joint_dims(values, op.axes)
    operands = [b.cast(aligned(b, x, dims), widened(x.tensor.dtype)) for x in values]
    result = b.map(op_type, *operands) if op_type else _FORMULAS[name](b, *operands)
    return placed(b.cast(result, op.dtype), dims[len(dims) - len(result.shape) :], op.axes)


@lowers(Cast)
def _cast(lowering: Lowering, op: Op, primitive: Cast) -> Value:
    x = lowering[op.args[0]]
    return as_mean(lowering, op) or placed(
        formulas.converted(lowering.b, x.tensor, op.dtype), x.dims, op.axes
    )
