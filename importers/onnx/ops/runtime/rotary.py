"""Rotary position embeddings, from tables of cosines and sines."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.ops.runtime.heads import merge_heads, split_heads
from ngraph_ir.importers.onnx.ops.runtime.operands import require_default
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.dtypes import widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


def rotated(x: Op, positions: Op, cos: Op, sin: Op, interleaved: int) -> Op:
    """`x` is `[batch, heads, tokens, width]`, and `positions` is `[batch or 1, tokens]`.

    Each column of the tables turns one pair of features. Any further features stay as they are.
    """
    *outer, width = ps.shape(x)
    pairs = ps.shape(cos)[1]
    turning, rest = ps.split(x, 3, [2 * pairs, width - 2 * pairs])
    side = 4 if interleaved else 3
    paired = ps.reshape(
        converted(turning, widened(x.dtype)), [*outer, *([pairs, 2] if interleaved else [2, pairs])]
    )
    cos, sin = (
        ps.unsqueeze(ps.gather(table, positions, 0, wraps=False), [1, side]) for table in (cos, sin)
    )
    signs = ps.constant([[-1, 1]] if interleaved else [[-1], [1]], paired.dtype)
    turned = ps.elementwise(
        lambda own, partner, cos, sin: own * cos + partner * sin,
        paired,
        ps.flip(paired, side),
        cos,
        ps.elementwise(ng.multiply, sin, signs),
    )
    whole = converted(ps.reshape(turned, ps.shape(turning)), x.dtype)
    return whole if width == 2 * pairs else ps.concat([whole, rest], 3)


def counted_from(first: Op, x: Op) -> Op:
    """The positions of the tokens of `x`, from one for each of the batch, or one for all."""
    return ps.elementwise(ng.add, ps.reshape(first, [-1, 1]), ps.iota(ps.shape(x)[2], first.dtype))


@runtime_op("RotaryEmbedding")
def rotary_embedding(
    x: Op,
    positions: Op,
    cos: Op,
    sin: Op,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Op:
    require_default("is_packed_batching", is_packed_batching)
    require_default("scale", scale, 1.0)
    by_head = x
    if ps.rank(x) != 4:
        if rotary_embedding_dim and not num_heads:
            raise ModelError("rotary_embedding_dim needs num_heads")
        by_head = split_heads(x, num_heads or int(ps.shape(x)[-1] // (2 * ps.shape(cos)[1])))
    turning = rotary_embedding_dim or ps.shape(by_head)[3]
    if 2 * ps.shape(cos)[1] != turning:
        raise ModelError(f"tables of the shape {ps.shape(cos)} cannot turn {turning} features")
    if ps.rank(positions) < 2:
        positions = counted_from(ps.reshape(positions, []), by_head)
    result = rotated(by_head, positions, cos, sin, interleaved)
    return ps.like(result if ps.rank(x) == 4 else merge_heads(result), x)
