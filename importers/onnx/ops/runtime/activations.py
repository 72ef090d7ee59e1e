"""The GELUs, and sums with a bias."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.norms import in_float32
from ngraph_ir.importers.onnx.ops.runtime.operands import plus
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.op import Op


@runtime_op("Gelu", "BiasGelu")
@in_float32
def gelu(x: Op, bias: Op | None = None) -> Op:
    return ng.gelu(plus(x, bias), False)


@runtime_op("FastGelu")
@in_float32
def fast_gelu(x: Op, bias: Op | None = None) -> Op:
    return ng.gelu(plus(x, bias), True)


@runtime_op("QuickGelu")
@in_float32
def quick_gelu(x: Op, *, alpha: float = 1.702) -> Op:
    return x * ng.sigmoid(alpha * x)


@runtime_op("BiasSplitGelu")
@in_float32
def bias_split_gelu(x: Op, bias: Op) -> Op:
    values, gates = ps.split(plus(x, bias), -1, [ps.shape(x)[-1] // 2] * 2)
    return ps.elementwise(ng.multiply, values, gelu(gates))


@runtime_op("BiasAdd")
@in_float32
def bias_add(x: Op, bias: Op, skip: Op) -> Op:
    return plus(x, bias, skip)
