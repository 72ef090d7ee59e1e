"""The steps that the attention ops share, on tensors of `[batch, heads, tokens, width]`."""

from __future__ import annotations

import math

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.op_graph.dtypes import DType, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


def split_heads(x: Op, count: int) -> Op:
    """From `[batch, tokens, heads * width]`."""
    if ps.rank(x) != 3 or count < 1 or ps.shape(x)[2] % count != 0:
        raise ModelError(f"cannot split the shape {ps.shape(x)} into {count} heads")
    batch, tokens, hidden = ps.shape(x)
    return ps.move(ps.reshape(x, [batch, tokens, count, hidden // count]), 2, 1)


def merge_heads(x: Op) -> Op:
    batch, heads, tokens, width = ps.shape(x)
    return ps.reshape(ps.move(x, 1, 2), [batch, tokens, heads * width])


def scores_of(queries: Op, keys: Op, scale: float) -> Op:
    """`[batch, heads, queries, keys]`, in float32 at least. A scale of 0 is the usual one."""
    queries, keys = (converted(x, widened(x.dtype)) for x in (queries, keys))
    products = _grouped_product(queries, keys, transpose=True)
    return products * (scale or 1 / math.sqrt(int(ps.shape(queries)[3])))


def mixed(weights: Op, values: Op, dtype: DType) -> Op:
    """The weighted sums of the values, as `[batch, queries, heads * width]`."""
    sums = _grouped_product(weights, converted(values, weights.dtype), transpose=False)
    return converted(merge_heads(sums), dtype)


def _grouped_product(x: Op, shared: Op, transpose: bool) -> Op:
    """Neighbouring heads of `x` share one of the other operand, which is not repeated."""
    batch, heads, rows, width = ps.shape(x)
    groups = ps.shape(shared)[1]
    if heads == groups:
        return ps.matmul(x, shared, transpose_b=transpose)
    grouped = ps.reshape(x, [batch, groups, heads // groups, rows, width])
    product = ps.matmul(grouped, ps.unsqueeze(shared, 2), transpose_b=transpose)
    return ps.reshape(product, [batch, heads, *ps.shape(product)[3:]])
