"""Float16 graphs against ONNX Runtime, on values that float16 between the ops would ruin."""

import numpy as np
import onnx
import pytest
from onnx_runtime import assert_agree

# Two units of float16's rounding.
CLOSE = {"rtol": 2e-3, "atol": 2e-3}
HEADER = '<ir_version: 10, opset_import: ["": 23, "local": 1, "com.microsoft": 1]>\n'
FUNCTION = """<domain: "local", opset_import: ["": 23]>
power (p, along) => (q) { squares = Mul (p, p)  q = ReduceMean (squares, along) }"""


def halves(*shape, scale=1):
    return np.float16(np.random.default_rng(shape).standard_normal(shape) * scale)


def model_of(signature, body):
    model = onnx.parser.parse_model(f"{HEADER} g {signature} {{ {body} }} {FUNCTION}")
    stored = {
        **{"last": [-1], "halves": [0, 0, 2, 4], "whole": [0, 0, 8], "two": np.float16(2)},
        **{"lowest": np.float16(-65504), "gain": halves(8), "w": halves(8, 8)},
        **{"table": halves(11, 8), "places": halves(9, 8), "qkv": halves(8, 24, scale=0.3)},
        **{"bias": halves(24), "cos": np.cos(halves(16, 2)), "sin": np.sin(halves(16, 2))},
    }
    for name, value in stored.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        "s = Pow (x, two)  m = ReduceMean (s, last)  r = Sqrt (m)  y = Div (x, r)",
        """c = ReduceMean (x, last)  d = Sub (x, c)  s = Mul (d, d)  v = ReduceMean (s, last)
           r = Sqrt (v)  n = Div (d, r)  y = Mul (n, gain)""",
        "m = local.power (x, last)  r = Sqrt (m)  y = Div (x, r)",
        """s = Mul (x, x)  h = Reshape (s, halves)  r = Sqrt (h)  y = Reshape (r, whole)""",
        "a = Abs (x)  b = Sub (lowest, a)  y = Softmax (b)",
        "s = Mul (x, x)  p = MatMul (s, w)  y = Div (p, lowest)",
        "s = Mul (x, x)  f = Cast <to = 1> (s)  r = Sqrt (f)  y = Cast <to = 10> (r)",
        """f = Cast <to = 1> (x)  s = Mul (f, f)  h = Cast <to = 10> (s)  y = Sqrt (h)""",
        "s = Mul (x, x)  g = com.microsoft.QuickGelu (s)  y = Sqrt (g)",
        "s = Mul (x, x)  g = com.microsoft.FusedMatMul <alpha = 0.5> (s, w)  y = Div (g, lowest)",
        """top = ReduceMax <keepdims = 0> (x)  c = Greater (top, two)
           y = If (c) <
               then_branch = t () => (float16[n, s, 8] p) { q = Mul (x, x)  p = Sqrt (q) },
               else_branch = e () => (float16[n, s, 8] r) { r = Neg (x) }>""",
    ],
)
def test_large_values(body, optimised):
    model = model_of("(float16[n, s, 8] x) => (float16[n, s, 8] y)", body)
    calls = [{"x": halves(n, s, 8, scale=400)} for n, s in ((2, 3), (3, 5))]
    assert_agree(model, *calls, optimised=optimised, **CLOSE)


@pytest.mark.parametrize(
    "between", ["b = Identity (a)", "b = Transpose (a)", "b = Abs (a)", "b = Mul (a, two)"]
)
@pytest.mark.parametrize("dtype", ["float", "double", "int64"])
def test_which_casts_round(between, dtype):
    body = f"a = Cast <to = 10> (x)  {between}  y = Cast <to = 1> (b)"
    x = np.array([2049, 100_000], dtype.replace("float", "float32"))
    assert_agree(model_of(f"({dtype}[2] x) => (float[2] y)", body), {"x": x}, optimised=False)


CACHED = "(float16[n, s, 8] x, float16[n, 2, p, 4] k, float16[n, 2, p, 4] v) => (y, keys, values)"


@pytest.mark.parametrize(
    "attention",
    [
        'Attention <q_num_heads = 2, kv_num_heads = 2> (q, q, q, "", k, v)',
        'com.microsoft.MultiHeadAttention <num_heads = 2> (q, q, q, "", "", "", k, v)',
    ],
)
def test_attention_with_a_cache(attention):
    model = model_of(CACHED, f"q = Tanh (x)  y, keys, values = {attention}")
    sizes = (2, 3, 4), (3, 2, 5)
    calls = [
        {"x": halves(n, s, 8), "k": halves(n, 2, p, 4), "v": -halves(n, 2, p, 4)}
        for n, s, p in sizes
    ]
    assert_agree(model, *calls, **CLOSE)


def test_group_query_attention_with_a_cache():
    model = model_of(
        """(float16[1, s, 16] x, float16[1, 1, p, 16] k, int32[1] last_token, int32 total)
           => (y, keys, values)""",
        """q = Tanh (x)  y, keys, values = com.microsoft.GroupQueryAttention
           <num_heads = 1, kv_num_heads = 1> (q, q, q, k, k, last_token, total)""",
    )
    calls = [
        {"x": halves(1, s, 16), "k": halves(1, 1, p, 16)}
        | {"last_token": np.int32([s + p - 1]), "total": np.array(s + p, np.int32)}
        for s, p in ((2, 4), (3, 7))
    ]
    assert_agree(model, *calls, **CLOSE)


def test_a_layer_of_fused_ops():
    model = model_of(
        "(int32[n, s] ids, int64[n, s] at) => (y)",
        """e, count = com.microsoft.EmbedLayerNormalization (ids, "", table, places, "", gain, gain)
           r = com.microsoft.RotaryEmbedding (e, at, cos, sin)
           a = com.microsoft.Attention <num_heads = 2> (r, qkv, bias)
           n = com.microsoft.SkipLayerNormalization (a, e, gain)
           y = com.microsoft.BiasGelu (n, gain)""",
    )
    rng = np.random.default_rng(0)
    calls = [
        {"ids": rng.integers(11, size=size, dtype=np.int32), "at": rng.integers(16, size=size)}
        for size in ((2, 3), (3, 5))
    ]
    # ONNX Runtime has float16 kernels for two of these ops, which round.
    assert_agree(model, *calls, rtol=1e-2, atol=1e-2)
