"""A training step of a physics-informed network, for Burgers' equation u_t + u u_x = nu u_xx.

ngraph_ir and JAX map the derivatives at one point over the batch. PyTorch takes those of the
batch's sum, which is its usual and its faster way.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from harness.training import Problem, jax_sgd, ngraph_ir_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"points": 1024, "widths": (2, 64, 64, 64, 1)},
    "awkward": {"points": 333, "widths": (2, 20, 20, 20, 1)},
}
_VISCOSITY = 0.05


def make_data(rng: np.random.Generator, points: int, widths: tuple[int, ...]) -> Problem:
    weights = []
    for inputs, outputs in pairwise(widths):
        weights += [rng.normal(0, inputs**-0.5, (inputs, outputs)), rng.normal(0, 0.1, outputs)]
    x, t = rng.uniform(-1, 1, (2, points)).astype(np.float32)
    return Problem([w.astype(np.float32) for w in weights], [x, t], learning_rate=0.1)


def _network(weights: list[Any], h: Any, dot: Any, tanh: Any) -> Any:
    for depth, (w, b) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        h = dot(tanh(h) if depth else h, w) + b
    return h


def _residual(u: Callable[..., Any], grad: Any) -> Callable[..., Any]:
    u_x, u_t, u_xx = grad(u, 0), grad(u, 1), grad(grad(u, 0), 0)
    return lambda x, t: u_t(x, t) + u(x, t) * u_x(x, t) - _VISCOSITY * u_xx(x, t)


def with_ngraph_ir(problem: Problem) -> Step:
    import ngraph_ir as ng

    weights = [
        ng.variable(
            {f"layer{i // 2 + 2 - w.ndim + k}": n for k, n in enumerate(w.shape)}, initial_value=w
        )
        for i, w in enumerate(problem.weights)
    ]

    def u(x: ng.Op, t: ng.Op) -> ng.Op:
        return ng.sum(_network(weights, ng.stack([x, t], weights[0].axes[0]), ng.dot, ng.tanh))

    points = [ng.placeholder({"N": len(array)}) for array in problem.batch]
    loss = ng.mean(ng.vmap(_residual(u, ng.grad), "N")(*points) ** 2, "N")
    return ngraph_ir_sgd(problem, loss, weights, points)


def with_torch(problem: Problem) -> Step:
    import torch

    def loss(weights: list[Any], x: Any, t: Any) -> Any:
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = _network(weights, torch.stack([x, t], 1), torch.matmul, torch.tanh)[:, 0]
        u_x, u_t = torch.autograd.grad(u.sum(), [x, t], create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return ((u_t + u * u_x - _VISCOSITY * u_xx) ** 2).mean()

    return torch_sgd(problem, loss)


def with_jax(problem: Problem) -> Step:
    import jax
    import jax.numpy as jnp

    def loss(weights: list[Any], x: Any, t: Any) -> Any:
        def u(x: Any, t: Any) -> Any:
            return _network(weights, jnp.stack([x, t]), jnp.dot, jnp.tanh)[0]

        return (jax.vmap(_residual(u, jax.grad))(x, t) ** 2).mean()

    return jax_sgd(problem, loss)
