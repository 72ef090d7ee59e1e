"""Trial trips of a loop on unknown values, which show what lengths change from trip to trip."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import UnsupportedError
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.tensorflow.ops.conditions import (
    as_tensor,
    from_tensor,
    is_unshaped,
    may_change,
    tensor_like,
)
from ngraph_ir.importers.tensorflow.ops.lists import Recorder, op_within
from ngraph_ir.op_graph.axes import NO_AXES, Axes, CountedAxis
from ngraph_ir.op_graph.control.body import Parameter
from ngraph_ir.op_graph.counts import Under
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Storage
from ngraph_ir.op_graph.symbolic import Length
from ngraph_ir.op_graph.walk import post_order


class TripsDiffer(UnsupportedError):
    """No one graph serves every trip of a loop."""


@dataclass(frozen=True)
class Trial:
    """`models` are the first carries, where each list has a shape or is a Recorder. `rows` has the
    shapes of what those record, with None for a length that each trip decides.

    It `changes` if a carry's length does, and `follows_counters` if scalars decide a length in it.
    """

    models: Sequence[Any]
    rows: Mapping[int, Sequence[Length | None]]
    changes: bool
    follows_counters: bool

    @property
    def starts(self) -> dict[int, Op]:
        return {k: as_tensor(x) for k, x in enumerate(self.models) if k not in self.rows}

    def values(self, state: Mapping[int, Op]) -> list[Any]:
        """The carries, from tensors like `starts`."""
        return _holding(state, self.models)

    def row_shape(self, k: int) -> list[Length]:
        """For a list whose items are all alike."""
        return [n for n in self.rows[k] if n is not None]


def tried(firsts: Sequence[Any], advanced: Callable[[Sequence[Any]], list[Any]]) -> Trial:
    """It tries again for as long as more lengths are found to change."""
    models = list(firsts)
    changing: list[set[int]] = [set() for _ in models]
    while True:
        counts = [{place: Op(Parameter(NO_AXES, INT64)) for place in own} for own in changing]
        shaped = {k: as_tensor(x) for k, x in enumerate(models) if not is_unshaped(x)}
        given = {k: _unknown(x, counts[k]) for k, x in shaped.items()}
        results = advanced(_holding(given, models))
        inside = Under({*given.values(), *(n for own in counts for n in own.values())})
        rows, is_settled = {}, True
        for k, (model, result) in enumerate(zip(models, results, strict=True)):
            if isinstance(model, Recorder):
                rows[k] = _outer_lengths(result, inside)
                continue
            if k not in given:
                item = _outer_lengths(as_tensor(result), inside)[1:]
                if None in item:
                    raise TripsDiffer("each trip decides the shape of a list's items")
                models[k] = model.holding(model.stacked(tuple(item)))
            old = given[k] if k in given else as_tensor(models[k])
            found = _changing(old, tensor_like(result, old)) - changing[k]
            changing[k] |= found
            is_settled = is_settled and not found
        if is_settled:
            ends = [x for x in map(op_within, results) if x is not None]
            return Trial(models, rows, any(changing), _follows_counters(ends, inside))


def _holding(tensors: Mapping[int, Op], models: Sequence[Any]) -> list[Any]:
    return [from_tensor(tensors[k], x) if k in tensors else x for k, x in enumerate(models)]


def _unknown(x: Op, counts: Mapping[int, Op]) -> Op:
    axes = Axes(
        CountedAxis(counts[place], axis.name) if place in counts else axis
        for place, axis in enumerate(x.axes)
    )
    return Op(Parameter(axes, x.dtype))


def _changing(old: Op, new: Op) -> set[int]:
    if ps.rank(old) != ps.rank(new):
        raise TripsDiffer(f"a value has the shape {ps.shape(old)} or {ps.shape(new)} as it runs")
    pairs = enumerate(zip(ps.shape(old), ps.shape(new), strict=True))
    return {place for place, pair in pairs if may_change(*pair)}


def _outer_lengths(x: Op, inside: Under) -> list[Length | None]:
    return [None if any(map(inside.holds, axis_of(n, "POS_0")._counts)) else n for n in ps.shape(x)]


def _follows_counters(ends: Sequence[Op], inside: Under) -> bool:
    def is_data(op: Op) -> bool:
        return isinstance(op._primitive, Parameter | Storage) and bool(op.axes)

    counts = {n for op in post_order(ends, inside) for n in op._counts if inside.holds(n)}
    return any(not any(map(is_data, post_order([n], inside))) for n in counts)
