"""The items that a loop adds to a list, where each trip decides the shape of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import count_of
from ngraph_ir.op_graph.dtypes import INT64, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import Length

_UNEQUAL = "the items of a list differ in shape"


@dataclass(frozen=True)
class Pieces:
    """`flat` has all their elements, and `shapes` a row for each. In `common`, a length is None
    unless every item is known to have it."""

    flat: Op
    shapes: Op
    common: Sequence[Length | None]

    @classmethod
    def none(cls, dtype: DType, common: Sequence[Length | None]) -> Pieces:
        return cls(ps.full([0], 0, dtype), ps.full([0, len(common)], 0, INT64), common)

    def adding(self, item: Op) -> Pieces:
        flat = ps.concat([self.flat, ps.reshape(item, [ps.product(ps.shape(item))])], 0)
        shapes = ps.concat([self.shapes, ps.unsqueeze(ps.shape_op(item), 0)], 0)
        return Pieces(flat, shapes, self.common)

    def at(self, index: Op) -> Op:
        own = ps.unstack(ps.gather(self.shapes, index, 0, wraps=False), 0)
        lengths = [count_of(x) if n is None else n for x, n in zip(own, self.common, strict=True)]
        starts = ps.cumsum(ps.reduce(ng.prod, self.shapes, 1), 0, exclusive=True)
        places = ps.iota(ps.product(lengths)) + ps.gather(starts, index, 0)
        return ps.reshape(ps.gather(self.flat, places, 0), lengths)

    def stacked(self, stated: Sequence[Length | None] | None = None) -> Op:
        lengths = [self._agreed(place, stated) for place in range(len(self.common))]
        return self._shaped([ps.shape(self.shapes)[0], *lengths], 0)

    def joined(self) -> tuple[Op, Op]:
        """Along their first dimension, and their lengths in it."""
        firsts = ps.index(self.shapes, [..., 0])
        others = [self._agreed(place) for place in range(1, len(self.common))]
        return self._shaped([count_of(ps.reduce(ng.sum, firsts, 0)), *others], 1), firsts

    def _agreed(self, place: int, stated: Sequence[Length | None] | None = None) -> Length:
        for known in self.common, stated:
            if known and (length := known[place]) is not None:
                return length
        each = ps.index(self.shapes, [..., place])
        longest = ng.maximum(ps.reduce(ng.max, each, 0), 0)
        return count_of(required(longest, ng.equal(each, longest), _UNEQUAL))

    def _shaped(self, lengths: Sequence[Length], first: int) -> Op:
        """The elements in a shape that ends in that of each item, from its dimension `first` on."""
        own = ps.slice_along(self.shapes, 1, first, None)
        is_equal = ps.elementwise(ng.equal, own, ps.lengths_op(lengths[1:]))
        return ps.reshape(required(self.flat, is_equal, _UNEQUAL), lengths)
