"""BERT's first layer: the sum of three embeddings, normalised."""

from __future__ import annotations

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.ops.norms import layer_normalization
from ngraph_ir.importers.onnx.ops.quantization import dequantize
from ngraph_ir.importers.onnx.ops.runtime.operands import plus
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.dtypes import INT32, widened
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted


def _rows(table: Op, ids: Op) -> Op:
    return ps.gather(table, ids, 0, wraps=False)


def _segment_rows(table: Op | None, ids: Op | None) -> Op | None:
    if (table is None) != (ids is None):
        raise ModelError("segment ids and their embedding must be given together")
    return None if table is None or ids is None else _rows(table, ids)


def _token_counts(ids: Op, mask: Op | None) -> Op:
    counted = ps.full_like(ids, 0) if mask is None else ng.equal(mask, 1)
    return ps.reduce(ng.sum, converted(counted, INT32), 1)


@runtime_op("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Op,
    segment_ids: Op | None,
    words: Op,
    positions: Op,
    segments: Op | None,
    gamma: Op,
    beta: Op,
    mask: Op | None = None,
    position_ids: Op | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Op, Op, Op]:
    """`mask_index_type` only tells shape inference whether the second output is there."""
    total = plus(
        converted(_rows(words, ids), widened(words.dtype)),
        _rows(positions, ps.iota(ps.shape(ids)[1]) if position_ids is None else position_ids),
        _segment_rows(segments, segment_ids),
    )
    result = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    return converted(result, gamma.dtype), _token_counts(ids, mask), converted(total, gamma.dtype)


@runtime_op("QEmbedLayerNormalization", settings=range(8, 13))
def quantized_embed_layer_normalization(
    ids: Op,
    segment_ids: Op | None,
    words: Op,
    positions: Op,
    segments: Op | None,
    gamma: Op,
    beta: Op,
    mask: Op | None,
    word_scale: Op,
    position_scale: Op,
    segment_scale: Op | None,
    gamma_scale: Op,
    beta_scale: Op,
    word_zero: Op,
    position_zero: Op,
    segment_zero: Op | None,
    gamma_zero: Op,
    beta_zero: Op,
    *,
    epsilon: float = 1e-12,
) -> tuple[Op, Op]:
    total = plus(
        dequantize(_rows(words, ids), word_scale, word_zero),
        dequantize(_rows(positions, ps.iota(ps.shape(ids)[1])), position_scale, position_zero),
    )
    if (rows := _segment_rows(segments, segment_ids)) is not None:
        if segment_scale is None:
            raise ModelError("the segments' embedding has no scale")
        total = plus(total, dequantize(rows, segment_scale, segment_zero))
    gain, shift = (
        dequantize(gamma, gamma_scale, gamma_zero),
        dequantize(beta, beta_scale, beta_zero),
    )
    return layer_normalization(total, gain, shift, epsilon=epsilon)[0], _token_counts(ids, mask)
