"""Pretrained models against ONNX Runtime. They are downloaded from Hugging Face on first use."""

import importlib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from ngraph_ir.importers import load_model


@pytest.fixture
def pretrained(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("harness.pretrained")


@pytest.mark.parametrize("name", ["minilm", "resnet50", "distilgpt2"])
def test_calls_and_ops_match_onnx_runtime_at_two_sizes(pretrained, name):
    path, rng = pretrained.model_path(name), np.random.default_rng(0)
    net, session = load_model(path), onnxruntime.InferenceSession(path)
    assert all(op.axes[0].is_batch for op in net.outputs.values())
    by_ops = net.transformer.computation(net.outputs, *net.inputs.values())
    for batch, tokens in (1, 16), (3, 37):
        arrays = pretrained.padded_tokens(rng, batch, tokens)
        arrays["token_type_ids"] = rng.integers(2, size=(batch, tokens))
        arrays["pixel_values"] = rng.standard_normal((batch, 3, 224, 224), np.float32)
        arrays = {key: arrays[key] for key in net.inputs}
        expected = session.run(None, arrays)
        for actual in (net(**arrays), by_ops(*arrays.values())):
            for got, wanted in zip(actual.values(), expected, strict=True):
                atol = 1e-4 * np.abs(wanted).max()
                np.testing.assert_allclose(got, wanted, rtol=0, atol=atol, strict=True)


def test_float16_minilm_is_as_close_to_float32_as_in_onnx_runtime(pretrained):
    arrays = pretrained.sentences(np.random.default_rng(0), 3, 37)
    arrays["attention_mask"][2] = 0
    path = pretrained.model_path("minilm_float16")
    (ours,) = load_model(path)(arrays).values()
    (theirs,), (exact,) = (
        onnxruntime.InferenceSession(each).run(None, arrays)
        for each in (path, pretrained.model_path("minilm"))
    )
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3 * abs(theirs).max(), strict=True)
    assert abs(ours - exact)[:2].mean() <= abs(theirs - exact)[:2].mean()
