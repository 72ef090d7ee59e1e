"""State that a layer leaves for its next call, with a row for each sample."""

from __future__ import annotations

import weakref

from ngraph_ir import language as ng
from ngraph_ir.nn.axes import spare_axis
from ngraph_ir.nn.layer import Layer
from ngraph_ir.op_graph.copying import carry_along

# For the placeholders of an iterator: its batch size, which their N has unless a batch is short.
full_batches: weakref.WeakKeyDictionary[ng.Op, int] = weakref.WeakKeyDictionary()
carry_along(__name__, "full_batches")


class Carried:
    """`tensor` is the state, and `value` what the samples of `x` start from.

    A short batch of an iterator reads and writes the first rows of a full batch's state. If it
    `shares_rows`, so does any batch in training that is smaller than the layer's first.
    """

    def __init__(
        self, layer: Layer, name: str, axes: ng.Axes, x: ng.Op, shares_rows: bool = True
    ) -> None:
        full = _full_batch(x)
        if full is None and shares_rows and not layer.inference_mode:
            full = _larger_batch(layer._tensors.get(name), x)
        self._full = full
        held = ng.make_axes([full if full is not None and a.is_batch else a for a in axes])
        self.value = self.tensor = layer._carried(name, held, x)
        if full is not None:
            rows = spare_axis(x.axes.batch_axes()[0], "row", axes)
            first = ng.take(self.tensor, "N", ng.arange(rows))
            self.value = ng.rename(first, {rows: x.axes.batch_axes()[0]})

    def write(self, new: ng.Op) -> ng.Op:
        if self._full is None:
            return ng.assign(self.tensor, new)
        rows = spare_axis(new.axes.batch_axes()[0], "row", new.axes)
        padded = ng.scatter_add(ng.rename(new, {"N": rows}), self._full, ng.arange(rows))
        is_given = ng.arange(self._full) < ng.batch_size(new)
        return ng.assign(self.tensor, ng.where(is_given, padded, self.tensor))


def _larger_batch(held: ng.Op | None, x: ng.Op) -> ng.Axis | None:
    full, batch = held is not None and held.axes.batch_axis(), x.axes.batch_axis()
    if isinstance(full, ng.Axis) and full.length and batch is not None:
        return full if batch._is_below(full.length) else None
    return None


def _full_batch(x: ng.Op) -> ng.Axis | None:
    batch = x.axes.batch_axis()
    if batch is not None and not batch._is_set:
        for fed in x.placeholders():
            if fed in full_batches and fed.axes.batch_axis() is batch:
                return ng.make_axis(full_batches[fed], "N")
    return None
