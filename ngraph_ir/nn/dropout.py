"""Layers that zero part of their input while training."""

from __future__ import annotations

from typing import Never

from ngraph_ir import language as ng
from ngraph_ir.nn.layer import Layer
from ngraph_ir.nn.precision import like_input
from ngraph_ir.nn.settings import fraction


class _Dropping(Layer):
    def __init__(self, *unnamed: Never, keep: float = 0.5, name: str | None = None) -> None:
        if unnamed:
            raise TypeError(
                f"{type(self).__name__} takes the share that it keeps, by keyword: "
                "to drop a tenth, write keep=0.9"
            )
        super().__init__(name=name)
        self.keep = keep

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("p", "rate") and type(self).__module__ == __name__:
            raise AttributeError(f"{self} has no {name}: set the share that it keeps, .keep")
        super().__setattr__(name, fraction(name, value) if name == "keep" else value)


class Dropout(_Dropping):
    """`mask * x` in training, and `keep * x` in inference. The whole batch shares one mask."""

    mask: ng.Op | None = None

    def __call__(self, x: ng.Op) -> ng.Op:
        if self.inference_mode:
            return self.keep * x
        self.mask = like_input(ng.uniform(x.axes.sample_axes()) < self.keep, x)
        return self.mask * x


class ElementDropout(_Dropping):
    """`ng.dropout` in training, with a draw for each element, and the identity in inference."""

    def __call__(self, x: ng.Op) -> ng.Op:
        return x if self.inference_mode or self.keep == 1 else ng.dropout(x, 1 - self.keep)
