"""Exports a pretrained model to ONNX: `python -I export_onnx.py NAME PATH`."""

import sys
from typing import Any

import torch
import transformers


def export(name: str, path: str) -> None:
    if name == "resnet50":
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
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
