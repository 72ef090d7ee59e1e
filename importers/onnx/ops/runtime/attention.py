"""Attention with a key and a value for each head, as in BERT, GPT-2 and Whisper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.onnx.ops.runtime.heads import mixed, scores_of, split_heads
from ngraph_ir.importers.onnx.ops.runtime.integer_products import matmul_integer_to_float
from ngraph_ir.importers.onnx.ops.runtime.operands import plus, refuse_inputs, require_default
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, are_equal

_OF_SCORES = ("mask_filter_value", "scale", "unidirectional")


def _visible(mask: Op, batch: Length, keys: Length) -> Op:
    """Which keys a mask of any form keeps, as `[batch, 1, 1 or queries, keys]`."""
    if ps.rank(mask) in (2, 3):
        return ps.unsqueeze(mask > 0, range(1, 5 - ps.rank(mask)))
    if ps.rank(mask) != 1:
        raise UnsupportedError(f"a mask of the shape {ps.shape(mask)} is not supported")
    places, (count,) = ps.iota(keys), ps.shape(mask)
    if are_equal(count, batch):
        return ps.elementwise(ng.less, places, ps.unsqueeze(mask, [1, 2, 3]))
    if not are_equal(count, 2 * batch):
        raise UnsupportedError(f"a mask of {count} numbers for a batch of {batch} is not supported")
    ends, starts = ps.unstack(ps.reshape(mask, [2, batch, 1, 1, 1]), 0)
    return ps.elementwise(
        lambda at, start, end: ng.logical_and(at >= start, at < end), places, starts, ends
    )


def _attended(
    new: Sequence[Op],
    past: Sequence[Op],
    mask: Op | None,
    bias: Op | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Op, Op, Op, Op]:
    """The result, all the keys and values, and the scores before the softmax."""
    queries, keys, values = new
    earlier = ps.shape(past[0])[2] if past else 0
    if past:
        pairs = zip(past, (keys, values), strict=True)
        keys, values = (ps.concat([old, converted(x, old.dtype)], 2) for old, x in pairs)
    scores = plus(scores_of(queries, keys, scale), bias)
    batch, _, rows, columns = ps.shape(scores)
    if mask is not None:
        # It is added, so a row of which nothing is visible still gives numbers.
        lowered = ps.constant(mask_filter_value, scores.dtype)
        scores = plus(scores, ng.where(_visible(mask, batch, columns), 0, lowered))
    if unidirectional:
        # The last query sees every key, even if there are more new keys than queries.
        row = ps.unsqueeze(ps.iota(rows), 1)
        is_last = ng.equal(row, ps.length_op(rows) - 1)
        reach = ng.where(is_last, ps.length_op(columns), row + ps.length_op(earlier + 1))
        scores = ps.select(ps.elementwise(ng.less, ps.iota(columns), reach), scores, -math.inf)
    return mixed(ps.softmax(scores, 3), values, queries.dtype), keys, values, scores


def _of_projections(
    projected: Op,
    mask: Op | None,
    past: Op | None,
    bias: Op | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> tuple[Op, ...]:
    """Queries, keys and values lie side by side. Past and present hold keys, and then values."""
    require_default("do_rotary", do_rotary)
    require_default("past_present_share_buffer", past_present_share_buffer)
    sizes: Sequence[Length] = qkv_hidden_sizes or [ps.shape(projected)[-1] // 3] * 3
    new = [split_heads(each, num_heads) for each in ps.split(projected, -1, sizes)]
    earlier = [] if past is None else ps.unstack(past, 0)
    result, keys, values, _ = _attended(new, earlier, mask, bias, **options)
    return (result, ps.stack([keys, values])) if sizes[1] == sizes[2] else (result,)


_OF_PROJECTIONS = (*_OF_SCORES, "num_heads", "do_rotary", "past_present_share_buffer")


@runtime_op("Attention", attributes=(*_OF_PROJECTIONS, "qkv_hidden_sizes"))
def attention(
    x: Op,
    weights: Op,
    bias: Op | None = None,
    mask: Op | None = None,
    past: Op | None = None,
    attention_bias: Op | None = None,
    past_sequence_length: Op | None = None,
    **options: Any,
) -> tuple[Op, ...]:
    refuse_inputs(past_sequence_length=past_sequence_length)
    return _of_projections(plus(ps.matmul(x, weights), bias), mask, past, attention_bias, **options)


@runtime_op("QAttention", attributes=_OF_PROJECTIONS, settings=[3, 4])
def quantized_attention(
    x: Op,
    weights: Op,
    bias: Op,
    x_scale: Op,
    weights_scale: Op,
    mask: Op | None = None,
    x_zero: Op | None = None,
    weights_zero: Op | None = None,
    past: Op | None = None,
    **options: Any,
) -> tuple[Op, ...]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weights_scale, x_zero, weights_zero, bias
    )
    return _of_projections(projected, mask, past, None, **options)


@runtime_op("MultiHeadAttention", attributes=_OF_SCORES)
def multi_head_attention(
    query: Op,
    key: Op | None = None,
    value: Op | None = None,
    bias: Op | None = None,
    mask: Op | None = None,
    attention_bias: Op | None = None,
    past_key: Op | None = None,
    past_value: Op | None = None,
    past_sequence_length: Op | None = None,
    cache_indirection: Op | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> tuple[Op, ...]:
    refuse_inputs(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    if (past_key is None) != (past_value is None):
        raise ModelError("past_key and past_value must be given together")
    new = _unpacked(query, key, value, num_heads)
    if bias is not None:
        widths = [ps.shape(each)[3] for each in new]
        biases = ps.split(bias, 0, [num_heads * width for width in widths])
        # Keys and values that come by head are those of an earlier call, and have their bias.
        for place in range(1 if key is not None and ps.rank(key) == 4 else 3):
            new[place] = plus(new[place], ps.reshape(biases[place], [num_heads, 1, widths[place]]))
    past = [each for each in (past_key, past_value) if each is not None]
    *results, scores = _attended(new, past, mask, attention_bias, **options)
    return *results, converted(scores, query.dtype)


def _unpacked(query: Op, key: Op | None, value: Op | None, heads: int) -> list[Op]:
    """Queries, keys and values by head, from any of the layouts in which they may come."""
    found = []
    for x in (each for each in (query, key, value) if each is not None):
        if ps.rank(x) == 5:
            found += ps.unstack(ps.move(x, 2, 1), 3)
        else:
            found.append(x if ps.rank(x) == 4 else split_heads(x, heads))
    if len(found) != 3:
        raise ModelError("it needs queries, keys and values, apart or packed")
    return found
