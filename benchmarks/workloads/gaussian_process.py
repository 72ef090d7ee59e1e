"""A Gaussian process's negative log marginal likelihood, and its gradient by the hyperparameters.

The kernel is a squared exponential with a length scale for each feature, plus noise.
"""

from typing import Any, NamedTuple

import numpy as np

from harness.workload import Step

SIZES = {
    "standard": {"points": 400, "features": 3, "dtype": "float32", "by_cholesky": True},
    "float64": {"points": 400, "features": 3, "dtype": "float64", "by_cholesky": True},
    "solve_logdet": {"points": 400, "features": 3, "dtype": "float32", "by_cholesky": False},
    "awkward": {"points": 77, "features": 1, "dtype": "float64", "by_cholesky": True},
}


class Data(NamedTuple):
    """`logs` are those of the length scales, of the signal's variance and of the noise's."""

    logs: list[np.ndarray]
    x: np.ndarray
    y: np.ndarray
    by_cholesky: bool


def make_data(
    rng: np.random.Generator, points: int, features: int, dtype: str, by_cholesky: bool
) -> Data:
    x = rng.uniform(-2, 2, (points, features))
    y = np.sin(2 * x).sum(1) + 0.3 * rng.standard_normal(points)
    logs = [np.zeros(features, dtype), np.array(0, dtype), np.array(-1, dtype)]
    return Data(logs, x.astype(dtype), y.astype(dtype), by_cholesky)


def _results(output: Any) -> dict[str, Any]:
    loss, gradients = output
    return {"loss": loss, **dict(zip(["scales", "signal", "noise"], gradients, strict=True))}


def with_ngraph_ir(data: Data) -> Step:
    import ngraph_ir as ng

    def loss(logs: list[Any], x: Any, y: Any) -> Any:
        scales, signal, noise = map(ng.exp, logs)
        x = x / scales
        k = signal * ng.exp(-0.5 * ng.sum(ng.square(x - ng.rename(x, {"i": "j"})), "feature"))
        k = k + noise * ng.eye(k.axes, k.dtype)
        if not data.by_cholesky:
            weights = ng.rename(ng.linalg.solve(k, y, ("i", "j")), {"j": "i"})
            return 0.5 * (ng.dot(y, weights) + ng.linalg.logdet(k, ("i", "j")))
        lower = ng.linalg.cholesky(k, ("i", "j"))
        z = ng.linalg.solve_triangular(lower, y, ("i", "j"))
        return 0.5 * ng.dot(z, z) + ng.sum(ng.log(ng.diagonal(lower, ("i", "j"))), out_axes=())

    def tensor(array: np.ndarray, *names: str) -> Any:
        return ng.tensor(array, names[: array.ndim], array.dtype)

    logs = [tensor(each, "feature") for each in data.logs]
    x, y = tensor(data.x, "i", "feature"), tensor(data.y, "i")
    step = ng.jit(ng.value_and_grad(loss))
    return Step(lambda: step(logs, x, y), _results)


def with_torch(data: Data) -> Step:
    import torch

    logs = [torch.tensor(each, requires_grad=True) for each in data.logs]
    points, y = torch.tensor(data.x), torch.tensor(data.y)

    def loss() -> Any:
        scales, signal, noise = map(torch.exp, logs)
        x = points / scales
        k = signal * torch.exp(-0.5 * (x[:, None] - x).square().sum(-1))
        k = k + noise * torch.eye(len(y), dtype=k.dtype)
        if not data.by_cholesky:
            return 0.5 * (y @ torch.linalg.solve(k, y) + torch.logdet(k))
        lower = torch.linalg.cholesky(k)
        z = torch.linalg.solve_triangular(lower, y[:, None], upper=False)
        return 0.5 * z.square().sum() + lower.diagonal().log().sum()

    def step() -> Any:
        value = loss()
        return value.detach(), torch.autograd.grad(value, logs)

    return Step(step, _results)


def with_jax(data: Data) -> Step:
    import jax
    import jax.numpy as jnp

    def loss(logs: list[Any], x: Any, y: Any) -> Any:
        scales, signal, noise = map(jnp.exp, logs)
        x = x / scales
        k = signal * jnp.exp(-0.5 * jnp.square(x[:, None] - x).sum(-1))
        k = k + noise * jnp.eye(len(y), dtype=k.dtype)
        if not data.by_cholesky:
            return 0.5 * (y @ jnp.linalg.solve(k, y) + jnp.linalg.slogdet(k)[1])
        lower = jnp.linalg.cholesky(k)
        z = jax.scipy.linalg.solve_triangular(lower, y, lower=True)
        return 0.5 * z @ z + jnp.log(jnp.diagonal(lower)).sum()

    # The setting must not outlast this case, since other workloads share the process.
    with jax.enable_x64(data.x.dtype == np.float64):
        arguments = jax.device_put((data.logs, data.x, data.y))
        step = jax.jit(jax.value_and_grad(loss)).lower(*arguments).compile()

    def run() -> Any:
        with jax.enable_x64(data.x.dtype == np.float64):
            return step(*arguments)

    return Step(run, _results, jax.block_until_ready)
