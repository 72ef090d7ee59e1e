"""One step of plain SGD in each engine, given a loss. A training workload writes only its loss.

The weights are updated in place and the loss is returned. What is compared is the loss and each
weight's change, since a wrong gradient would hardly show in the weights themselves.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from harness.engines import torch_wait, uses_gpu
from harness.workload import Results, Step

# The peers' losses are called as `loss(weights, *batch)`.
Loss = Callable[..., Any]


@dataclass(frozen=True)
class Problem:
    weights: list[np.ndarray]
    batch: list[np.ndarray]
    learning_rate: float

    def results(self, loss: Any, trained: Iterable[Any]) -> Results:
        pairs = enumerate(zip(self.weights, trained, strict=True))
        changes = {f"change in weight {i}": np.asarray(new) - old for i, (old, new) in pairs}
        return {"loss": np.asarray(loss), **changes}


def axes_of(array: np.ndarray, names: list[str], free: Collection[str]) -> list[Any]:
    """The array's axes in ngraph_ir. Those that `free` names have unset lengths."""
    import ngraph_ir as ng

    pairs = zip(names, array.shape, strict=True)
    return [ng.make_axis(None if name in free else length, name) for name, length in pairs]


def ngraph_ir_sgd(problem: Problem, loss: Any, weights: list[Any], inputs: Sequence[Any]) -> Step:
    """`weights` and `inputs` are the variables and placeholders, in the problem's order."""
    import ngraph_ir as ng

    pairs = zip(weights, ng.deriv(loss, weights), strict=True)
    update = ng.doall([ng.assign(w, w - problem.learning_rate * g) for w, g in pairs])
    transformer = ng.transformers.make_transformer()
    step = transformer.computation(ng.sequential([update, loss]), *inputs)
    batch: list[Any] = problem.batch
    if uses_gpu():  # The peers' batches are on the card too.
        pairs = zip(batch, inputs, strict=True)
        batch = [ng.tensor(array, x.axes, x.dtype, "gpu") for array, x in pairs]
    return Step(
        lambda: step(*batch), lambda value: problem.results(value, map(transformer.get, weights))
    )


def torch_sgd(problem: Problem, loss: Loss, storage: list[Any] | None = None) -> Step:
    """`autograd.grad` and one `foreach` update do the work of `optim.SGD` with less overhead.

    `storage` has the weights, if their place in memory matters.
    """
    import torch

    storage = storage or [torch.tensor(array) for array in problem.weights]
    weights = [tensor.detach().requires_grad_() for tensor in storage]
    batch = [torch.tensor(array) for array in problem.batch]

    def step() -> Any:
        value = loss(weights, *batch)
        gradients = torch.autograd.grad(value, weights)
        torch._foreach_add_(storage, gradients, alpha=-problem.learning_rate)
        return value

    copied = sum(array.nbytes for array in problem.batch)
    return replace(_torch_step(problem, step, storage), copied_bytes=copied)


def torch_compile_sgd(problem: Problem, loss: Loss) -> Step:
    """The forward pass, the backward pass and the update are one compiled graph.

    On a card it is replayed as a CUDA graph, as ours is.
    """
    import torch

    weights = [torch.tensor(array) for array in problem.weights]
    batch = [torch.tensor(array) for array in problem.batch]
    rate = problem.learning_rate

    for tensor in [*weights, *batch] if uses_gpu() else ():
        torch._dynamo.mark_static_address(tensor)

    @torch.compile(fullgraph=True, dynamic=False, mode="reduce-overhead" if uses_gpu() else None)
    def step(weights: list[Any], batch: list[Any]) -> Any:
        gradients, value = torch.func.grad_and_value(loss)(weights, *batch)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.sub_(gradient.detach(), alpha=rate)
        return value.detach()

    return _torch_step(problem, lambda: step(weights, batch), weights)


def _torch_step(problem: Problem, run: Callable[[], Any], weights: list[Any]) -> Step:
    return Step(
        run,
        lambda value: problem.results(value.detach().cpu(), [weight.cpu() for weight in weights]),
        torch_wait(),
    )


def jax_sgd(problem: Problem, loss: Loss) -> Step:
    """One jitted function, which reuses the buffers of the weights."""
    import jax
    import jax.numpy as jnp

    weights = [jnp.array(array) for array in problem.weights]
    batch = [jnp.array(array) for array in problem.batch]

    def update(weights: list[Any], *batch: Any) -> tuple[Any, list[Any]]:
        value, gradients = jax.value_and_grad(loss)(weights, *batch)
        pairs = zip(weights, gradients, strict=True)
        return value, [w - problem.learning_rate * g for w, g in pairs]

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> Any:
        nonlocal weights
        value, weights = compiled(weights, *batch)
        return value

    # The outputs of one call become ready together.
    return Step(
        step, lambda value: problem.results(value, weights), lambda value: value.block_until_ready()
    )
