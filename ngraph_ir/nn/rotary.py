"""Rotary position embeddings."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import as_axis, in_order, own_axis
from ngraph_ir.nn.calls import whole
from ngraph_ir.nn.layer import Layer
from ngraph_ir.nn.precision import in_dtype, like_input, widened
from ngraph_ir.op_graph.axes import AxisPick


class Rotary(Layer):
    """Turns pair `i` of the first `size` features by `position * base ** (-2 * i / size)`.

    By default all the features turn. A pair has one from each half of those, as in Hugging Face's
    Llama, or two neighbours if it is `interleaved`.
    """

    def __init__(
        self,
        base: float = 10000.0,
        interleaved: bool = False,
        size: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not base > 0:
            raise ng.GraphError.at_source(f"the base of {self} must be positive, not {base}")
        self.base = base
        self.interleaved = interleaved
        self.size = size

    @whole
    def __call__(self, x: ng.Op, axis: AxisPick, positions: ng.Op | int | None = None) -> ng.Op:
        """`axis` has the features. The positions are by default 0, 1, ... along REC."""
        features = own_axis(x, axis, self)
        length = ng.make_axes(features).size
        size = length if self.size is None else self.size
        if size % 2 or not 0 < size <= length:
            raise ng.IncompatibleAxesError.at_source(
                f"{self} cannot make pairs of {size} of the features {features}", [x]
            )
        if positions is None:
            positions = ng.arange(own_axis(x, "REC", self))
        at = ng.cast(positions, np.float64)
        if at.axes - (steps := x.axes - features):
            raise ng.IncompatibleAxesError.at_source(
                f"the positions of {self} may only have the axes {steps}", [at, x]
            )
        if size == length:
            return self._turned(x, features, at)
        first, rest = (
            ng.slice_along_axis(x, features, part) for part in (slice(size), slice(size, None))
        )
        turned = self._turned(first, own_axis(first, axis, self), at)
        return ng.concat_along_axis([turned, like_input(rest, x)], features.name)

    def _turned(self, x: ng.Op, features: ng.Axis, at: ng.Op) -> ng.Op:
        count, wide = ng.make_axes(features).size // 2, widened(x)
        pair, member = as_axis(count, "pair", x.axes), as_axis(2, "member", x.axes)
        parts = [pair, member] if self.interleaved else [member, pair]
        rates = ng.constant(self.base ** (-np.arange(count) / count), pair, np.float64)
        # A float32 angle would be off by 0.004 at position 100,000.
        angles = ng.dot(at, rates, ())
        cos, sin = (in_dtype(function(angles), wide.dtype) for function in (ng.cos, ng.sin))
        split, signs = ng.split_axis(wide, features, parts), ng.constant([-1, 1], member)
        turned = split * cos + ng.flip(split, member) * signs * sin
        return like_input(in_order(ng.merge_axes(turned, parts, features), x.axes), x)
