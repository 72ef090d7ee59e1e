"""The cache that lets attention decode one step at a time."""

from __future__ import annotations

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.nn.carrying import Carried
from ngraph_ir.nn.layer import Layer, Owned
from ngraph_ir.nn.precision import like_input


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
        """Store each entry at the consecutive positions `at`, and give all that is now stored."""
        stored = []
        for name, new in entries.items():
            others = new.axes - new.axes.find_by_name("REC")
            carried = Carried(
                self, name, others.batch_axes() + slots | others, new, shares_rows=False
            )
            state = carried.value
            if "REC" in at.axes:
                offset = ng.arange(slots) - ng.slice_along_axis(at, "REC", 0)
                within = ng.clip(offset, 0, ng.tensor_size(at, "REC") - 1)
                written = ng.where(ng.equal(offset, within), ng.take(new, "REC", within), state)
            else:
                written = ng.put(state, slots, at, new)
            stored.append(like_input(ng.sequential([carried.write(written), written]), new))
        return stored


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
