"""Layers that zero part of their input while training."""

from __future__ import annotations

import ngraph_ir as ng
from ngraph_ir.nn.layer import Layer
from ngraph_ir.nn.precision import like_input


def checked_keep(keep: float) -> float:
    if not isinstance(keep, ng.Op) and not 0 <= keep <= 1:
        raise ng.GraphError.at_source(f"keep is a probability between 0 and 1, not {keep}")
    return keep


class Dropout(Layer):
    """`mask * x` in training, and `keep * x` in inference. The whole batch shares one mask."""

    def __init__(self, keep: float = 0.5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.keep = checked_keep(keep)
        self.mask: ng.Op | None = None

    def __call__(self, x: ng.Op) -> ng.Op:
        if self.inference_mode:
            return self.keep * x
        self.mask = like_input(ng.uniform(x.axes.sample_axes()) < self.keep, x)
        return self.mask * x


class ElementDropout(Layer):
    """`ng.dropout` in training, with a draw for each element, and the identity in inference."""

    def __init__(self, keep: float = 0.5, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.keep = checked_keep(keep)

    def __call__(self, x: ng.Op) -> ng.Op:
        return x if self.inference_mode or self.keep == 1 else ng.dropout(x, 1 - self.keep)
