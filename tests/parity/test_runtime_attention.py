"""ONNX Runtime's attention ops against its own kernels."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_runtime import assert_agree
from runtime_ops import check, codes, model_of, normal, rng, seeded  # noqa: F401

from ngraph_ir.importers import load_model

# The batch, the new tokens, and the earlier ones.
SIZES = [(2, 5, 3), (3, 7, 4)]
MASKS = {
    "none": lambda n, s, t: None,
    "ends": lambda n, s, t: rng.integers(1, t, n, np.int32),
    "ends and starts": lambda n, s, t: np.int32([*rng.integers(3, t, n), *rng.integers(0, 3, n)]),
    "keys": lambda n, s, t: np.int32(rng.random((n, t)) < 0.7) | np.eye(1, t, dtype=np.int32),
    "pairs": lambda n, s, t: np.int32(rng.random((n, s, t)) < 0.7) | np.eye(1, t, dtype=np.int32),
}


def given(**arrays):
    return {name: value for name, value in arrays.items() if value is not None}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("has_past", [False, True])
def test_attention(mask, has_past):
    calls = [
        given(
            x=normal(n, s, 6),
            mask=MASKS[mask](n, s, s + p * has_past),
            past=normal(2, n, 2, p, 4) if has_past else None,
        )
        for n, s, p in SIZES
    ]
    stored = {"w": normal(6, 24), "b": normal(24)}
    causal = has_past and mask != "ends and starts"
    outputs = "y present" if has_past else "y"
    check(
        "Attention", "x w b mask past", calls, stored, outputs, num_heads=2, unidirectional=causal
    )


def test_attention_with_a_bias_a_scale_and_wider_values():
    calls = [
        {"x": normal(n, s, 6), "mask": MASKS["keys"](n, s, s), "bias": normal(1, 2, s, s)}
        for n, s, _ in SIZES
    ]
    stored = {"w": normal(6, 28), "b": normal(28)}
    options = {"qkv_hidden_sizes": [8, 8, 12], "scale": 0.3, "mask_filter_value": -2.0}
    check("Attention", "x w b mask past bias", calls, stored, num_heads=2, **options)


@pytest.mark.parametrize("causal", [0, 1])
def test_rows_of_which_nothing_is_visible(causal):
    calls = [{"x": normal(2, 4, 6), "mask": np.int32([[0, 0, 1, 1], [0, 0, 0, 0]])}]
    stored = {"w": normal(6, 24) / 3, "b": normal(24)}
    # Scores that lie near -10,000 have three decimals left.
    check("Attention", "x w b mask", calls, stored, atol=2e-3, num_heads=2, unidirectional=causal)


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantised_attention(columns):
    calls = [
        {
            "x": codes(np.uint8, n, s, 6),
            "mask": MASKS["ends"](n, s, s + p),
            "past": normal(2, n, 2, p, 4),
        }
        for n, s, p in SIZES
    ]
    stored = {
        "w": codes(np.int8, 6, 24) // 2,
        "b": normal(24),
        "xs": np.float32(0.01),
        "ws": np.float32(rng.uniform(0.01, 0.02, columns)),
        "xz": np.uint8(120),
        "wz": codes(np.int8, *columns) // 16,
    }
    order = "x w b xs ws mask xz wz past"
    check("QAttention", order, calls, stored, "y present", num_heads=2, unidirectional=1)


MULTI_HEAD = "q k v b mask bias past_k past_v"


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "pairs"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention_with_a_past(mask, causal):
    calls = [
        given(
            **{name: normal(n, s, 8) for name in "qkv"},
            mask=MASKS[mask](n, s, s + p),
            bias=normal(n, 1, s, s + p),
            past_k=normal(n, 2, p, 4),
            past_v=normal(n, 2, p, 4),
        )
        for n, s, p in SIZES
    ]
    options = {"num_heads": 2, "unidirectional": causal}
    check("MultiHeadAttention", MULTI_HEAD, calls, {"b": normal(24)}, "y keys values", **options)


@pytest.mark.parametrize("by_head", [False, True])
@pytest.mark.parametrize("causal", [0, 1])
def test_cross_attention(by_head, causal):
    calls = [
        {"q": normal(n, s, 8)}
        | {name: normal(n, 2, t, 4) if by_head else normal(n, t, 8) for name in "kv"}
        for n, s, t in [(2, 3, 5), (3, 4, 7)]
    ]
    options = {"num_heads": 2, "scale": 0.7, "unidirectional": causal}
    check("MultiHeadAttention", MULTI_HEAD, calls, {"b": normal(24)}, **options)


def test_the_scores_of_multi_head_attention():
    calls = [
        {name: normal(n, s, 8) for name in "qkv"} | {"bias": normal(1, 2, s, s)}
        for n, s, _ in SIZES
    ]
    model = model_of("MultiHeadAttention", MULTI_HEAD, calls, None, "y _ _ scores", num_heads=2)
    model.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    assert_agree(model, *calls)


def tables(pairs):
    angles = normal(20, pairs)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("form", ["rows", "heads", "offset", "partial"])
def test_rotary_embedding(form, interleaved):
    calls = [
        {
            "x": normal(n, 2, s, 8) if form == "heads" else normal(n, s, 16),
            "at": np.int64([p]) if form == "offset" else rng.integers(20, size=(n, s)),
        }
        for n, s, p in SIZES
    ]
    options = {"num_heads": 2, "rotary_embedding_dim": 4} if form == "partial" else {}
    stored = tables(2 if form == "partial" else 4)
    check("RotaryEmbedding", "x at cos sin", calls, stored, interleaved=interleaved, **options)


GROUPED = "q k v past_k past_v last total cos sin at bias sink _ __ q_norm k_norm counts"


def step(lengths, tokens, reserved, packed=False):
    """`lengths` are the rows' counts of tokens after the step."""
    n = len(lengths)
    new = {"q": normal(n, tokens, 64), "k": normal(n, tokens, 32), "v": normal(n, tokens, 32)}
    return ({"q": normal(n, tokens, 128)} if packed else new) | {
        "past_k": normal(n, 2, reserved, 16),
        "past_v": normal(n, 2, reserved, 16),
        "last": np.int32(lengths) - 1,
        "total": np.array(max(lengths), np.int32),
    }


