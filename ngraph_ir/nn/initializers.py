"""First values for variables: functions of their axes, which draw from `np.random`."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.op_graph.axes import AxesLike
from ngraph_ir.op_graph.dtypes import Array


def _shape(axes: AxesLike) -> tuple[int, ...]:
    return tuple(ng.make_axes(axis).size for axis in ng.make_axes(axes))


@dataclass
class ConstantInit:
    """`val`, a scalar or an array."""

    val: Any = 0.0

    def __call__(self, axes: AxesLike) -> Any:
        return self.val


@dataclass
class UniformInit:
    """Uniform between `low` and `high`."""

    low: float = -0.01
    high: float = 0.01

    def __call__(self, axes: AxesLike) -> Array:
        return np.random.uniform(self.low, self.high, _shape(axes))


@dataclass
class GaussianInit:
    """Normal, with the given mean and standard deviation."""

    mean: float = 0.0
    std: float = 0.01

    def __call__(self, axes: AxesLike) -> Array:
        return np.random.normal(self.mean, self.std, _shape(axes))


class _ScaledInit(ABC):
    """A draw whose scale depends on the sizes of a weight's input and output axes."""

    def __call__(self, axes: AxesLike, outputs: Sequence[int] = (0,)) -> Array:
        """`outputs` are the positions of the output axes."""
        shape = _shape(axes)
        fan_in = math.prod(n for position, n in enumerate(shape) if position not in outputs)
        fan_out = math.prod(n for position, n in enumerate(shape) if position in outputs)
        return self._draw(max(fan_in, 1), fan_out, shape)

    @abstractmethod
    def _draw(self, fan_in: int, fan_out: int, shape: tuple[int, ...]) -> Array: ...


class GlorotInit(_ScaledInit):
    """Uniform within `sqrt(6 / (inputs + outputs))` of zero."""

    def _draw(self, fan_in: int, fan_out: int, shape: tuple[int, ...]) -> Array:
        bound = math.sqrt(6 / (fan_in + fan_out))
        return np.random.uniform(-bound, bound, shape)


class XavierInit(_ScaledInit):
    """Uniform within `sqrt(3 / inputs)` of zero."""

    def _draw(self, fan_in: int, fan_out: int, shape: tuple[int, ...]) -> Array:
        bound = math.sqrt(3 / fan_in)
        return np.random.uniform(-bound, bound, shape)


class KaimingInit(_ScaledInit):
    """Normal, with the standard deviation `sqrt(2 / inputs)`."""

    def _draw(self, fan_in: int, fan_out: int, shape: tuple[int, ...]) -> Array:
        return np.random.normal(0, math.sqrt(2 / fan_in), shape)


def for_weight(init: Any, axes: ng.Axes, outputs: AxesLike | None) -> Any:
    """`init` as the initial value of a weight, some of whose `axes` are its `outputs`."""
    if outputs is None or not isinstance(init, _ScaledInit):
        return init
    return functools.partial(init, outputs=[axes.index(axis) for axis in ng.make_axes(outputs)])
