"""Attention in which heads share keys and values, over a cache that each row fills by itself."""

from __future__ import annotations

import math

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.known import OneLength
from ngraph_ir.importers.onnx.ops.norms import rms_normalization
from ngraph_ir.importers.onnx.ops.runtime.heads import mixed, scores_of, split_heads
from ngraph_ir.importers.onnx.ops.runtime.operands import plus, refuse_inputs, require_default
from ngraph_ir.importers.onnx.ops.runtime.rotary import counted_from, rotated
from ngraph_ir.importers.onnx.registry import runtime_op
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.symbolic import Length, differ, exceeds, greatest


@runtime_op("GroupQueryAttention")
def group_query_attention(
    query: Op,
    key: Op | None,
    value: Op | None,
    past_key: Op | None,
    past_value: Op | None,
    seqlens_k: Op,
    total: OneLength,
    cos: Op | None = None,
    sin: Op | None = None,
    position_ids: Op | None = None,
    attention_bias: Op | None = None,
    head_sink: Op | None = None,
    k_scale: Op | None = None,
    v_scale: Op | None = None,
    q_norm_weight: Op | None = None,
    k_norm_weight: Op | None = None,
    query_seqlens: Op | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> tuple[Op, Op, Op]:
    """Row `b` of the batch has `seqlens_k[b] + 1` tokens after this step, and none over `total`."""
    refuse_inputs(k_scale=k_scale, v_scale=v_scale)
    require_default("k_quant_type", k_quant_type, "NONE")
    require_default("v_quant_type", v_quant_type, "NONE")
    require_default("qk_output", qk_output)
    queries, keys, values = _by_head(query, key, value, num_heads, kv_num_heads)
    if q_norm_weight is not None:
        queries = rms_normalization(queries, q_norm_weight, epsilon=qk_norm_epsilon)
    if k_norm_weight is not None:
        keys = rms_normalization(keys, k_norm_weight, epsilon=qk_norm_epsilon)

    tokens, reserved = ps.shape(queries)[2], 0 if past_key is None else ps.shape(past_key)[2]
    starts, ends = _spans(seqlens_k, query_seqlens, tokens, total)
    # The position of the token in the cache's first row.
    oldest = ps.full_like(starts, 0)
    if sliding_window_cache:
        refuse_inputs(attention_bias=attention_bias)
        oldest = _evicted(starts, reserved, local_window_size)
    filled = starts - oldest
    filled = required(
        filled, filled <= ps.length_op(reserved), "past_key is too short for seqlens_k"
    )
    positions = counted_from(starts, queries)
    if do_rotary:
        if cos is None or sin is None:
            raise ModelError("do_rotary needs the tables of cosines and sines")
        angles = positions if position_ids is None else position_ids
        if position_ids is not None and query_seqlens is None:
            # Of a first prompt's positions, only the very first counts.
            is_first = ng.equal(ps.length_op(total), ps.length_op(tokens))
            following = counted_from(ps.index(position_ids, [0, 0]), queries)
            angles = ps.select(is_first, following, position_ids)
        queries, keys = (rotated(x, angles, cos, sin, rotary_interleaved) for x in (queries, keys))
    length = reserved + tokens if sliding_window_cache else greatest(total, reserved)
    keys, values = present = [
        _appended(past, new, filled, length)
        for past, new in ((past_key, keys), (past_value, values))
    ]
    if sliding_window_cache:
        dropped = _evicted(ends, reserved, local_window_size) - oldest
        kept = ps.elementwise(ng.add, ps.unsqueeze(dropped, 1), ps.iota(reserved))
        kept = ng.minimum(kept, ps.length_op(length - 1))
        present = [ps.gather(each, kept, 2, batch_dims=1, wraps=False) for each in present]
    else:
        keys, values = (ps.slice_along(each, 2, 0, total) for each in present)

    scores = scores_of(queries, keys, scale)
    if softcap > 0:
        scores = softcap * ng.tanh(scores / softcap)
    places = ps.elementwise(ng.add, ps.unsqueeze(oldest, [1, 2, 3]), ps.iota(ps.shape(keys)[2]))
    visible = _visible(positions, places, ends, causal, local_window_size)
    hidden: Op | float = -math.inf
    if local_window_size > 0:
        # A query of the padding may have no key in its window. It gives zeros, and no NaN.
        sees_any = ps.reduce(ng.sum, converted(visible, INT64), 3, keep_dims=True) > 0
        hidden = ng.where(sees_any, -math.inf, ps.constant(0, scores.dtype))
    scores = ps.select(visible, plus(scores, attention_bias), hidden)
    if head_sink is None and smooth_softmax == 1:
        head_sink = ps.constant([0], scores.dtype)
    weights = ps.softmax(scores, 3) if head_sink is None else _softmax_with_sink(scores, head_sink)
    if local_window_size > 0:
        weights = ps.select(visible, weights, 0)
    return mixed(weights, values, query.dtype), present[0], present[1]


def _by_head(query: Op, key: Op | None, value: Op | None, heads: int, shared: int) -> list[Op]:
    if shared < 1 or heads % shared:
        raise ModelError(f"{heads} heads cannot share {shared} keys and values")
    if key is None and value is None:
        return ps.split(split_heads(query, heads + 2 * shared), 1, [heads, shared, shared])
    if key is None or value is None:
        raise ModelError("key and value must be given together")
    if differ(ps.shape(key)[1], ps.shape(query)[1]):
        raise UnsupportedError("more or fewer new keys than queries are not supported")
    return [split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)]


