"""Exports a model to ONNX: `python export_onnx.py NAME PATH`."""

import sys
from collections.abc import Callable
from typing import Any

# It also keeps `transformers` from loading a torchvision that does not fit this PyTorch.
import detectors
import torch
import transformers


def _save(
    model: torch.nn.Module,
    call: Callable[..., Any],
    inputs: dict[str, tuple[torch.Tensor, dict[int, str]]],
    outputs: list[str],
    path: str,
) -> None:
    """`inputs` has an example of each argument of `call`, and the names of its free dimensions."""

    class Exported(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return call(*values)

    examples, free = zip(*inputs.values(), strict=True)
    torch.onnx.export(
        Exported().eval(),
        examples,
        path,
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=(free,),
        external_data=False,
    )


def _mobilenet_v2() -> torch.nn.Module:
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


def _export_image_classifier(name: str, path: str) -> None:
    if name.startswith("resnet50"):
        model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    else:
        model = _mobilenet_v2()
    free = {0: "batch"} | ({2: "height", 3: "width"} if name.endswith("_any_size") else {})
    inputs = {"pixel_values": (torch.zeros(2, 3, 224, 224), free)}
    _save(model, lambda images: model(images).logits, inputs, ["logits"], path)


def _export_distilgpt2(path: str) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def call(tokens: Any, mask: Any) -> Any:
        return model(tokens, attention_mask=mask, use_cache=False).logits

    inputs = {
        name: (torch.ones(2, 8, dtype=torch.int64), {0: "batch", 1: "sequence"})
        for name in ("input_ids", "attention_mask")
    }
    _save(model, call, inputs, ["logits"], path)


def _export_llama(path: str) -> None:
    """The weights are random. Each layer's keys and values go in as `past` and out as `present`."""
    config = transformers.LlamaConfig(
        vocab_size=8192,
        hidden_size=640,
        intermediate_size=1728,
        num_hidden_layers=10,
        num_attention_heads=10,
        num_key_value_heads=2,
    )
    model = transformers.LlamaForCausalLM(config)

    def call(tokens: Any, mask: Any, positions: Any, *past: Any) -> Any:
        cache = transformers.DynamicCache(config=config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = model(tokens, mask, positions, cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    parts = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    shape = 3, config.num_key_value_heads, 5, config.head_dim
    inputs = {
        "input_ids": (torch.ones(3, 8, dtype=torch.int64), {0: "batch", 1: "sequence"}),
        "attention_mask": (torch.ones(3, 5 + 8, dtype=torch.int64), {0: "batch", 1: "total"}),
        "position_ids": (torch.arange(5, 5 + 8).repeat(3, 1), {0: "batch", 1: "sequence"}),
        **{f"past.{part}": (torch.zeros(shape), {0: "batch", 2: "past"}) for part in parts},
    }
    _save(model, call, inputs, ["logits", *(f"present.{part}" for part in parts)], path)


def export(name: str, path: str) -> None:
    torch.manual_seed(0)
    if name == "faster_rcnn":
        detectors.export(detectors.faster_rcnn(), path, detectors.picture(240, 320))
    elif name == "llama":
        _export_llama(path)
    elif name == "distilgpt2":
        _export_distilgpt2(path)
    else:
        _export_image_classifier(name, path)


if __name__ == "__main__":
    export(*sys.argv[1:])
