"""Activation functions. Wherever a layer takes one, any function of an op will do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ngraph_ir import language as ng
from ngraph_ir.nn.precision import like_input
from ngraph_ir.op_graph.trees import setting
from ngraph_ir.op_graph.watching import Watched

Transform: TypeAlias = "Callable[[ng.Op], ng.Op] | None"


def activated(transform: Transform, x: ng.Op) -> ng.Op:
    if isinstance(transform, type):
        raise TypeError(f"an activation is an instance: write {transform.__name__}()")
    return x if transform is None else transform(x)


class Identity:
    """`x`."""

    def __call__(self, x: ng.Op) -> ng.Op:
        return x


class Tanh:
    """`tanh(x)`."""

    def __call__(self, x: ng.Op) -> ng.Op:
        return ng.tanh(x)


class Logistic:
    """`1 / (1 + exp(-x))`."""

    def __call__(self, x: ng.Op) -> ng.Op:
        return ng.sigmoid(x)


class Softmax:
    """The softmax over the feature axes."""

    def __call__(self, x: ng.Op) -> ng.Op:
        return ng.softmax(x)


@dataclass(eq=False)
class Rectlin(Watched):
    """`x` above zero and `slope * x` below. The derivative at 0 is 0."""

    slope: float = setting(0)

    def __call__(self, x: ng.Op) -> ng.Op:
        if not self.slope:
            return ng.relu(x)
        # As a float, since the negative of an unsigned integer wraps round.
        return ng.relu(x) - self.slope * ng.relu(-like_input(x, x))


@dataclass(eq=False)
class Rectlinclip(Rectlin):
    """`Rectlin`, but at most `cutoff`."""

    cutoff: float = setting(20.0)

    def __call__(self, x: ng.Op) -> ng.Op:
        y = super().__call__(x)
        return ng.where(y >= self.cutoff, self.cutoff, y)


@dataclass(eq=False)
class Explin(Watched):
    """`x` above zero and `alpha * (exp(x) - 1)` below."""

    alpha: float = 1.0

    def __call__(self, x: ng.Op) -> ng.Op:
        # A large `x` must not reach the exponential, whose overflow would spoil the gradient.
        positive = x > 0
        return ng.where(positive, x, self.alpha * ng.expm1(ng.where(positive, 0, x)))


@dataclass(eq=False)
class Normalizer(Watched):
    """`x / divisor`."""

    divisor: float = setting(128.0)

    def __call__(self, x: ng.Op) -> ng.Op:
        return x / self.divisor
