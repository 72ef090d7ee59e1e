"""Grouped heads, rotary positions and windows against PyTorch and Hugging Face, with gradients."""

import numpy as np
import pytest
import torch
from hugging_face import llama
from numpy.testing import assert_allclose

import ngraph_ir as ng
from ngraph_ir import nn

HEADS, SIZE, WIDTH, BASE = 6, 8, 20, 500.0


def in_torch(x, w, real, causal, window):
    q, k, v = (torch.einsum("hsf,ntf->nhts", each, x) for each in w[:3])
    at = torch.arange(x.shape[1])
    rope = {"rope_type": "default", "rope_theta": BASE}
    angles = llama.LlamaRotaryEmbedding(llama.LlamaConfig(head_dim=SIZE, rope_parameters=rope))(
        x, at[None]
    )
    q, k = llama.apply_rotary_pos_emb(q, k, *angles)
    distance = at[:, None] - at
    seen = (distance.abs() < (window or len(at))) & ((distance >= 0) | (not causal))
    y = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, seen & real[:, None, None], enable_gqa=True
    )
    return torch.einsum("fhs,nhts->ntf", w[3], y)


@pytest.mark.parametrize("kv_heads", [1, 2, 6])
@pytest.mark.parametrize(("causal", "window"), [(True, None), (True, 17), (False, 5)])
def test_results_and_gradients(kv_heads, causal, window):
    np.random.seed(0)
    options = {"kv_heads": kv_heads, "rotary": nn.Rotary(BASE), "window": window}
    layer = nn.MultiHeadAttention(HEADS, SIZE, bias_init=None, causal=causal, **options)
    x = ng.placeholder({"N": None, "REC": None, "F": WIDTH})
    mask = ng.placeholder(x.axes[:2], bool)
    y = layer(x, mask=mask)
    weights = [layer.variables[f"{role}/linear/W"] for role in ("query", "key", "value", "output")]
    slopes = ng.deriv(ng.sum(y * y, out_axes=()), [x, *weights])
    transformer = ng.transformers.make_transformer()
    run = transformer.computation([y, *slopes], x, mask)
    for steps in 150, 33:
        values = np.random.randn(3, steps, WIDTH).astype(np.float32)
        real = np.random.rand(3, steps) < 0.8
        given = [values, *map(transformer.get, weights)]
        given = [torch.tensor(each, requires_grad=True) for each in given]
        expected = in_torch(given[0], given[1:], torch.tensor(real), causal, window)
        expected = [expected, *torch.autograd.grad(expected.square().sum(), given)]
        for got, wanted in zip(run(values, real), expected, strict=True):
            assert_allclose(got, wanted.detach(), atol=1e-4 * wanted.abs().max().item())
