"""What a call knows between two stages: arrays, and the lengths that follow from them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axis, CountedAxis, DerivedAxis
from ngraph_ir.op_graph.counts import MAX_COUNT
from ngraph_ir.op_graph.errors import CheckError
from ngraph_ir.op_graph.op import Op


class Values(dict[Op, Any]):
    """`lengths` are those of `axes`, which the call's arguments have decided."""

    def __init__(self, axes: Sequence[Axis], lengths: Sequence[int]) -> None:
        super().__init__()
        self.axes, self.lengths = axes, lengths

    def count(self, op: Op) -> int:
        count: int = np.asarray(self[op]).item()
        if not 0 <= count <= MAX_COUNT:
            with op._origin():
                raise CheckError.at_source(
                    f"the computed length {count} is "
                    + ("negative" if count < 0 else f"past the limit of {MAX_COUNT}")
                )
        return count

    def length(self, root: Axis) -> int:
        # Keyed by id, since axes compare by name.
        found = dict(zip(map(id, self.axes), self.lengths, strict=True))
        pending = [root]
        while pending:
            axis = pending.pop()
            if id(axis) in found:
                continue
            if axis._is_set or not isinstance(axis, DerivedAxis):
                is_counted = isinstance(axis, CountedAxis)
                found[id(axis)] = self.count(*axis._counts) if is_counted else axis._extent
            elif missing := [source for source in axis._sources if id(source) not in found]:
                pending += [axis, *missing]
            else:
                sources = [found[id(source)] for source in axis._sources]
                found[id(axis)] = operator.index(axis._rule(*sources))
        return found[id(root)]
