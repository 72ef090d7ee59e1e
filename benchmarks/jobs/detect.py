"""Finds objects in pictures of mixed sizes with torchvision's Faster R-CNN on MobileNetV3."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness import pretrained
from harness.pretrained import Model

TARGET = TARGET_ONCE_COMPILED = 1
PICTURES = 40
SHORTEST_SIDE, LONGEST_SIDE = 300, 640


def make_data(rng: np.random.Generator) -> tuple[Path, list[np.ndarray]]:
    sides = rng.integers(SHORTEST_SIDE, LONGEST_SIDE + 1, (PICTURES, 2))
    return pretrained.model_path("faster_rcnn"), [pretrained.picture(rng, *size) for size in sides]


def _detect(
    load: Callable[[Path], Model], path: Path, calls: list[np.ndarray]
) -> Iterator[np.ndarray]:
    model = load(path)
    for picture in calls:
        found = model({"image": picture.astype(np.float32) / 255})
        # Scores are scaled like the corners, so that the engines must agree on them as closely.
        rows = np.column_stack([found["labels"], found["boxes"], LONGEST_SIDE * found["scores"]])
        # Rounding may swap two scores, so the order is that of the labels.
        yield rows[np.argsort(found["labels"], kind="stable")]


with_ngraph_ir = partial(_detect, pretrained.ngraph_ir_model)
with_onnxruntime = partial(_detect, pretrained.onnxruntime_model)
