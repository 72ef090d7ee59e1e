"""LoRA: small trained matrices beside the frozen ones of attention, and their file."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from llama_model import Llama, Projection

import ngraph_ir as ng
from ngraph_ir import nn


def _adapted(model: Llama) -> dict[str, Projection]:
    return {
        f"{number}/{name}": getattr(block, name)
        for number, block in enumerate(model.blocks)
        for name in ("qkv", "output")
    }


def add_adapter(model: Llama, rank: int) -> None:
    """The second matrix of each pair starts as zeros, so the model is unchanged at first."""
    inner = ng.make_axis(rank, "rank")
    for projection in _adapted(model).values():
        outputs, inputs = projection.matrix.axes
        init = nn.GaussianInit(std=inputs.length**-0.5)
        projection.adapter = [
            ng.variable([inner, inputs], None, init),
            ng.variable([outputs, inner]),
        ]


def training_step(
    model: Llama, rate: float | dict, transformer: ng.transformers.Transformer
) -> Callable[[np.ndarray], np.ndarray]:
    """From tokens as (N, REC) to each sample's mean loss at foretelling all but its first."""
    tokens = ng.placeholder({"N": None, "REC": None}, np.int32)
    following = ng.placeholder(tokens.axes, np.int32)
    loss = ng.mean(nn.cross_entropy(model(tokens), following), "REC")
    optimizer = nn.Adam(rate, gradient_clip_norm=1.0)
    step = transformer.computation(optimizer(loss), tokens, following)
    return lambda batch: step(batch[:, :-1], batch[:, 1:])


def save_adapter(model: Llama, path: Path, transformer: ng.transformers.Transformer) -> None:
    pairs = {name: projection.adapter for name, projection in _adapted(model).items()}
    ng.save(path, {name: list(map(transformer.get, pair)) for name, pair in pairs.items()})


def load_adapter(model: Llama, path: Path) -> None:
    """It stays beside the matrices. Added to narrow ones, it would be rounded away."""
    stored, projections = ng.load(path).results, _adapted(model)
    if not isinstance(stored, dict) or stored.keys() != projections.keys():
        raise ValueError(f"{path} is not an adapter for a model of {len(model.blocks)} layers")
    for name, (first, second) in stored.items():
        if (len(second), first.shape[1]) != projections[name].matrix.axes.lengths:
            raise ValueError(f"{path} is an adapter for a model of another width")
    for name, (first, second) in stored.items():
        inner, (outputs, inputs) = ng.make_axis(len(first), "rank"), projections[name].matrix.axes
        pair = [ng.constant(first, [inner, inputs]), ng.constant(second, [outputs, inner])]
        projections[name].adapter = pair
