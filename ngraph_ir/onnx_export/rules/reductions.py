"""Reductions, softmax and running sums."""

from __future__ import annotations

from ngraph_ir.onnx_export.formulas import ordered
from ngraph_ir.onnx_export.layouts import Value, placed, singly, ungrouped, whole_dims
from ngraph_ir.onnx_export.lowering import Lowering, lowers
from ngraph_ir.onnx_export.nodes import Tensor
from ngraph_ir.onnx_export.shaping import Shaper
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.control.scan import Loop, Thread
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.arithmetic import DIVIDE
from ngraph_ir.op_graph.ops.leaves import Iota, Size, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, select
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.ops.recurrence import Recurrence, running_dtype
from ngraph_ir.op_graph.ops.reductions import ArgReduce, Reduce, Variance
from ngraph_ir.op_graph.ops.softmax import LogSoftmax, Softmax
from ngraph_ir.op_graph.ops.views import broadcast_to
from ngraph_ir.transformers.passes.factoring import sum_of_product_in_pairs


def _operand(lowering: Lowering, x: Op, over: Axes) -> tuple[Tensor, list[Axis | None], list[int]]:
    """`x` as it lies, its dimensions, and the places of `over` among them."""
    dims = whole_dims(lowering[x], over)
    tensor = lowering.b.cast(lowering.laid_out(x, dims), dtypes.widened(x.dtype))
    return tensor, dims, [at for at, axis in enumerate(dims) if axis in over]


@lowers(Reduce)
def _reduce(lowering: Lowering, op: Op, primitive: Reduce) -> Value | Op:
    if primitive.kind == "prod" and not dtypes.is_float(op.dtype):
        return _integer_product(op.args[0], primitive.over)
    if (in_pairs := sum_of_product_in_pairs.apply(op)) is not None:
        return broadcast_to(in_pairs, op.axes)
    b, (x, dims, over) = lowering.b, _operand(lowering, op.args[0], primitive.over)
    op_type = f"Reduce{primitive.kind.title()}"
    if primitive.kind in ("sum", "prod") or not over:
        result = b.total(x, over) if primitive.kind == "sum" else b.reduce(op_type, x, over)
    elif dtypes.is_float(x.dtype):
        probe = _nan_if_any(b, x, over)
        result = b.map("Where", b.map("IsNaN", probe), probe, b.reduce(op_type, x, over))
    else:
        result = b.reduce(op_type, ordered(b, x), over)
        result = b.map("Add", result, -(2**63)) if x.dtype == UINT64 else result
    return placed(b.cast(result, op.dtype), dims, op.axes)


def _integer_product(x: Op, over: Axes) -> Op:
    """As a loop, since ONNX Runtime multiplies integers as floats."""
    for axis in x.axes & over:
        loop, earlier = Loop(axis, reverse=False), Op(Parameter(x.axes - axis, x.dtype))
        following = broadcast_to(earlier * loop.sequence(x), earlier.axes)
        loop.carries[earlier] = Thread(filled(1, x.dtype, earlier.axes), following)
        (x,) = loop.build().finals()
    return x


def _nan_if_any(b: Shaper, x: Tensor, over: list[int]) -> Tensor:
    """Runtimes skip NaN in a maximum. A sum of magnitudes is NaN exactly if one of them is."""
    return b.reduce("ReduceL1", x, over)


def as_mean(lowering: Lowering, op: Op) -> Value | None:
    """The value of the cast that ends a float32 mean: that of a float64 sum over its count."""
    (quotient,) = op.args
    if quotient._primitive is not DIVIDE or (op.dtype, quotient.dtype) != (FLOAT32, FLOAT64):
        return None
    total, count = quotient.args
    summing = total._primitive
    if not (isinstance(summing, Reduce) and summing.kind == "sum"):
        return None
    if not all(isinstance(x._primitive, Cast) for x in (total.args[0], count)):
        return None
    (x,), size = total.args[0].args, count.args[0]._primitive
    if (
        x.dtype != FLOAT32
        or not isinstance(size, Size)
        or size.axes._size != (x.axes & summing.over)._size
    ):
        return None
    tensor, dims, over = _operand(lowering, x, summing.over)
    return placed(lowering.b.reduce("ReduceMean", tensor, over), dims, op.axes)


@lowers(Variance)
def _variance(lowering: Lowering, op: Op, primitive: Variance) -> Value:
    b, (x, dims, over) = lowering.b, _operand(lowering, op.args[0], primitive.over)
    centred = b.map("Sub", x, b.reduce("ReduceMean", x, over))
    result = b.reduce("ReduceMean", b.map("Mul", centred, centred), over)
    return placed(b.cast(result, op.dtype), dims, op.axes)


@lowers(ArgReduce)
def _arg_reduce(lowering: Lowering, op: Op, primitive: ArgReduce) -> Value:
    b, (source,) = lowering.b, op.args
    kept = [axis for axis in lowering[source].stored if axis not in primitive.over]
    x = lowering.tensor(source, [*singly(kept), list(source.axes & primitive.over)])
    x, last = ordered(b, b.cast(x, dtypes.widened(x.dtype))), len(kept)

    def first(op_type: str, x: Tensor) -> Tensor:
        return b.node(op_type, [x], x.shape[:-1], INT64, axis=last, keepdims=0)

    result = first(f"Arg{primitive.kind.title()}", x)
    if dtypes.is_float(x.dtype):
        has_nan = b.map("IsNaN", b.reshape(_nan_if_any(b, x, [last]), result.shape))
        result = b.map("Where", has_nan, first("ArgMax", b.cast(b.map("IsNaN", x), INT32)), result)
    return placed(b.cast(result, op.dtype), kept, op.axes)


@lowers(Softmax, LogSoftmax)
def _softmax(lowering: Lowering, op: Op, primitive: Softmax | LogSoftmax) -> Value | Op | None:
    if op.dtype == FLOAT64 and isinstance(primitive, LogSoftmax):
        return primitive.expand(*op.args)  # ONNX Runtime's hides NaN in float64.
    x, over = lowering[op.args[0]], primitive.over
    groups = [*singly([axis for axis in x.dims if axis not in over]), x.in_order(over)]
    rows = lowering.tensor(op.args[0], groups)
    result = lowering.b.node(type(primitive).__name__, [rows], rows.shape, axis=-1)
    return ungrouped(lowering.b, result, groups, op.axes)


@lowers(Recurrence)
def _recurrence(lowering: Lowering, op: Op, primitive: Recurrence) -> Value | Op:
    b, wide = lowering.b, running_dtype(op.dtype)
    if lowering[op.args[1]].tensor.number == 1:
        x, dims, over = _operand(lowering, op.args[0], Axes(primitive.axis))
        for at in over:
            x = b.node("CumSum", [b.cast(x, wide), b.constant(at, INT64)], x.shape)
        return placed(b.cast(x, op.dtype), dims, op.axes)
    axis = op.axes[op.axes.index(primitive.axis)]
    loop, earlier = Loop(axis, reverse=False), Op(Parameter(op.axes - axis, wide))
    term, factor = (loop.sequence(broadcast_to(converted(x, wide), op.axes)) for x in op.args)
    total = select(EQUAL(loop.sequence(Op(Iota(axis))), 0), term, term + factor * earlier)
    loop.carries[earlier] = Thread(filled(0, wide, earlier.axes), total)
    loop.stacked.append(total)
    return converted(loop.build().stack(total), op.dtype)
