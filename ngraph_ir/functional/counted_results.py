"""The lengths of results that the data decides. A program gives them as further results."""

from __future__ import annotations

from collections.abc import Sequence

from ngraph_ir.functional.devices import Buffer, Device
from ngraph_ir.functional.value_types import Lengths, components
from ngraph_ir.op_graph.control.ragged import size_of
from ngraph_ir.op_graph.op import Op


class CountedResults:
    """`sizes` are the ops to compute after `results`. It is false if there are none."""

    def __init__(self, results: Sequence[Op]) -> None:
        self.sizes: list[Op] = []
        self._places: list[tuple[int, int]] = []
        for number, op in enumerate(results):
            for place, axis in enumerate(components(op.axes)):
                if axis._counts:
                    self._places.append((number, place))
                    with op._origin():
                        self.sizes.append(size_of(axis))

    def __bool__(self) -> bool:
        return bool(self._places)

    def completed(
        self, lengths: Sequence[Lengths], buffers: Sequence[Buffer], device: Device
    ) -> list[Lengths]:
        """`lengths` with the counted ones, which the last of `buffers` hold."""
        found = list(map(list, lengths))
        for (number, place), size in zip(self._places, buffers[-len(self._places) :], strict=True):
            found[number][place] = device.download(size).item()
        return list(map(tuple, found))
