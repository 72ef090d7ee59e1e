"""The cache that lets attention decode one step at a time."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.carrying import Carried
from ngraph_ir.nn.layer import Layer, Owned
from ngraph_ir.nn.precision import like_input
from ngraph_ir.op_graph.enough import cut_to, enough_of

# Rows are read in whole blocks, so that most steps of decoding have the lengths of the one before.
_BLOCK = 64


class KeyValueCache(Layer):
    """The keys and values of up to `length` positions, as state. Each attention needs its own."""

    keys = Owned()
    values = Owned()

    def __init__(self, length: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.length = length
        self._owner: Layer | None = None

    def _claim(self, attention: Layer) -> None:
        if self._tensors and self._owner is not attention:
            raise ng.GraphError.at_source(
                "this cache holds the keys of another attention", hint="make one cache for each"
            )
        self._owner = attention

    def __call__(self, entries: dict[str, ng.Op], slots: ng.Axis, at: ng.Op) -> list[ng.Op]:
        """Store each entry at the consecutive positions `at`, and give the rows that are in use."""
        used, stored = _rows_in_use(slots, at), []
        for name, new in entries.items():
            others = new.axes - new.axes.find_by_name("REC")
            carried = Carried(
                self, name, others.batch_axes() + slots | others, new, shares_rows=False
            )
            written = ng.put(carried.value, slots, at, new)
            rows = cut_to(written, used)
            stored.append(like_input(ng.sequential([carried.write(written), rows]), new))
        return stored


def _rows_in_use(slots: ng.Axis, at: ng.Op) -> ng.Axis:
    """As many whole blocks as hold the positions `at`."""
    length = ng.make_axes(slots).size
    if length <= _BLOCK:
        return slots
    starts = ng.arange(ng.make_axis(-(-length // _BLOCK))) * _BLOCK
    is_reached = ng.sum(at >= starts, at.axes) > 0
    blocks = ng.maximum(ng.sum(ng.cast(is_reached, np.int64), starts.axes), 1)
    return enough_of(slots, blocks * _BLOCK)


def positions(queries: ng.Op, slots: ng.Axis, position: ng.Op | int) -> ng.Op:
    """Where each step of `queries` stands in the cache. One outside it raises in the call."""
    # As a float64, a number that is too large or not whole reaches the check as it is.
    first = position if isinstance(position, ng.Op) else ng.cast(position, np.float64)
    if first.axes - queries.axes.batch_axes():
        raise ng.IncompatibleAxesError.at_source(
            "a position is a scalar, or has one value for each sample", [first, queries]
        )
    time = queries.axes.recurrent_axis()
    wanted = first if time is None else ng.cast(first, np.float64) + ng.arange(time)
    return ng.take(ng.arange(slots), slots, wanted, wraps=False)
