"""Classifies images of mixed sizes with ResNet-50, one or two at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness import pretrained
from harness.pretrained import Model

TARGET = 1
REQUESTS = 60
SHORTEST_SIDE, LONGEST_SIDE = 128, 320


def make_data(
    rng: np.random.Generator, model: str = "resnet50_any_size"
) -> tuple[Path, list[np.ndarray]]:
    batches = rng.choice([1, 2], REQUESTS, p=[0.75, 0.25])
    sides = rng.integers(SHORTEST_SIDE, LONGEST_SIDE + 1, (REQUESTS, 2))
    shapes = [(batch, 3, *size) for batch, size in zip(batches, sides, strict=True)]
    images = [rng.integers(256, size=shape, dtype=np.uint8) for shape in shapes]
    return pretrained.model_path(model), images


def _classify(
    load: Callable[[Path], Model], path: Path, calls: list[np.ndarray]
) -> Iterator[np.ndarray]:
    model = load(path)
    for images in calls:
        yield model(pretrained.pixels(images))["logits"]


with_ngraph_ir = partial(_classify, pretrained.ngraph_ir_model)
with_onnxruntime = partial(_classify, pretrained.onnxruntime_model)
with_openvino = partial(_classify, pretrained.openvino_model)
