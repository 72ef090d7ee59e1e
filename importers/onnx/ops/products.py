"""Matrix products."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.op_graph.dtypes import (
    FLOAT64,
    is_float,
)
from ngraph_ir.op_graph.op import Op


@onnx_op("MatMul")
def matmul(a: Op, b: Op) -> Op:
    return ps.matmul(a, b)


@onnx_op("Gemm")
def gemm(
    a: Op,
    b: Op,
    c: Op | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Op:
    result = ps.matmul(a, b, bool(transA), bool(transB))
    if alpha != 1:
        result = _scaled(result, alpha)
    if c is not None and beta != 0:
        result = ps.elementwise(ng.add, result, c if beta == 1 else _scaled(c, beta))
    return result if result.dtype == a.dtype else ng.cast(result, a.dtype)


def _scaled(x: Op, factor: float) -> Op:
    return (x if is_float(x.dtype) else ng.cast(x, FLOAT64)) * factor


@onnx_op("Einsum")
def einsum(*operands: Op, equation: str) -> Op:
    return ps.einsum(equation, operands)
