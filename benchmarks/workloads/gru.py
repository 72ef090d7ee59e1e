"""A training step of a GRU, on the squared error of its output at every step.

ngraph_ir and JAX run it as a `scan`, or unrolled by a Python loop. PyTorch has one way for both.
Each engine takes the product with the inputs once, outside its loop.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from harness.training import Problem, axes_of, jax_sgd, ngraph_ir_sgd, torch_compile_sgd, torch_sgd
from harness.workload import Step

_STANDARD = {"batch": 32, "features": 256, "hidden": 256, "steps": 32}
_AWKWARD = {"batch": 19, "features": 77, "hidden": 300, "steps": 29}
SIZES = {
    "standard": {**_STANDARD, "unrolled": False},
    "awkward": {**_AWKWARD, "unrolled": False},
    "unrolled": {**_STANDARD, "unrolled": True},
    "unrolled_awkward": {**_AWKWARD, "unrolled": True},
}

Data = tuple[Problem, bool]


def make_data(
    rng: np.random.Generator, batch: int, features: int, hidden: int, steps: int, unrolled: bool
) -> Data:
    """The weights begin with an axis of the gates r, z and n; sequences begin with time."""
    shapes = [(3, hidden, features), (3, hidden, hidden), (3, hidden), (3, hidden)]
    weights = [rng.normal(0, hidden**-0.5, shape).astype(np.float32) for shape in shapes]
    x = rng.standard_normal((steps, batch, features), np.float32)
    target = rng.random((steps, batch, hidden), np.float32)
    return Problem(weights, [x, target], learning_rate=0.1), unrolled


def _cell(sigmoid: Any, tanh: Any, h: Any, from_input: Any, from_state: Any) -> Any:
    r, z = (sigmoid(from_input[gate] + from_state[gate]) for gate in (0, 1))
    n = tanh(from_input[2] + r * from_state[2])
    return n + z * (h - n)


def _unroll(step: Callable[[Any, Any], tuple[Any, Any]], h: Any, inputs: Any) -> list[Any]:
    outputs = []
    for from_input in inputs:
        h, output = step(h, from_input)
        outputs.append(output)
    return outputs


def with_ngraph_ir(data: Data, free: Collection[str] = ()) -> Step:
    import ngraph_ir as ng

    problem, unrolled = data
    time, N, features = axes_of(problem.batch[0], ["REC", "N", "features"], free)
    gates, units, previous = map(ng.make_axis, problem.weights[1].shape, ["gate", "unit", "last"])
    x, target = ng.placeholder([time, N, features]), ng.placeholder([time, N, units])
    layouts = [gates, units, features], [gates, units, previous], [gates, units], [gates, units]
    weights = [
        ng.variable(axes, initial_value=value)
        for axes, value in zip(layouts, problem.weights, strict=True)
    ]
    w, u, input_bias, state_bias = weights

    def slices(value: Any, axis: Any) -> list[Any]:
        return [ng.slice_along_axis(value, axis, index) for index in range(axis.length)]

    def step(h: Any, from_input: Any) -> tuple[Any, Any]:
        from_state = ng.dot(ng.rename(h, {units: previous}), u) + state_bias
        h = _cell(ng.sigmoid, ng.tanh, h, slices(from_input, gates), slices(from_state, gates))
        return h, h

    zeros, from_inputs = ng.constant(0, [N, units]), ng.dot(x, w) + input_bias
    if unrolled:
        outputs = ng.stack(_unroll(step, zeros, slices(from_inputs, time)), time)
    else:
        _, outputs = ng.scan(step, zeros, from_inputs, time)
    loss = ng.mean(ng.sum(ng.square(outputs - target), units), out_axes=())
    return ngraph_ir_sgd(problem, loss, weights, [x, target])


with_free_lengths = partial(with_ngraph_ir, free=["N", "REC"])


def _error(outputs: Any, target: Any) -> Any:
    return ((outputs - target) ** 2).sum(-1).mean()


def _joined_gates(weights: list[Any]) -> list[Any]:
    return [w.reshape(-1, *w.shape[2:]) for w in weights]


def with_torch(data: Data) -> Step:
    """`torch.gru` is the kernel behind `nn.GRU`."""
    import torch

    problem, _ = data
    zeros = torch.zeros(1, *problem.batch[1].shape[1:])
    options = {"num_layers": 1, "dropout": 0.0, "bidirectional": False, "batch_first": False}

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        outputs, _ = torch.gru(x, zeros, _joined_gates(weights), True, train=True, **options)
        return _error(outputs, target)

    return torch_sgd(problem, loss)


def with_torch_compile(data: Data) -> Step:
    """`torch.compile` does not take `nn.GRU`, so it unrolls the steps."""
    import torch
    from torch.nn.functional import linear

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, u, input_bias, state_bias = _joined_gates(weights)

        def step(h: Any, from_input: Any) -> tuple[Any, Any]:
            from_state = linear(h, u, state_bias)
            h = _cell(torch.sigmoid, torch.tanh, h, from_input.chunk(3, 1), from_state.chunk(3, 1))
            return h, h

        outputs = _unroll(step, torch.zeros_like(target[0]), linear(x, w, input_bias).unbind())
        return _error(torch.stack(outputs), target)

    return torch_compile_sgd(data[0], loss)


def with_jax(data: Data) -> Step:
    import jax
    import jax.numpy as jnp

    problem, unrolled = data

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        w, u, input_bias, state_bias = _joined_gates(weights)
        recurrent = u.T

        def step(h: Any, from_input: Any) -> tuple[Any, Any]:
            parts = (jnp.split(v, 3, axis=1) for v in (from_input, h @ recurrent + state_bias))
            h = _cell(jax.nn.sigmoid, jnp.tanh, h, *parts)
            return h, h

        zeros, from_inputs = jnp.zeros_like(target[0]), x @ w.T + input_bias
        if unrolled:
            outputs = jnp.stack(_unroll(step, zeros, jnp.unstack(from_inputs)))
        else:
            _, outputs = jax.lax.scan(step, zeros, from_inputs)
        return _error(outputs, target)

    return jax_sgd(problem, loss)
