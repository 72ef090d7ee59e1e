"""Regroups scattered sums: many short ones into one, and a long one so that it stays accurate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64, Array, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.indexing import Gather, Scatter
from ngraph_ir.op_graph.ops.joining import Concat
from ngraph_ir.op_graph.ops.leaves import Iota, filled
from ngraph_ir.op_graph.ops.logic import EQUAL, GREATER, select
from ngraph_ir.op_graph.ops.operands import converted
from ngraph_ir.op_graph.ops.recurrence import Recurrence
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import slice_along_axis
from ngraph_ir.op_graph.ops.views import Relabel, broadcast_to
from ngraph_ir.op_graph.ops.windows import sized
from ngraph_ir.op_graph.primitive import Primitive, TensorType
from ngraph_ir.op_graph.summing import SHORT_PRODUCT, SHORT_SUM
from ngraph_ir.op_graph.symbolic import hint, is_at_most
from ngraph_ir.transformers.passes.rewriting import rule

# Joined values are copied side by side. They may have this many elements, or as many as the table.
_JOINED_SIZE = 2**20
# Finding the busy rows costs about as much, for each index, as widening so many elements.
_WIDENED_PER_INDEX = 8


class ShortScatter(Scatter):
    """A sum in which no element gets many terms."""


@dataclass(frozen=True, eq=False)
class Unset(Primitive):
    """Memory of which only what is written first is ever read."""

    axes: Axes
    dtype: DType

    def result_type(self, *args: Op) -> TensorType:
        return self.axes, self.dtype

    def reference(self, op: Op, *values: Array) -> Array:
        return np.zeros(self.axes._extents, self.dtype)


@rule(Scatter)
def long_scatter_in_float64(op: Op) -> Op | None:
    """A float32 sum that may give a row many terms -> one that adds those in float64."""
    scatter, (table, indices, values) = op._primitive, op.args
    assert isinstance(scatter, Scatter)
    terms = (indices.axes - (op.axes - scatter.axis))._size
    is_short = is_at_most(terms, SHORT_PRODUCT) or isinstance(scatter, ShortScatter)
    if is_short or not scatter.adds or op.dtype != FLOAT32:
        return None
    added = hint(terms * (op.axes - scatter.axis)._size)
    if hint(op.axes._size) > added // 4 + _WIDENED_PER_INDEX * hint(indices.axes._size):
        return _with_busy_rows_apart(table, op.axes[op.axes.index(scatter.axis)], indices, values)
    return converted(
        Op(scatter, converted(table, FLOAT64), indices, converted(values, FLOAT64)), FLOAT32
    )


def _with_busy_rows_apart(table: Op, axis: Axis, indices: Op, values: Op) -> Op:
    """Each row that gets many terms has a slot in a small float64 table, and slot 0 takes the rest.

    The work follows the number of indices, and not the size of `table`.
    """
    own = indices.axes - (table.axes - axis)
    line, owners = Axis(own._size), Axis(own._size)
    slots = Axis(own._size // SHORT_SUM + 1)
    rows = Op(Merge(own, line), indices)
    matched = rows.axes - line
    # One of the indices into a row stands for them all.
    claims = Op(Scatter(axis, False), Op(Unset(matched + axis, INT64)), rows, Op(Iota(line)))
    owner, one = Op(Gather(axis), claims, rows), filled(1, INT64)
    counts = Op(Scatter(owners, True), filled(0, INT64, matched + owners), owner, one)
    is_busy = GREATER(counts, SHORT_SUM)
    numbers = select(is_busy, Op(Recurrence(owners), converted(is_busy, INT64), one), 0)
    slot = Op(Gather(owners), numbers, owner)
    row_of_slot = Op(Scatter(slots, False), filled(0, INT64, matched + slots), slot, rows)
    slot = Op(Split(line, own), slot)
    # Adding -0.0 changes nothing.
    empty = filled(-0.0, FLOAT64, slots + (table.axes - axis))
    sums = Op(Scatter(slots, True), empty, slot, converted(values, FLOAT64))
    # Slot 0 has no row, and an empty table has none to lend it.
    busy_rows, busy = (slice_along_axis(x, slots, slice(1, None)) for x in (row_of_slot, sums))
    short = ShortScatter(axis, True)
    rest = Op(short, table, indices, select(EQUAL(slot, 0), values, -0.0))
    return Op(short, rest, busy_rows, converted(busy, FLOAT32))


class Lookup(NamedTuple):
    """Values to add at `indices` along `axis`. Both have `line`, and otherwise the table's axes."""

    axis: Axis
    line: Axis
    indices: Op
    values: Op

    @classmethod
    def of(cls, scatter: Op, axes: Sequence[Axis], line: Axis) -> Lookup:
        """What `scatter` adds, with `axes` in place of its own, and a `line` of any length."""
        assert isinstance(scatter._primitive, Scatter)
        _, indices, values = scatter.args
        names = dict(zip(scatter.axes, axes, strict=True))
        axis = names.pop(scatter._primitive.axis)
        own = indices.axes - Axes([*names])
        line = sized(line, own._size)

        def in_line(x: Op, others: Axes) -> Op:
            x = broadcast_to(x, own + others)
            merged = Op(Merge(own, line), x) if own else broadcast_to(x, line + others)
            return Op(Relabel(Axes([line, *(names[other] for other in others)])), merged)

        kept = Axes([*names])
        return cls(axis, line, in_line(indices, kept & indices.axes), in_line(values, kept))


def added_into(table: Op, lookups: Sequence[Lookup]) -> Op:
    """Look-ups along one axis are joined, so that the table is neither copied nor rounded often."""
    alike: dict[Hashable, list[list[Lookup]]] = defaultdict(list)
    room: dict[Hashable, int] = defaultdict(int)
    for lookup in lookups:
        kind = lookup.axis, lookup.indices.axes._keys, lookup.values.axes._keys
        size = hint(lookup.values.axes._size)
        if size > room[kind] or not alike[kind]:
            alike[kind].append([])
            room[kind] = max(_JOINED_SIZE, hint(table.axes._size))
        alike[kind][-1].append(lookup)
        room[kind] -= size
    for batch in (batch for batches in alike.values() for batch in batches):
        sides = [x.indices for x in batch], [converted(x.values, table.dtype) for x in batch]
        joined = (Op(Concat(batch[0].line), *side) if side[1:] else side[0] for side in sides)
        table = Op(Scatter(batch[0].axis, True), table, *joined)
    return table
