"""Rewrites that keep long float32 sums accurate where the card's kernels do not."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.sparse import SparseDot
from ngraph_ir.op_graph.summing import SHORT_PRODUCT
from ngraph_ir.transformers.passes.rewriting import rule


@rule(SparseDot)
def long_sparse_product_in_float64(op: Op) -> Op | None:
    """A float32 product that may sum many terms -> the same in float64."""
    matrix, dense = op.args
    if op.dtype != FLOAT32 or dense.axes[0]._extent <= SHORT_PRODUCT:
        return None
    return converted(Op(op._primitive, matrix, converted(dense, FLOAT64)), FLOAT32)
