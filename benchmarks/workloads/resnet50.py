"""Inference with ResNet-50, imported from ONNX."""

import numpy as np

from harness import pretrained

SIZES = {"standard": {"batch": 1}, "awkward": {"batch": 3}}


def make_data(rng: np.random.Generator, batch: int) -> pretrained.Data:
    images = rng.standard_normal((batch, 3, 224, 224), np.float32)
    return pretrained.model_path("resnet50"), {"pixel_values": images}


with_ngraph_ir = pretrained.with_ngraph_ir
with_free_lengths = pretrained.with_free_lengths
with_free_sides = pretrained.with_free_sides
with_onnxruntime = pretrained.with_onnxruntime
with_openvino = pretrained.with_openvino
