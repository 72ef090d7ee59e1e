"""Decodes with a 10-layer Llama, whose key/value cache is in its inputs and outputs.

Its weights are random, so near ties would send the engines different ways. They are therefore fed
the same tokens, whatever they predict.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness import pretrained
from harness.pretrained import Model

TARGET = 1.15
PROMPT_LENGTHS, NEW_TOKENS = [23, 9, 120, 57], 100
# As `export_onnx.py` makes the model.
VOCABULARY, LAYERS, EMPTY_SHAPE = 8192, 10, (1, 2, 0, 64)
CACHED = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]

# The position of the first token, and the tokens.
Call = tuple[int, np.ndarray]


def make_data(rng: np.random.Generator, model: str = "llama") -> tuple[Path, list[Call]]:
    calls = []
    for length in PROMPT_LENGTHS:
        calls.append((0, rng.integers(VOCABULARY, size=(1, length))))
        calls += enumerate(rng.integers(VOCABULARY, size=(NEW_TOKENS - 1, 1, 1)), length)
    return pretrained.model_path(model), calls


def decode(load: Callable[[Path], Model], path: Path, calls: list[Call]) -> Iterator[np.ndarray]:
    model = load(path)
    for position, tokens in calls:
        if position == 0:
            past = {f"past.{name}": np.zeros(EMPTY_SHAPE, np.float32) for name in CACHED}
        end = position + tokens.size
        places = {
            "attention_mask": np.ones((1, end), np.int64),
            "position_ids": np.arange(position, end)[None],
        }
        outputs = model({"input_ids": tokens, **places, **past})
        past = {f"past.{name}": outputs[f"present.{name}"] for name in CACHED}
        yield outputs["logits"][0, -1].copy()


with_ngraph_ir = partial(decode, pretrained.ngraph_ir_model)
with_onnxruntime = partial(decode, pretrained.onnxruntime_model)
with_openvino = partial(decode, pretrained.openvino_model)
