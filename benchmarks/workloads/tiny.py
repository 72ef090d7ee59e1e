"""A training step so small that it shows the cost of a call: one tanh layer, squared error."""

from typing import Any

import numpy as np

from harness.training import Problem, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"batch": 8, "inputs": 8, "outputs": 8},
    "awkward": {"batch": 7, "inputs": 10, "outputs": 5},
}


def make_data(rng: np.random.Generator, batch: int, inputs: int, outputs: int) -> Problem:
    w = rng.standard_normal((inputs, outputs), np.float32) * inputs**-0.5
    x = rng.standard_normal((batch, inputs), np.float32)
    target = rng.random((batch, outputs), np.float32) - 0.5
    return Problem([w, np.zeros(outputs, np.float32)], [x, target], learning_rate=0.1)


def with_ngraph_ir(problem: Problem) -> Step:
    import ngraph_ir as ng

    matrix, bias = problem.weights
    N = ng.make_axis(len(problem.batch[0]), "N")
    inputs, outputs = ng.make_axis(len(matrix), "inputs"), ng.make_axis(len(bias), "outputs")
    x, target = ng.placeholder([N, inputs]), ng.placeholder([N, outputs])
    w = ng.variable([inputs, outputs], initial_value=matrix)
    b = ng.variable([outputs], initial_value=bias)
    loss = ng.mean(ng.square(ng.tanh(ng.dot(x, w) + b) - target), out_axes=())
    return ngraph_ir_sgd(problem, loss, [w, b], [x, target])


def _torch_loss() -> Any:
    import torch

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, b = weights
        return torch.nn.functional.mse_loss(torch.addmm(b, x, w).tanh(), target)

    return loss


def with_torch(problem: Problem) -> Step:
    return torch_sgd(problem, _torch_loss())


def with_torch_compile(problem: Problem) -> Step:
    return torch_compile_sgd(problem, _torch_loss())


def with_jax(problem: Problem) -> Step:
    import jax.numpy as jnp

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, b = weights
        return jnp.square(jnp.tanh(x @ w + b) - target).mean()

    return jax_sgd(problem, loss)
