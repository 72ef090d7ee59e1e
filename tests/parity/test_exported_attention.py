"""Attention as exporters write it never stores its scores, and agrees with ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest
import torch
from hugging_face import imported
from onnx_runtime import assert_agree, one_node

from ngraph_ir.importers import load_model

imported("benchmarks", "detectors")
functional = torch.nn.functional
LENGTH = 2000
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def assert_fused(model, *feeds):
    assert_agree(model, *feeds)
    computation = load_model(model).computation(feeds[-1])
    computation(*feeds[-1].values())
    assert computation.stats.arena_bytes < LENGTH * LENGTH
    assert "keys from" in computation.ir("loops")


class Attention(torch.nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.spelling, self.layer = spelling, torch.nn.MultiheadAttention(32, 4, batch_first=True)

    def forward(self, x):
        h, ones = x.unflatten(2, (4, 8)).transpose(1, 2), torch.ones(x.shape[1], x.shape[1])
        if self.spelling == "grouped":
            k, v = h[:, :2] * 2, h[:, 2:]
            return functional.scaled_dot_product_attention(h, k, v, is_causal=True, enable_gqa=True)
        if self.spelling == "padded":
            return self.layer(x, x, x, x[..., 0] > 2, need_weights=False)[0]
        if self.spelling == "merged heads":
            return self.layer(x, x, x, attn_mask=ones.triu(1).bool())[0]
        scores = torch.einsum("bhsd,bhtd->bhst", h, h / 3).masked_fill(ones.tril() == 0, -np.inf)
        return torch.einsum("bhst,bhtd->bshd", scores.softmax(-1), h)


@pytest.mark.parametrize("spelling", ["grouped", "padded", "merged heads", "einsum"])
def test_exports_of_pytorch(spelling):
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(
            Attention(spelling).eval(),
            (torch.zeros(2, 9, 32),),
            input_names=["x"],
            dynamic_shapes=[{0: "batch", 1: "tokens"}],
            verbose=False,
        )
    assert_fused(exported.model_proto, {"x": normal(2, 21, 32)}, {"x": normal(1, LENGTH, 32)})


def test_the_standard_op():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 23]>
        g (float[b, 4, s, 8] q, float[b, 2, s, 8] k, float[b, 2, s, 8] v) => (float[b, 4, s, 8] y)
        { y = Attention <is_causal = 1, softcap = 9.0> (q, k, v) }""")
    heads = {"q": 4, "k": 2, "v": 2}
    assert_fused(model, {name: normal(1, n, LENGTH, 8) for name, n in heads.items()})


@pytest.mark.parametrize("window", [-1, 100])
def test_grouped_query_attention(window):
    feed = {"q": normal(1, LENGTH, 64), "k": normal(1, LENGTH, 32), "v": normal(1, LENGTH, 32)}
    lengths = {"last": np.int32([LENGTH - 1]), "total": np.array(LENGTH, np.int32)}
    model = one_node(
        "com.microsoft.GroupQueryAttention",
        feed | {"past_key": None, "past_value": None} | lengths,
        ("y", "present_key", "present_value"),
        opset=1,
        stored=["total"],
        num_heads=4,
        kv_num_heads=2,
        local_window_size=window,
    )
    assert_fused(model, feed | {"last": lengths["last"]})
