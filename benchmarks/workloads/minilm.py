"""Inference with the sentence encoder all-MiniLM-L6-v2, imported from ONNX."""

import numpy as np

from harness import pretrained

SIZES = {"standard": {"batch": 1, "tokens": 128}, "awkward": {"batch": 7, "tokens": 37}}


def make_data(rng: np.random.Generator, batch: int, tokens: int) -> pretrained.Data:
    return pretrained.model_path("minilm"), pretrained.sentences(rng, batch, tokens)


with_ngraph_ir = pretrained.with_ngraph_ir
with_free_lengths = pretrained.with_free_lengths
with_onnxruntime = pretrained.with_onnxruntime
with_openvino = pretrained.with_openvino
