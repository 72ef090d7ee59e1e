"""One step of an optimiser, as a pure function of its tensors, their gradients and its state."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelError
from ngraph_ir.importers.onnx.registry import onnx_op
from ngraph_ir.importers.registry import choose
from ngraph_ir.op_graph.dtypes import FLOAT64
from ngraph_ir.op_graph.op import Op

_DOMAIN = "ai.onnx.preview.training"


def _stepped(step: Callable[..., tuple[Op, ...]], tensors: Sequence[Op], kinds: int) -> list[Op]:
    """The inputs and outputs are listed kind by kind. Each step is computed in float64."""
    count, rest = divmod(len(tensors), kinds)
    if rest or not count:
        raise ModelError(f"it takes {kinds} inputs for each tensor, not {len(tensors)} in all")
    results = []
    for x, *others in (tensors[first::count] for first in range(count)):
        alike = [ps.like(ps.expand(each, ps.shape(x)), x) for each in others]
        new = step(*(ng.cast(each, FLOAT64) for each in (x, *alike)))
        results.append([ng.cast(ng.axes_with_order(each, x.axes), x.dtype) for each in new])
    return [each for kind in zip(*results, strict=True) for each in kind]


def _scalars(*values: Op) -> list[Op]:
    return [ng.cast(ps.reshape(each, []), FLOAT64) for each in values]


@onnx_op(f"{_DOMAIN}.Momentum")
def momentum(
    rate: Op, steps: Op, *tensors: Op, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Op]:
    looks_ahead = choose("mode", mode, {"standard": False, "nesterov": True})
    rate, steps = _scalars(rate, steps)

    def step(x: Op, gradient: Op, velocity: Op) -> tuple[Op, Op]:
        gradient = gradient + norm_coefficient * x
        velocity = alpha * velocity + ng.where(steps > 0, beta * gradient, gradient)
        return x - rate * (gradient + alpha * velocity if looks_ahead else velocity), velocity

    return _stepped(step, tensors, 3)


@onnx_op(f"{_DOMAIN}.Adagrad")
def adagrad(
    rate: Op,
    steps: Op,
    *tensors: Op,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Op]:
    rate, steps = _scalars(rate, steps)

    def step(x: Op, gradient: Op, squares: Op) -> tuple[Op, Op]:
        gradient = gradient + norm_coefficient * x
        squares = squares + gradient * gradient
        decayed = rate / (1 + steps * decay_factor)
        return x - decayed * gradient / (ng.sqrt(squares) + epsilon), squares

    return _stepped(step, tensors, 3)


@onnx_op(f"{_DOMAIN}.Adam")
def adam(
    rate: Op,
    steps: Op,
    *tensors: Op,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Op]:
    rate, steps = _scalars(rate, steps)
    done = ng.maximum(steps, 1)
    rate = ng.where(steps > 0, rate * ng.sqrt(1 - beta**done) / (1 - alpha**done), rate)

    def step(x: Op, gradient: Op, mean: Op, squares: Op) -> tuple[Op, Op, Op]:
        gradient = gradient + norm_coefficient * x
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - rate * mean / (ng.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _stepped(step, tensors, 4)
