"""Serves sentence embeddings from all-MiniLM-L6-v2, for requests of mixed lengths and sizes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from harness import pretrained
from harness.pretrained import Arrays, Model

TARGET = 1.15
REQUESTS = 500
# The share of the requests that have 1, 2 and up to 8 sentences.
BATCH_SHARES = [0.45, 0.2, 0.1, 0.1, 0.04, 0.04, 0.03, 0.04]


def make_data(rng: np.random.Generator, model: str = "minilm") -> tuple[Path, list[Arrays]]:
    """Half of the requests are padded to at most 20 tokens, and a few to over 100."""
    batches = 1 + rng.choice(len(BATCH_SHARES), REQUESTS, p=BATCH_SHARES)
    lengths = rng.lognormal(np.log(20), 0.7, REQUESTS).clip(4, 256).astype(int)
    requests = [pretrained.sentences(rng, *shape) for shape in zip(batches, lengths, strict=True)]
    return pretrained.model_path(model), requests


def _serve(load: Callable[[Path], Model], path: Path, calls: list[Arrays]) -> Iterator[np.ndarray]:
    model = load(path)
    for request in calls:
        is_real = request["attention_mask"][..., None] == 1
        yield model(request)["last_hidden_state"].mean(axis=1, where=is_real)


with_ngraph_ir = partial(_serve, pretrained.ngraph_ir_model)
with_onnxruntime = partial(_serve, pretrained.onnxruntime_model)
with_openvino = partial(_serve, pretrained.openvino_model)
