"""`ngraph-ir inspect` and `bench` on real architectures, against PyTorch and ONNX Runtime."""

import importlib
import json
import warnings

import hugging_face  # noqa: F401
import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download

from ngraph_ir.cli import main

hub = importlib.import_module("transformers")


class Calling(torch.nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model.eval(), call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def exported(path, model, call, inputs):
    """`inputs` has an example and the names of the free dimensions of each."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Calling(model, call),
            tuple(example for example, _ in inputs.values()),
            path,
            input_names=list(inputs),
            dynamic_axes={name: free for name, (_, free) in inputs.items()},
            dynamo=False,
        )
    return path


def report(capsys, *line):
    capsys.readouterr()
    assert main([*map(str, line), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def checked_shapes(capsys, path):
    """Those of `bench`, which `inspect` and ONNX Runtime take too."""
    shapes = report(capsys, "bench", path, "--calls", "1")["inputs"]
    assert report(capsys, "inspect", path)["checked_shapes"] == shapes
    session = onnxruntime.InferenceSession(path)
    types = {x.name: np.int64 if "int64" in x.type else np.float32 for x in session.get_inputs()}
    session.run(None, {name: np.ones(shape, types[name]) for name, shape in shapes.items()})
    return shapes


def test_wav2vec2(tmp_path, capsys):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hub.Wav2Vec2Config(conv_dim=[16] * 7, attn_implementation="eager", **sizes)
    inputs = {"x": (torch.randn(2, 4000), [0, 1])}
    path = exported(tmp_path / "m.onnx", hub.Wav2Vec2ForCTC(config), lambda m, x: m(x)[0], inputs)
    assert checked_shapes(capsys, path) == {"x": [1, 16000]}


@pytest.mark.parametrize("total", ["past_sequence_length + 1", "total_sequence_length"])
def test_gpt2_with_a_cache(total, tmp_path, capsys):
    def step(model, ids, mask, positions, key, value):
        cache = hub.DynamicCache()
        cache.update(key, value, 0)
        out = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, cache.layers[0].keys, cache.layers[0].values

    config = hub.GPT2Config(n_embd=32, n_layer=1, n_head=2, attn_implementation="eager")
    new, past = {0: "batch", 1: "sequence_length"}, {0: "batch", 2: "past_sequence_length"}
    inputs = {
        "input_ids": (torch.ones(2, 3, dtype=torch.long), new),
        "attention_mask": (torch.ones(2, 8, dtype=torch.long), {0: "batch", 1: total}),
        "position_ids": (torch.arange(5, 8).expand(2, 3), new),
        **{f"past_key_values.0.{x}": (torch.randn(2, 2, 5, 16), past) for x in ("key", "value")},
    }
    path = exported(tmp_path / "m.onnx", hub.GPT2LMHeadModel(config), step, inputs)
    cached = [1, 2, 127, 16]
    assert [*checked_shapes(capsys, path).values()] == [[1, 1], [1, 128], [1, 1], cached, cached]


def test_minilm_in_8_bits_has_the_parameters_of_its_float_form(capsys):
    plain, quantized = (
        report(capsys, "inspect", hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx"))
        for name in ("model", "model_quantized")
    )
    assert quantized["parameter_count"] == plain["trainable_count"] == 22_565_376
    assert quantized["trainable_count"] < 10**5 and quantized["runs"]
