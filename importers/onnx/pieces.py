"""Sequences that are held in one tensor, so that a run may decide their lengths and positions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.computed import count_of
from ngraph_ir.importers.errors import ModelError, UnsupportedError
from ngraph_ir.importers.evaluation import known
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.onnx.types import TensorSequence
from ngraph_ir.importers.stand_ins import StandIn
from ngraph_ir.op_graph.dtypes import INT64, DType
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.checks import required
from ngraph_ir.op_graph.symbolic import Length


class UnevenItems(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(
            "the tensors of a sequence whose length the data decides must have one type and rank, "
            "and may differ in the length of one dimension only"
        )


class ItemType(NamedTuple):
    """What the tensors of a sequence share. The length in which they differ, if any, is None."""

    dtype: DType
    lengths: tuple[Length | None, ...]


@dataclass(frozen=True)
class Pieces(StandIn):
    """Stretches of `whole` along the dimension `place`, one after the other.

    Without `sizes` each is one element long, and lacks that dimension if it `drops` it.
    """

    whole: Op
    place: int = 0
    sizes: Op | None = None
    drops: bool = True

    @property
    def count(self) -> Length:
        return ps.shape(self.whole)[self.place] if self.sizes is None else ps.shape(self.sizes)[0]

    @property
    def item_type(self) -> ItemType:
        lengths: list[Length | None] = list(ps.shape(self.whole))
        lengths[self.place : self.place + 1] = (
            [1] * (not self.drops) if self.sizes is None else [None]
        )
        return ItemType(self.whole.dtype, tuple(lengths))

    def at(self, position: Length | Op) -> Op:
        if self.sizes is None:
            item = ps.index(self.whole, [*[slice(None)] * self.place, position])
            return item if self.drops else ps.unsqueeze(item, self.place)
        end, size = (ps.index(each, [position]) for each in (ps.cumsum(self.sizes, 0), self.sizes))
        return ps.slice_along(self.whole, self.place, end - size, end)

    def listed(self) -> TensorSequence:
        """This pins the count."""
        if (count := known(ps.length_op(self.count)).item()) > limits.MAX_UNROLLED:
            raise ModelError(f"cannot make at most {limits.MAX_UNROLLED} pieces from {count}")
        return TensorSequence(map(self.at, range(count)))

    def stacked(self) -> Op:
        """The items along a new first dimension."""
        if self.sizes is None:
            rows = ps.move(self.whole, self.place, 0)
            return rows if self.drops else ps.unsqueeze(rows, self.place + 1)
        lengths, size = (
            list(ps.shape(self.whole)),
            ps.reduce(ng.max, ng.pad(self.sizes, [(0, 1)]), 0),
        )
        size = required(
            size, ng.equal(self.sizes, size), "the tensors of the sequence differ in shape"
        )
        lengths[self.place : self.place + 1] = self.count, count_of(size)
        return ps.move(ps.reshape(self.whole, lengths), self.place, 0)

    def joined(self, position: int) -> Op:
        """The items one after the other, along a dimension that they have."""
        place = ps.dimension(position, len(self.item_type.lengths))
        if place == self.place and not self.drops:
            return self.whole
        rows = ps.move(self.stacked(), 0, place)
        lengths = list(ps.shape(rows))
        lengths[place : place + 2] = [lengths[place] * lengths[place + 1]]
        return ps.reshape(rows, lengths)

    def spliced(self, position: Length | Op | None, dropped: int, added: Pieces | None) -> Pieces:
        """With `added`, which is laid out alike, in place of `dropped` items. None is the end."""
        count = ps.length_op(self.count)
        first = last = start = end = None
        if position is not None:
            at = ps.as_op(position)
            fits = ng.logical_and(at >= -count, at + dropped <= count)
            first = required(ng.where(at < 0, at + count, at), fits, "the position is out of range")
            start, end = first, last = first, first + dropped
            if self.sizes is not None:
                starts = ps.cumsum(ng.pad(self.sizes, [(1, 0)]), 0)
                start, end = ps.index(starts, [first]), ps.index(starts, [last])
        new_whole, new_sizes = (added.whole, added.sizes) if added else (None, None)
        whole = _spliced(self.whole, self.place, start, end, new_whole)
        sizes = None if self.sizes is None else _spliced(self.sizes, 0, first, last, new_sizes)
        return replace(self, whole=whole, sizes=sizes)

    @property
    def tensors(self) -> list[Op]:
        return [self.whole] if self.sizes is None else [self.whole, self.sizes]

    @cached_property
    def _is_exposed_as_list(self) -> bool:
        return isinstance(self.count, int)

    def exposed(self) -> Any:
        return self.listed() if self._is_exposed_as_list else tuple(self.tensors)

    def presented(self, computed: Any) -> Any:
        if self._is_exposed_as_list:
            return computed
        whole = computed[0]
        sizes = np.ones(whole.shape[self.place], int) if self.sizes is None else computed[1]
        items = np.split(whole, sizes.cumsum(), self.place)[:-1]
        return tuple(x.squeeze(self.place) if self.drops else x for x in items)


AnySequence: TypeAlias = TensorSequence | Pieces


def _spliced(x: Op, place: int, start: Op | None, end: Op | None, added: Op | None) -> Op:
    parts = [ps.slice_along(x, place, None, start), added]
    parts.append(None if end is None else ps.slice_along(x, place, end, None))
    return ps.concat([part for part in parts if part is not None], place)


def item_type(sequences: Sequence[Any], since: Op | None = None) -> ItemType | None:
    """That of all their items, or None if there are none. A count that was made after the op
    `since` belongs to one trip or branch, so its length varies."""
    types: list[ItemType] = []
    for each in sequences:
        if not isinstance(each, AnySequence):
            raise UnevenItems
        types += (
            [each.item_type]
            if isinstance(each, Pieces)
            else (ItemType(x.dtype, ps.shape(x)) for x in each)
        )
    if not types:
        return None

    def shared(first: Length | None, *others: Length | None) -> Length | None:
        if first is None or any(first != other for other in others):
            return None
        counts = axis_of(first, "POS_0")._counts
        return (
            None if since is not None and any(n._serial > since._serial for n in counts) else first
        )

    if len({(each.dtype, len(each.lengths)) for each in types}) > 1:
        raise UnevenItems
    lengths = tuple(map(shared, *(each.lengths for each in types)))
    if lengths.count(None) > 1:
        raise UnevenItems
    return ItemType(types[0].dtype, lengths)


def holding(kind: ItemType, tensors: Sequence[Op]) -> Pieces:
    """The layout that `packed` gives, with these tensors."""
    if None not in kind.lengths:
        return Pieces(tensors[0])
    return Pieces(tensors[0], kind.lengths.index(None), tensors[1], drops=False)


def packed(sequence: AnySequence, kind: ItemType) -> Pieces:
    """In the one layout that there is for items of that type."""
    lengths = [0 if n is None else n for n in kind.lengths]
    place = kind.lengths.index(None) if None in kind.lengths else None
    empty = [ps.full([0, *lengths], 0, kind.dtype)]
    if place is not None:
        empty = [ps.full(lengths, 0, kind.dtype), ps.full([0], 0, INT64)]
    if item_type([sequence, holding(kind, empty)]) != kind:
        raise UnevenItems
    if isinstance(sequence, Pieces):
        if place is None:
            return Pieces(sequence.stacked())
        if (sizes := sequence.sizes) is None:
            sizes = ps.full([sequence.count], ps.length_op(sequence.item_type.lengths[place] or 0))
        return holding(kind, [sequence.joined(place), sizes])
    if not sequence:
        return holding(kind, empty)
    if place is None:
        return Pieces(ps.stack(sequence))
    sizes = ps.lengths_op([ps.shape(x)[place] for x in sequence])
    return holding(kind, [ps.concat(sequence, place), sizes])


def extended(first: AnySequence, second: AnySequence) -> AnySequence:
    if not first or (kind := item_type([first, second])) is None:
        return second
    return packed(first, kind).spliced(None, 0, packed(second, kind))


def flattened(values: Sequence[Any], kinds: Sequence[ItemType | None]) -> list[Any]:
    """With tensors in place of each value that has a kind, as branches and loops need."""
    pairs = zip(values, kinds, strict=True)
    return [x for value, kind in pairs for x in (packed(value, kind).tensors if kind else [value])]


def restored(flat: Sequence[Any], kinds: Sequence[ItemType | None]) -> list[Any]:
    """Undoes `flattened`. What is left over follows."""
    left, values = list(flat), list[Any]()
    for kind in kinds:
        values.append(holding(kind, left) if kind else left[0])
        del left[: len(values[-1].tensors) if kind else 1]
    return values + left


def kinds_of(these: Sequence[Any], those: Sequence[Any], since: Op) -> list[ItemType | None]:
    return [
        item_type([a, b], since) if isinstance(a, AnySequence) else None
        for a, b in zip(these, those, strict=True)
    ]
