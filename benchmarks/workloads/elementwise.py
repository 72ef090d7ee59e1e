"""The sum of an elementwise chain of transcendental functions, and its gradient."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from harness.workload import Step

SIZES = {"standard": {"length": 2**21}, "awkward": {"length": 1_999_993}}


def make_data(rng: np.random.Generator, length: int) -> np.ndarray:
    return rng.standard_normal(length, np.float32)


def _total(library: ModuleType, sigmoid: Callable[[Any], Any], x: Any) -> Any:
    gated = library.tanh(1.5 * x + 0.25) * sigmoid(x)
    return library.sum(library.log(1 + library.exp(gated - 0.5 * x * x)))


def _results(output: tuple[Any, Any]) -> dict[str, Any]:
    return {"total": np.asarray(output[0]), "gradient": np.asarray(output[1])}


def with_ngraph_ir(data: np.ndarray) -> Step:
    import ngraph_ir as ng

    x = ng.placeholder({"element": len(data)})
    total = _total(ng, ng.sigmoid, x)
    f = ng.transformers.make_transformer().computation([total, ng.deriv(total, x)], x)
    return Step(lambda: f(data), _results)


def with_torch(data: np.ndarray) -> Step:
    import torch

    x = torch.tensor(data, requires_grad=True)

    def run() -> tuple[Any, Any]:
        total = _total(torch, torch.sigmoid, x)
        return total.detach(), torch.autograd.grad(total, x)[0]

    return Step(run, _results, copied_bytes=data.nbytes)


def with_torch_compile(data: np.ndarray) -> Step:
    import torch

    @torch.compile(fullgraph=True, dynamic=False)
    def f(x: Any) -> tuple[Any, Any]:
        gradient, total = torch.func.grad_and_value(lambda x: _total(torch, torch.sigmoid, x))(x)
        return total.detach(), gradient.detach()

    x = torch.tensor(data)
    return Step(lambda: f(x), _results)


def with_jax(data: np.ndarray) -> Step:
    import jax
    import jax.numpy as jnp

    def evaluate(x: Any, spare: Any) -> tuple[Any, Any]:
        return jax.value_and_grad(lambda x: _total(jnp, jax.nn.sigmoid, x))(x)

    # Each gradient is written over the last one, which spares JAX an allocation.
    f = jax.jit(evaluate, donate_argnums=1, keep_unused=True)
    x, gradient = jnp.array(data), jnp.zeros_like(data)

    def run() -> tuple[Any, Any]:
        nonlocal gradient
        total, gradient = f(x, gradient)
        return total, gradient

    return Step(run, _results, lambda output: output[1].block_until_ready())