def grouped_model(calls, stored=None, **attributes):
    outputs, heads = "y keys values", {"num_heads": 4, "kv_num_heads": 2}
    return model_of("GroupQueryAttention", GROUPED, calls, stored, outputs, **heads, **attributes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": True},
        {"local_window_size": 3},
        {"softcap": 0.8, "scale": 0.4},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_prompts_and_steps_of_group_query_attention(options):
    options = dict(options)
    packed = options.pop("packed", False)
    calls = [
        step([5, 5], 5, 0, packed),
        step([6, 3, 1], 6, 0, packed),  # Prompts that are padded on the right.
        step([7, 4], 1, 6, packed),
        step([9], 4, 5, packed),
        step([4, 2], 4, 12, packed),  # Buffers that are longer than what is filled.
        step([8, 3, 5], 1, 11, packed),
    ]
    assert_agree(
        grouped_model(calls, tables(8) if "do_rotary" in options else None, **options), *calls
    )


def test_group_query_attention_with_positions_a_bias_and_sinks():
    calls = [
        step(lengths, s, p)
        | {"at": rng.integers(15, size=(len(lengths), s)), "bias": normal(1, 4, s, max(lengths))}
        for lengths, s, p in [([7, 4], 1, 6), ([9], 4, 5), ([5, 5], 5, 0)]
    ]
    assert_agree(
        grouped_model(calls, tables(8) | {"sink": normal(4)}, do_rotary=1, softcap=2.0), *calls
    )


def test_group_query_attention_on_padded_chunks():
    calls = [
        step(lengths, tokens, 12) | {"counts": np.int32(counts), "total": np.array(12, np.int32)}
        for lengths, tokens, counts in [([7, 4], 4, [4, 2]), ([3, 9, 5], 3, [3, 1, 2])]
    ]
    model = grouped_model(calls, tables(8), do_rotary=1)
    assert_agree_where_filled(model, calls, lambda call: (call["counts"], call["last"] + 1))


@pytest.mark.parametrize("capacity", [3, 5])
def test_group_query_attention_on_a_sliding_cache(capacity):
    steps = [([2, 2], 2), ([9, 9], 9), ([4, 6, 7, 8, 13], 1), ([11], 4), ([17], 8)]
    calls = [step(lengths, tokens, capacity) for lengths, tokens in steps]
    model = grouped_model(
        calls, tables(8), do_rotary=1, local_window_size=3, sliding_window_cache=1
    )

    def filled(call):
        counts = call["last"] + 1
        while (counts > capacity).any():
            counts = counts - (counts > capacity) * (capacity - 2)
        return [None] * len(counts), counts

    assert_agree_where_filled(model, calls, filled)


def assert_agree_where_filled(model, calls, filled):
    """What lies beyond each row's queries and cached tokens is unspecified."""
    net, session = load_model(model), onnxruntime.InferenceSession(model.SerializeToString())
    for call in calls:
        queries, cached = filled(call)
        outputs = net(call).values(), session.run(None, call), (queries, cached, cached)
        for output in zip(*outputs, strict=True):
            for actual, expected, count in zip(*output, strict=True):
                assert actual.shape == expected.shape
                np.testing.assert_allclose(
                    actual[..., :count, :], expected[..., :count, :], atol=1e-5
                )
    assert net.computation(calls[0]).stats.compiles == 1
