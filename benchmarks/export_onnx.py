"""Exports a model to ONNX: `python -I export_onnx.py NAME PATH`."""

import sys
from typing import Any

import torch
import transformers


def _image_classifier(name: str) -> torch.nn.Module:
    if name == "resnet50":
        return transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    # Shifts keep a random net from amplifying its rounding errors.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.bias, 0.5, 1.5)
    # One pass in training mode sets the batch norms' statistics, so that values keep their scale.
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def export(name: str, path: str) -> None:
    if name in ("resnet50", "mobilenet_v2"):
        model = _image_classifier(name)
        inputs, options = {"pixel_values": torch.zeros(2, 3, 224, 224)}, {}
        free = {0: "batch"}
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        tokens = torch.ones(2, 8, dtype=torch.int64)
        inputs = {"input_ids": tokens, "attention_mask": tokens.clone()}
        options, free = {"use_cache": False}, {0: "batch", 1: "sequence"}

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return self.model(**dict(zip(inputs, values, strict=True)), **options).logits

    torch.onnx.export(
        Logits().eval(),
        tuple(inputs.values()),
        path,
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_shapes=(tuple(free for _ in inputs),),
        external_data=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