def _spans(last: Op, counts: Op | None, tokens: Length, total: Length) -> tuple[Op, Op]:
    """Where each row's new tokens start and end. A prompt's padding lies beyond its end."""
    ends = converted(ps.reshape(last, [-1]), INT64) + 1
    if counts is None:
        starts = ng.maximum(ends - ps.length_op(tokens), 0)
    else:
        starts = ps.elementwise(ng.subtract, ends, counts)
    fits = ng.logical_and(
        ng.logical_and(ends > 0, ends <= ps.length_op(total)),
        ng.logical_and(starts >= 0, starts <= ends),
    )
    return required(starts, fits, "seqlens_k does not fit the sequence's lengths"), ends


def _evicted(counts: Op, capacity: Length, window: int) -> Op:
    """How many of these tokens a cache has dropped. When full, it drops all beyond the window."""
    if window < 1 or exceeds(window, capacity):
        raise ModelError(f"a cache of {capacity} tokens cannot slide by a window of {window}")
    step = ps.length_op(capacity - window + 1)
    return (ng.maximum(counts - ps.length_op(capacity), 0) + step - 1) // step * step


def _appended(past: Op | None, new: Op, starts: Op, length: Length) -> Op:
    """Each row's past up to its start, then what is new, then zeros."""
    batch, heads, tokens, width = ps.shape(new)
    pieces = [new] if past is None else [past, converted(new, past.dtype)]
    pieces.append(ps.full([batch, heads, 1, width], 0, pieces[0].dtype))
    reserved = ps.length_op(0 if past is None else ps.shape(past)[2])
    sources = ps.elementwise(
        lambda at, start: ng.where(
            at < start, at, reserved + ng.minimum(at - start, ps.length_op(tokens))
        ),
        ps.iota(length),
        ps.unsqueeze(starts, 1),
    )
    return ps.gather(ps.concat(pieces, 2), sources, 2, batch_dims=1, wraps=False)


def _visible(positions: Op, places: Op, ends: Op, causal: int, window: int) -> Op:
    """Which of the keys at `places` each query sees, as `[batch, 1, queries or 1, keys]`."""
    is_filled = ps.elementwise(ng.less, places, ps.unsqueeze(ends, [1, 2, 3]))
    if not causal:
        require_default("local_window_size", window, -1)
        return is_filled
    behind = ps.elementwise(ng.subtract, ps.unsqueeze(positions, [1, 3]), places)
    is_near = ng.logical_and(behind >= 0, behind < window) if window > 0 else behind >= 0
    return ps.elementwise(ng.logical_and, is_filled, is_near)


def _softmax_with_sink(scores: Op, sinks: Op) -> Op:
    """Each head has one more score, whose share is dropped."""
    sinks = ps.reshape(converted(sinks, scores.dtype), [-1, 1, 1])
    excess = ps.elementwise(ng.subtract, ps.reduce(ng.logsumexp, scores, 3, keep_dims=True), sinks)
    return ps.elementwise(ng.multiply, ps.softmax(scores, 3), ng.sigmoid(excess))
