"""Layers that only call other functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.nn.activations import Transform, activated
from ngraph_ir.nn.layer import Layer


class Sequential(Layer):
    """Feeds each of `layers`, which may be any functions, with the result of the one before."""

    def __init__(self, layers: Iterable[Callable[[Any], Any]], *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.layers = list(layers)

    def __call__(self, x: Any) -> Any:
        for layer in self.layers:
            x = activated(layer, x)
        return x


class Activation(Layer):
    """An activation function as a layer; None is the identity."""

    def __init__(self, transform: Transform, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.transform = transform

    def __call__(self, x: ng.Op) -> ng.Op:
        return activated(self.transform, x)


class Preprocess(Layer):
    """Any function of an op as a layer."""

    def __init__(self, functor: Transform, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.functor = functor

    def __call__(self, x: ng.Op) -> ng.Op:
        return activated(self.functor, x)
