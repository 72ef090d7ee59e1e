"""Attention whose scores and probabilities pass through subgraphs."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.onnx.types import dtype_of
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import widened
from ngraph_ir.op_graph.op import Op


@onnx_op("ai.onnx.preview.FlexAttention")
def flex_attention(
    q: Op,
    k: Op,
    v: Op,
    *,
    prob_mod: Subnet | None = None,
    scale: float | None = None,
    score_mod: Subnet | None = None,
    softmax_precision: int = 0,
    node: Call,
) -> Op:
    if {ps.rank(x) for x in (q, k, v)} != {4}:
        raise ModelError(f"expected ranks of 4, not the shapes {[ps.shape(x) for x in (q, k, v)]}")
    working = dtype_of(softmax_precision) if softmax_precision else widened(q.dtype)
    batch, heads, length, width = ps.shape(q)

    def by_group(x: Op, shared: Op, transposed: bool) -> Op:
        """A product for each head of `x`. Neighbouring heads use the same head of `shared`."""
        groups = ps.shape(shared)[1]
        x = ps.reshape(x, [batch, groups, heads // groups, length, ps.shape(x)[-1]])
        y = ps.matmul(x, ps.unsqueeze(ng.cast(shared, x.dtype), 2), transpose_b=transposed)
        return ps.reshape(y, [batch, heads, length, ps.shape(y)[-1]])

    def modified(x: Op, body: Subnet | None) -> Op:
        return x if body is None else node.run(body, [x])[0]

    scores = by_group(ng.cast(q, widened(q.dtype)), k, transposed=True)
    scores = scores * (ng.rsqrt(ps.length_op(width, scores.dtype)) if scale is None else scale)
    shares = modified(ps.softmax(modified(ng.cast(scores, working), score_mod), -1), prob_mod)
    result = by_group(ng.cast(shares, widened(q.dtype)), v, transposed=False)
    return ps.named(ng.cast(result, q.dtype), [*ps.names(q)[:3], ps.names(v)[3]])
