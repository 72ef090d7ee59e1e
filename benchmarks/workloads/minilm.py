"""Inference with the sentence encoder all-MiniLM-L6-v2, imported from ONNX."""

import numpy as np

from harness import pretrained

SIZES = {"standard": {"batch": 1, "tokens": 128}, "awkward": {"batch": 7, "tokens": 37}}


def make_data(rng: np.random.Generator, batch: int, tokens: int) -> pretrained.Data:
    arrays = pretrained.padded_tokens(rng, batch, tokens)
    arrays["token_type_ids"] = np.zeros((batch, tokens), np.int64)
    return pretrained.model_path("minilm"), arrays


with_ngraph_ir = pretrained.with_ngraph_ir
with_onnxruntime = pretrained.with_onnxruntime
with_openvino = pretrained.with_openvino
