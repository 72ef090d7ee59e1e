"""A training step of an LSTM, on the squared error of its output at every step.

Each engine takes the product with the inputs once, outside its loop.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

SIZES = {
    "standard": {"batch": 32, "features": 256, "hidden": 256, "steps": 32},
    "awkward": {"batch": 19, "features": 77, "hidden": 300, "steps": 49},
}
NAMED_SIZES = {"card": {"batch": 256, "features": 1024, "hidden": 1024, "steps": 32}}


def make_data(
    rng: np.random.Generator, batch: int, features: int, hidden: int, steps: int
) -> Problem:
    """The weights begin with an axis of the gates i, f, g and o; sequences begin with time."""
    shapes = [(4, hidden, features), (4, hidden, hidden), (4, hidden)]
    weights = [rng.normal(0, hidden**-0.5, shape).astype(np.float32) for shape in shapes]
    x = rng.standard_normal((steps, batch, features), np.float32)
    target = rng.random((steps, batch, hidden), np.float32)
    return Problem(weights, [x, target], learning_rate=0.1)


def with_ngraph_ir(problem: Problem, free: Collection[str] = ()) -> Step:
    import ngraph_ir as ng

    time, N, features = axes_of(problem.batch[0], ["REC", "N", "features"], free)
    gates, units, previous = map(ng.make_axis, problem.weights[1].shape, ["gate", "unit", "last"])
    x, target = ng.placeholder([time, N, features]), ng.placeholder([time, N, units])
    layouts = [gates, units, features], [gates, units, previous], [gates, units]
    weights = [
        ng.variable(axes, initial_value=value)
        for axes, value in zip(layouts, problem.weights, strict=True)
    ]
    w, u, b = weights

    def step(state: Any, from_input: Any) -> tuple[Any, Any]:
        h, c = state
        z = from_input + ng.dot(ng.rename(h, {units: previous}), u)
        i, f, g, o = (ng.slice_along_axis(z, gates, k) for k in range(4))
        c = ng.sigmoid(f) * c + ng.sigmoid(i) * ng.tanh(g)
        h = ng.sigmoid(o) * ng.tanh(c)
        return (h, c), h

    zeros = ng.constant(0, [N, units])
    _, outputs = ng.scan(step, (zeros, zeros), ng.dot(x, w) + b, time)
    loss = ng.mean(ng.sum(ng.square(outputs - target), units), out_axes=())
    return ngraph_ir_sgd(problem, loss, weights, [x, target])


with_free_lengths = partial(with_ngraph_ir, free=["N", "REC"])


def _error(outputs: Any, target: Any) -> Any:
    return ((outputs - target) ** 2).sum(-1).mean()


def _joined_gates(weights: list[Any]) -> list[Any]:
    return [w.reshape(-1, *w.shape[2:]) for w in weights]


def with_torch(problem: Problem) -> Step:
    """`torch.lstm` is the fused kernel behind `nn.LSTM`."""
    import torch

    zeros = torch.zeros(1, *problem.batch[1].shape[1:])
    # cuDNN copies the weights in each call, unless they lie in one block in its order.
    arrays = [*problem.weights, np.zeros(problem.weights[2].size, np.float32)]
    block = torch.tensor(np.concatenate([array.ravel() for array in arrays]))
    parts = zip(block.split([array.size for array in arrays]), arrays, strict=True)
    *storage, second_bias = (part.view(array.shape) for part, array in parts)
    options = {"num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        parameters = [*_joined_gates(weights), second_bias]
        outputs, _, _ = torch.lstm(x, (zeros, zeros), parameters, True, train=True, **options)
        return _error(outputs, target)

    return torch_sgd(problem, loss, storage)


def with_torch_compile(problem: Problem) -> Step:
    """`torch.compile` does not take `nn.LSTM`, so it unrolls the steps."""
    import torch

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, u, b = _joined_gates(weights)
        h = c = torch.zeros_like(target[0])
        outputs = []
        for from_input in torch.nn.functional.linear(x, w, b).unbind():
            i, f, g, o = torch.addmm(from_input, h, u.T).chunk(4, dim=1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            outputs.append(h)
        return _error(torch.stack(outputs), target)

    return torch_compile_sgd(problem, loss)


def with_jax(problem: Problem) -> Step:
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, u, b = _joined_gates(weights)
        recurrent = u.T

        def step(state: Any, from_input: Any) -> tuple[Any, Any]:
            h, c = state
            i, f, g, o = jnp.split(from_input + h @ recurrent, 4, axis=1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        zeros = jnp.zeros_like(target[0])
        _, outputs = jax.lax.scan(step, (zeros, zeros), x @ w.T + b)
        return _error(outputs, target)

    return jax_sgd(problem, loss)
