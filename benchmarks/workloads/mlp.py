"""A training step of a multilayer perceptron: ReLU, softmax cross entropy and SGD."""

from collections.abc import Collection
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"batch": 128, "widths": (784, 512, 512, 10)},
    "awkward": {"batch": 77, "widths": (1000, 300, 49, 10)},
}


def make_data(rng: np.random.Generator, batch: int, widths: tuple[int, ...]) -> Problem:
    """The weights are each layer's (inputs, outputs) matrix and then its bias."""
    weights = []
    for inputs, outputs in pairwise(widths):
        weights += [rng.normal(0, inputs**-0.5, (inputs, outputs)), rng.normal(0, 0.01, outputs)]
    x = rng.standard_normal((batch, widths[0]), np.float32)
    labels = rng.integers(widths[-1], size=batch)
    return Problem([w.astype(np.float32) for w in weights], [x, labels], learning_rate=0.01)


def _layers(weights: list[Any]) -> list[tuple[Any, Any]]:
    return list(zip(weights[::2], weights[1::2], strict=True))


def with_ngraph_ir(problem: Problem, free: Collection[str] = ()) -> Step:
    import ngraph_ir as ng

    N, units = axes_of(problem.batch[0], ["N", "features"], free)
    x, labels = ng.placeholder([N, units]), ng.placeholder([N], np.int64)
    h, weights = x, []
    for depth, (matrix, bias) in enumerate(_layers(problem.weights)):
        inputs, units = units, ng.make_axis(len(bias), f"layer{depth}")
        w = ng.variable([inputs, units], initial_value=matrix)
        b = ng.variable([units], initial_value=bias)
        h = ng.dot(ng.relu(h) if depth else h, w) + b
        weights += [w, b]
    loss = ng.mean(ng.cross_entropy_multi(ng.softmax(h, units), ng.one_hot(labels, units)), N)
    return ngraph_ir_sgd(problem, loss, weights, [x, labels])


with_free_lengths = partial(with_ngraph_ir, free=["N"])


def _torch_loss() -> Any:
    import torch

    def loss(weights: list[Any], h: Any, labels: Any) -> Any:
        for depth, (w, b) in enumerate(_layers(weights)):
            h = torch.addmm(b, h.relu_() if depth else h, w)
        return torch.nn.functional.cross_entropy(h, labels)

    return loss


def with_torch(problem: Problem) -> Step:
    return torch_sgd(problem, _torch_loss())


def with_torch_compile(problem: Problem) -> Step:
    return torch_compile_sgd(problem, _torch_loss())


def with_jax(problem: Problem) -> Step:
    import jax

    def loss(weights: list[Any], h: Any, labels: Any) -> Any:
        for depth, (w, b) in enumerate(_layers(weights)):
            h = (jax.nn.relu(h) if depth else h) @ w + b
        return -(jax.nn.log_softmax(h) * jax.nn.one_hot(labels, h.shape[1])).sum(axis=1).mean()

    return jax_sgd(problem, loss)
