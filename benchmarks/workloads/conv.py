"""A training step of a convolutional net: 3x3 convolutions, ReLU, pooling and a linear head."""

from collections.abc import Collection
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"batch": 32, "side": 32, "channels": (3, 32, 64)},
    "awkward": {"batch": 19, "side": 28, "channels": (3, 49, 77)},
}
NAMED_SIZES = {"card": {"batch": 256, "side": 64, "channels": (3, 64, 128)}}
CLASSES = 10
# The last feature maps are averaged down to this side.
GRID = 4


def make_data(
    rng: np.random.Generator, batch: int, side: int, channels: tuple[int, ...]
) -> Problem:
    """Images are NHWC, which is every peer's faster layout on a CPU, and filters are OHWI.

    Among millions of ReLU inputs spread around 0, engines would round some to different sides, and
    so get different gradients. The biases keep them away from 0, which changes no engine's work.
    """
    weights = []
    for inputs, outputs in pairwise(channels):
        weights.append(rng.normal(0, 0.25 * (9 * inputs) ** -0.5, (outputs, 3, 3, inputs)))
        weights.append(rng.choice([-0.5, 0.5], outputs))
    weights += [rng.normal(0, 0.125, (GRID, GRID, channels[-1], CLASSES)), np.zeros(CLASSES)]
    x = rng.random((batch, side, side, channels[0]), np.float32)
    labels = rng.integers(CLASSES, size=batch)
    return Problem([w.astype(np.float32) for w in weights], [x, labels], learning_rate=0.01)


def _convolutions(weights: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(weights[:-2:2], weights[1:-2:2], strict=True))


def with_ngraph_ir(problem: Problem, free: Collection[str] = ()) -> Step:
    import ngraph_ir as ng
    from ngraph_ir import nn

    N, H, W, channels = axes_of(problem.batch[0], ["N", "H", "W", "colours"], free)
    x, labels = ng.placeholder([N, H, W, channels]), ng.placeholder([N], np.int64)
    h, weights = x, []
    for depth, (filters, bias) in enumerate(_convolutions(problem.weights)):
        inputs, channels = channels, ng.make_axis(len(bias), f"layer{depth}")
        w = ng.variable(channels + ng.make_axes({"H": 3, "W": 3}) + inputs, initial_value=filters)
        b = ng.variable([channels], initial_value=bias)
        h = ng.relu(ng.conv(h, w, ["H", "W"], padding=1) + b)
        weights += [w, b]
    classes = ng.make_axis(CLASSES, "classes")
    pooled = ng.pool(h, dict.fromkeys(["H", "W"], problem.batch[0].shape[1] // GRID), "avg")
    head = ng.make_axes({"H": GRID, "W": GRID}) + channels + classes
    w = ng.variable(head, initial_value=problem.weights[-2])
    b = ng.variable([classes], initial_value=problem.weights[-1])
    loss = ng.mean(nn.cross_entropy(ng.dot(pooled, w) + b, labels), N)
    return ngraph_ir_sgd(problem, loss, [*weights, w, b], [x, labels])


with_free_lengths = partial(with_ngraph_ir, free=["N"])
with_free_sides = partial(with_ngraph_ir, free=["N", "H", "W"])


def _torch_loss() -> Any:
    import torch
    from torch.nn import functional

    def loss(weights: list[Any], x: Any, labels: Any) -> Any:
        # These views are PyTorch's `channels_last` tensors.
        h = x.permute(0, 3, 1, 2)
        for w, b in _convolutions(weights):
            h = functional.conv2d(h, w.permute(0, 3, 1, 2), b, padding=1).relu_()
        pooled = functional.avg_pool2d(h, h.shape[2] // GRID).permute(0, 2, 3, 1).flatten(1)
        logits = torch.addmm(weights[-1], pooled, weights[-2].flatten(0, 2))
        return functional.cross_entropy(logits, labels)

    return loss


def with_torch(problem: Problem) -> Step:
    return torch_sgd(problem, _torch_loss())


def with_torch_compile(problem: Problem) -> Step:
    return torch_compile_sgd(problem, _torch_loss())


def with_jax(problem: Problem) -> Step:
    import jax

    def loss(weights: list[Any], h: Any, labels: Any) -> Any:
        for w, b in _convolutions(weights):
            layouts = "NHWC", "OHWI", "NHWC"
            y = jax.lax.conv_general_dilated(h, w, (1, 1), "SAME", dimension_numbers=layouts)
            h = jax.nn.relu(y + b)
        window = h.shape[1] // GRID
        pooled = h.reshape(len(h), GRID, window, GRID, window, -1).mean(axis=(2, 4))
        logits = jax.numpy.tensordot(pooled, weights[-2], 3) + weights[-1]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES)).sum(axis=1).mean()

    return jax_sgd(problem, loss)
