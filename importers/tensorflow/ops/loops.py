"""While loops of both generations: a scan if a counter bounds the trips, else a `while_loop`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import NeedsValues, UnsupportedError
from ngraph_ir.importers.known import known
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.tensorflow.ops.conditions import (
    ShapeChanges,
    as_tensor,
    conforming,
    from_tensor,
    in_order,
    is_unshaped,
)
from ngraph_ir.importers.tensorflow.ops.lists import Recorder, TensorList, fixed_length
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.symbolic import Length, greatest, is_at_most, least

# A loop whose shapes change from trip to trip is written out, up to this many trips.
MAX_UNROLLED_TRIPS = 1000
_TRIP = "POS_trip"


@tf_op("While", outputs=["output"])
def while_loop(
    *firsts: Any,
    condition: Subnet,
    body: Subnet,
    limits: Subnet,
    limited: Sequence[tuple[int, int]],
    is_exact: bool,
    lists: Subnet,
    read_at: Sequence[int],
    written_at: Mapping[int, int | None],
    node: Call,
) -> list[Any]:
    """The attributes are what `counting` has found, with carries by their places.

    After the carries, `body` takes an item of each of `lists`, at the counters `read_at`.
    """
    loop = _Loop(node, firsts, condition, body, list(zip(node.run(lists), read_at, strict=True)))
    bounds = []
    for (counter, extra), limit in zip(limited, node.run(limits), strict=True):
        start, end = fixed_length(firsts[counter]), fixed_length(limit)
        if start is not None and end is not None:
            bounds.append(greatest(end + extra - start, 0))
    trips = functools.reduce(least, bounds) if bounds else None
    is_exact = is_exact and len(bounds) == len(limited)
    try:
        if trips is None or (isinstance(trips, int) and not is_exact and not written_at):
            results = loop.repeated(trips)
        else:
            results = loop.scanned(trips, is_exact, written_at)
    except (ShapeChanges, NeedsValues) as error:
        if getattr(error, "inputs", None):
            raise
        results = loop.unrolled(error)
    return in_order(results, firsts, node)


@dataclass(frozen=True)
class _Loop:
    node: Call
    firsts: Sequence[Any]
    condition: Subnet
    body: Subnet
    reads: Sequence[tuple[TensorList, int]]

    def goes_on(self, carries: Sequence[Any]) -> Op:
        return ps.reshape(self.node.run(self.condition, carries)[0], [])

    def advanced(self, carries: Sequence[Any], items: Mapping[int, Op]) -> list[Any]:
        """One trip. `items` has those reads that a scan supplies."""
        read = [
            ps.named(items[place]) if place in items else source.at(carries[counter])
            for place, (source, counter) in enumerate(self.reads)
        ]
        return self.node.run(self.body, [*carries, *read])

    def shaped(self, carries: Sequence[Any]) -> list[Any]:
        """The carries, where each empty list has the shape that a trial trip gives its items."""
        empty = [k for k, x in enumerate(carries) if is_unshaped(x) and type(x) is not Recorder]
        shaped, tried = list(carries), self.advanced(carries, {}) if empty else []
        for k in empty:
            shaped[k] = carries[k].holding(carries[k].stacked(ps.shape(as_tensor(tried[k]))[1:]))
        return shaped

    def repeated(self, max_trips: int | None) -> list[Any]:
        models = self.shaped(self.firsts)
        starts = [as_tensor(x) for x in models]

        def values(state: Sequence[Op]) -> list[Any]:
            return list(map(from_tensor, state, models))

        def step(state: Sequence[Op]) -> list[Op]:
            return list(map(conforming, self.advanced(values(state), {}), starts))

        return values(ng.while_loop(lambda s: self.goes_on(values(s)), step, starts, max_trips))

    def scanned(
        self, trips: Length, is_exact: bool, written_at: Mapping[int, int | None]
    ) -> list[Any]:
        """Unless `is_exact`, the trips after the condition has failed change nothing."""
        places = {
            k: start
            for k, counter in written_at.items()
            if (start := self._place_of_run(k, counter, trips, is_exact)) is not None
        }
        models = self.shaped(
            [Recorder(x.dtype, x.length) if k in places else x for k, x in enumerate(self.firsts)]
        )
        starts = {k: as_tensor(x) for k, x in enumerate(models) if k not in places}

        def values(state: Mapping[int, Op]) -> list[Any]:
            return [from_tensor(state[k], x) if k in state else x for k, x in enumerate(models)]

        def step(state: Mapping[int, Op], items: Mapping[int, Op]) -> Any:
            written: dict[int, Op] = {}

            def run() -> Any:
                results = self.advanced(values(state), items)
                written.update((k, results[k]) for k in places)
                return {k: conforming(results[k], x) for k, x in starts.items()}, written

            def skip() -> Any:
                return state, {k: ps.full_like(x, 0) for k, x in written.items()}

            return run() if is_exact else ng.cond(self.goes_on(values(state)), run, skip)

        sequences, time = self._sequences(trips)
        finals, runs = ng.scan(step, starts, sequences, axis_of(trips, _TRIP))
        results = values(finals)
        for k, start in places.items():
            run = ps.named(runs[k], [time, *ps.names(runs[k])[1:]])
            results[k] = self.firsts[k].with_run(start, run)
        return results

    def _place_of_run(
        self, k: int, counter: int | None, trips: Length, is_exact: bool
    ) -> Length | None:
        """Where a scan's stacked results go in the list that is carry `k`, if they can."""
        items: TensorList = self.firsts[k]
        start = items.length if counter is None else fixed_length(self.firsts[counter])
        if start is None or not is_at_most(0, start):
            return None
        if is_at_most(start + trips, items.length):
            return start if is_exact or items.items is None else None
        return start if is_exact and (counter is None or items.grows or items.length == 0) else None

    def _sequences(self, trips: Length) -> tuple[dict[int, Op], str | None]:
        """The lists that hold an item for every trip, and the name of their first axis."""
        sequences, time = {}, None
        for place, (source, counter) in enumerate(self.reads):
            start, items = fixed_length(self.firsts[counter]), source.items
            if items is None or start is None or not is_at_most(0, start):
                continue
            if is_at_most(start + trips, source.length):
                time = time or ps.names(items)[0]
                used = ps.slice_along(items, 0, start, start + trips)
                sequences[place] = ps.labelled(used, [_TRIP, *items.axes.names[1:]])
        return sequences, time

    def unrolled(self, reason: UnsupportedError) -> list[Any]:
        carries = list(self.firsts)
        for _ in range(MAX_UNROLLED_TRIPS + 1):
            try:
                if not known(self.goes_on(carries)):
                    return carries
            except NeedsValues as need:
                need.args = (f"{reason}, so the trips must be known beforehand, but {need}",)
                raise
            carries = self.advanced(carries, {})
        raise UnsupportedError(f"{reason}, so the loop is limited to {MAX_UNROLLED_TRIPS} trips")
