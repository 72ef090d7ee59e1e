"""A whole Hessian: of a small network's loss by its first weights, or of Rosenbrock's function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from harness.workload import Step

SIZES = {
    "standard": {"inputs": 16, "hidden": 16, "batch": 128},
    "awkward": {"inputs": 7, "hidden": 11, "batch": 77},
    "rosenbrock": {"inputs": 500, "hidden": 0, "batch": 0},
}


def make_data(rng: np.random.Generator, inputs: int, hidden: int, batch: int) -> list[np.ndarray]:
    shapes = [(inputs, hidden), (hidden,), (batch, inputs), (batch,)] if hidden else [(inputs,)]
    return [rng.normal(0, 0.5, shape).astype(np.float32) for shape in shapes]


def _results(hessian: Any) -> dict[str, np.ndarray]:
    return {"hessian": np.asarray(hessian)}


def _cost(data: list[np.ndarray], dot: Any, tanh: Any, total: Any) -> Callable[..., Any]:
    def network(w: Any, v: Any, x: Any, t: Any) -> Any:
        return total((dot(tanh(dot(x, w)), v) - t) ** 2)

    def rosenbrock(x: Any) -> Any:
        return total(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return rosenbrock if len(data) == 1 else network


def with_ngraph_ir(data: list[np.ndarray]) -> Step:
    import ngraph_ir as ng

    names = [["i"]] if len(data) == 1 else [["i", "j"], ["j"], ["N", "i"], ["N"]]
    arguments = list(map(ng.tensor, data, names))
    f = ng.jit(ng.hessian(_cost(data, ng.dot, ng.tanh, lambda x: ng.sum(x, out_axes=()))))
    return Step(lambda: f(*arguments), _results)


def _torch_job(data: list[np.ndarray], prepare: Callable[[Any], Any]) -> Step:
    import torch

    arguments = list(map(torch.tensor, data))
    f = prepare(torch.func.hessian(_cost(data, torch.matmul, torch.tanh, torch.sum)))
    return Step(lambda: f(*arguments), _results)


def with_torch(data: list[np.ndarray]) -> Step:
    return _torch_job(data, lambda f: f)


def with_torch_compile(data: list[np.ndarray]) -> Step:
    import torch

    return _torch_job(data, lambda f: torch.compile(f, fullgraph=True, dynamic=False))


def with_jax(data: list[np.ndarray]) -> Step:
    import jax
    import jax.numpy as jnp

    arguments = list(map(jnp.array, data))
    f = jax.jit(jax.hessian(_cost(data, jnp.dot, jnp.tanh, jnp.sum)))
    return Step(lambda: f(*arguments), _results, jax.block_until_ready)
