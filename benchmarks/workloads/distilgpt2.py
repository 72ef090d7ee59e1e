"""A forward pass of distilgpt2 to the logits of every token, imported from ONNX."""

import numpy as np

from harness import pretrained

SIZES = {"standard": {"batch": 1, "tokens": 128}, "awkward": {"batch": 1, "tokens": 77}}


def make_data(rng: np.random.Generator, batch: int, tokens: int) -> pretrained.Data:
    return pretrained.model_path("distilgpt2"), pretrained.padded_tokens(rng, batch, tokens)


with_ngraph_ir = pretrained.with_ngraph_ir
with_free_lengths = pretrained.with_free_lengths
with_onnxruntime = pretrained.with_onnxruntime
with_openvino = pretrained.with_openvino
