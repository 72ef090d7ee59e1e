"""Speaks sentences of mixed lengths with Piper, which predicts how long each phoneme lasts."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness import pretrained
from harness.pretrained import Arrays, Model

TARGET = TARGET_ONCE_COMPILED = 1
SENTENCES = 20
# The vocoder amplifies rounding: ONNX Runtime's own waves differ by up to 0.001 of their peak when
# its optimisations are turned off, or the last bit of the weights is changed.
TOLERANCE = 3e-3


def make_data(rng: np.random.Generator) -> tuple[Path, list[Arrays]]:
    counts = rng.lognormal(np.log(35), 0.6, SENTENCES).clip(5, 120).astype(int)
    return pretrained.model_path("piper"), [pretrained.phonemes(rng, count) for count in counts]


def _speak(load: Callable[[Path], Model], path: Path, calls: list[Arrays]) -> Iterator[np.ndarray]:
    model = load(path)
    for sentence in calls:
        yield model(sentence)["output"]


with_ngraph_ir = partial(_speak, pretrained.ngraph_ir_model)
with_onnxruntime = partial(_speak, pretrained.onnxruntime_model)
