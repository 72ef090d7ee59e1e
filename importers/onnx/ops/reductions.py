"""Reductions, running totals and softmax."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ngraph_ir import language as ng
from ngraph_ir.importers import norms
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.known import Int, Ints
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.axes import Axes
from ngraph_ir.op_graph.dtypes import (
    FLOAT64,
    INT64,
    is_float,
    widened,
)
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


def _log_sum_exp(x: Op, over: Axes) -> Op:
    if over._is_empty():
        return ng.log(ng.sum(x, over))
    return ng.logsumexp(x, over)


def _wide(x: Op) -> Op:
    return converted(x, widened(x.dtype) if is_float(x.dtype) else FLOAT64)


_REDUCTIONS: dict[str, Callable[[Op, Axes], Op]] = {
    "ReduceSum": ng.sum,
    "ReduceProd": ng.prod,
    "ReduceMax": ng.max,
    "ReduceMin": ng.min,
    "ReduceL1": ng.L1_norm,
    "ReduceSumSquare": ng.squared_L2,
    "ReduceMean": lambda x, over: ng.mean(_wide(x), over),
    "ReduceL2": lambda x, over: norms.euclidean(_wide(x), over),
    "ReduceLogSum": lambda x, over: ng.log(ng.sum(_wide(x), over)),
    "ReduceLogSumExp": lambda x, over: _log_sum_exp(_wide(x), over),
}


@onnx_op(*_REDUCTIONS)
def reduce(
    x: Op, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, node: Call
) -> Op:
    places = axes or ([] if noop_with_empty_axes else None)
    return converted(
        ps.reduce(_REDUCTIONS[node.source.op_type], x, places, bool(keepdims)), x.dtype
    )


@onnx_op("ArgMax", "ArgMin")
def arg_extreme(
    x: Op, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Call
) -> Op:
    function = ng.argmax if node.source.op_type == "ArgMax" else ng.argmin
    source = ps.flip(x, axis) if select_last_index else x
    found = converted(ps.reduce(function, source, axis, bool(keepdims)), INT64)
    return ps.length_op(ps.shape(x)[axis] - 1) - found if select_last_index else found


@onnx_op("CumSum")
def cumulative_sum(x: Op, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Op:
    return ps.cumsum(x, axis, bool(exclusive), bool(reverse))


@onnx_op("CumProd")
def cumulative_product(x: Op, axis: Int, *, exclusive: int = 0, reverse: int = 0) -> Op:
    return ps.cumprod(x, axis, bool(exclusive), bool(reverse))


def log_softmax(x: Op, over: Axes) -> Op:
    """The largest term's 1 is left out of the sum, so that a result near 0 keeps its digits."""
    if over._is_empty():
        return x
    shifted = _wide(x) - ng.stop_gradient(ng.max(ps.never_empty(x, over), over.names))
    is_top = ng.equal(shifted, 0)
    rest = ng.sum(ng.where(is_top, ng.expm1(shifted), ng.exp(shifted)), over)
    return converted(shifted - ng.log1p(rest + (ng.sum(is_top, over) - 1)), x.dtype)


def _hardmax(x: Op, over: Axes) -> Op:
    padded = ps.never_empty(x, over)
    flat = functools.reduce(
        lambda at, axis: at * ng.tensor_size(padded, axis.name) + ng.arange(axis),
        over,
        ps.constant(0),
    )
    return ng.broadcast(ng.equal(flat, ng.argmax(padded, over.names), dtype=x.dtype), x.axes)


_NORMALISERS: dict[str, Callable[[Op, Axes], Op]] = {
    "Softmax": ng.softmax,
    "LogSoftmax": log_softmax,
    "Hardmax": _hardmax,
}


@onnx_op(*_NORMALISERS)
def softmax_trailing(x: Op, *, axis: int = 1, node: Call) -> Op:
    """Up to opset 12, `axis` and all later dimensions are normalised together."""
    return _NORMALISERS[node.source.op_type](x, x.axes[ps.dimension(axis, ps.rank(x)) :])


@onnx_op(*_NORMALISERS, since=13)
def softmax_single(x: Op, *, axis: int = -1, node: Call) -> Op:
    return _NORMALISERS[node.source.op_type](x, ps.axes_at(x, axis))
