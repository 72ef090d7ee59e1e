"""While loops of both generations: a scan if a counter bounds the trips, else a `while_loop`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ngraph_ir import language as ng
from ngraph_ir.importers import positional as ps
from ngraph_ir.importers import ragged
from ngraph_ir.importers.computed import count_of, note_source
from ngraph_ir.importers.errors import ModelError, NeedsLengths, NeedsValues, UnsupportedError
from ngraph_ir.importers.evaluation import known, proved_lengths
from ngraph_ir.importers.lengths import axis_of
from ngraph_ir.importers.nodes import Subnet
from ngraph_ir.importers.tensorflow.ops.conditions import (
    in_order,
    keeps_shape,
    tensor_like,
)
from ngraph_ir.importers.tensorflow.ops.lists import Recorder, TensorList, fixed_length
from ngraph_ir.importers.tensorflow.ops.shapes import with_stated_lengths
from ngraph_ir.importers.tensorflow.ops.trial import Trial, TripsDiffer, tried
from ngraph_ir.importers.tensorflow.pieces import Pieces
from ngraph_ir.importers.tensorflow.registry import tf_op
from ngraph_ir.importers.translation import Call
from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.views import Relabel
from ngraph_ir.op_graph.symbolic import Length, greatest, is_at_most, least

# A loop is written out, or has room for all that it may add to a list, up to this many trips.
MAX_UNROLLED_TRIPS = 1000
_TRIP = "POS_trip"
# Beside the places of the carries, the key of the trips that have been made.
_MADE = -1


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
    updated_at: Mapping[int, int],
    growing: Sequence[int],
    node: Call,
) -> list[Any]:
    """The attributes are what `counting` has found, with carries by their places.

    After the carries, `body` takes an item of each of `lists`, at the counters `read_at`.
    """
    bounds = []
    for (counter, extra), limit in zip(limited, node.run(limits), strict=True):
        start, end = fixed_length(firsts[counter]), fixed_length(limit)
        if start is not None and end is not None:
            bounds.append(greatest(end + extra - start, 0))
    trips = functools.reduce(least, bounds) if bounds else None
    is_exact = is_exact and bool(bounds) and len(bounds) == len(limited)

    def has_room(k: int, start: Length | None) -> bool:
        return (
            start is not None and trips is not None and is_at_most(start + trips, firsts[k].length)
        )

    # A list that need not grow keeps its length, and so the loop its gradient.
    roomy = [k for k, at in updated_at.items() if has_room(k, fixed_length(firsts[at]))]
    carries = [replace(x, has_room=True) if k in roomy else x for k, x in enumerate(firsts)]
    runs = {}
    for k, at in written_at.items():
        start = firsts[k].length if at is None else fixed_length(firsts[at])
        fits, grows = has_room(k, start), k in growing or firsts[k].grows
        if start is not None and is_at_most(0, start) and (fits or grows):
            runs[k] = _Run(start, fits)
    reads = list(zip(node.run(lists), read_at, strict=True))
    loop = _Loop(node, carries, condition, body, reads, runs, trips, is_exact)
    try:
        results = loop.built()
    except (TripsDiffer, NeedsValues, NeedsLengths) as error:
        if getattr(error, "inputs", None):
            raise
        results = loop.unrolled(error)
    results = [replace(x, has_room=False) if k in roomy else x for k, x in enumerate(results)]
    return in_order(results, firsts, node)


@dataclass(frozen=True)
class _Run:
    """The items that the trips add to a list: where they start, and whether it has room for all."""

    start: Length
    fits: bool


@dataclass(frozen=True)
class _Loop:
    """It makes at most `trips`, and just so many if it `is_exact`."""

    node: Call
    firsts: Sequence[Any]
    condition: Subnet
    body: Subnet
    reads: Sequence[tuple[TensorList, int]]
    runs: Mapping[int, _Run]
    trips: Length | None
    is_exact: bool

    def goes_on(self, carries: Sequence[Any]) -> Op:
        return ps.reshape(self.node.run(self.condition, carries)[0], [])

    def advanced(self, carries: Sequence[Any], items: Mapping[int, Op] | None = None) -> list[Any]:
        """One trip. `items` has those reads that a scan supplies."""
        read = [
            ps.named(items[place]) if items and place in items else source.at(carries[counter])
            for place, (source, counter) in enumerate(self.reads)
        ]
        results = self.node.run(self.body, [*carries, *read])
        return [
            with_stated_lengths(x, old.item_shape) if isinstance(old, Recorder) else x
            for x, old in zip(results, carries, strict=True)
        ]

    def built(self) -> list[Any]:
        recording = [
            Recorder(x.dtype, x.length, x.item_shape) if k in self.runs else x
            for k, x in enumerate(self.firsts)
        ]
        try:
            trial = tried(recording, self.advanced)
        except ModelError:
            if (results := self._written_out()) is None:
                raise
            return results
        if trial.changes or trial.follows_counters:
            if (results := self._written_out()) is not None:
                return results
            note_source(self.goes_on(self.firsts))
        is_steady = not trial.changes and not any(None in shape for shape in trial.rows.values())
        if self.trips is None or not is_steady:
            return self._repeated(trial, None)
        if isinstance(self.trips, int) and not self.is_exact:
            if not self.runs:
                return self._repeated(trial, self.trips)
            if self.trips > MAX_UNROLLED_TRIPS and not all(run.fits for run in self.runs.values()):
                return self._repeated(trial, None)
        return self._scanned(trial, self.trips)

    def _repeated(self, trial: Trial, max_trips: int | None) -> list[Any]:
        """The state is the trip, the carries, two tensors for each of `pieces`, and the stacks."""
        starts, kinds = trial.starts, {k: self.firsts[k].dtype for k in trial.rows}
        pieces = {k: Pieces.none(kinds[k], row) for k, row in trial.rows.items() if None in row}
        stacks = {
            k: ps.full([0, *trial.row_shape(k)], 0, kinds[k]) for k in trial.rows if k not in pieces
        }

        def taken_apart(state: Sequence[Op]) -> tuple[list[Any], dict[int, Pieces], dict[int, Op]]:
            rest = iter(state[1:])
            return (
                trial.values({k: next(rest) for k in starts}),
                {k: Pieces(next(rest), next(rest), x.common) for k, x in pieces.items()},
                {k: next(rest) for k in stacks},
            )

        def goes_on(state: list[Op]) -> Op:
            return self.goes_on(taken_apart(state)[0])

        def advance(state: list[Op]) -> list[Op]:
            carries, listed, stacked = taken_apart(state)
            results = self.advanced(carries)
            added = [x.adding(results[k]) for k, x in listed.items()]
            following = [
                state[0] + 1,
                *(tensor_like(results[k], x) for k, x in starts.items()),
                *(part for x in added for part in (x.flat, x.shapes)),
                *(ragged.with_row(x, state[0], results[k]) for k, x in stacked.items()),
            ]
            return [
                ps.like(new, old) if keeps_shape(old, new) else ragged.named_like([new], [old])[0]
                for new, old in zip(following, state, strict=True)
            ]

        parts = [part for x in pieces.values() for part in (x.flat, x.shapes)]
        state = [ps.constant(0, INT64), *starts.values(), *parts, *stacks.values()]
        if stacks:
            state = ragged.growing_loop(goes_on, advance, state, len(stacks))
        else:
            state = ng.while_loop(goes_on, advance, state, max_trips)
        results, listed, stacked = taken_apart(state)
        made = self.trips if self.is_exact and self.trips is not None else count_of(state[0])
        for k, stack in stacked.items():
            results[k] = self._with_run(k, ps.stretch_of(stack, 0, 0, made))
        for k, each in listed.items():
            results[k] = self._with_pieces(k, each, made)
        return results

    def _scanned(self, trial: Trial, trips: Length) -> list[Any]:
        """Unless it `is_exact`, the trips after the condition has failed change nothing."""
        # The zeros of such trips may stay only where the list has zeros anyway.
        blank = [k for k, run in self.runs.items() if run.fits and self.firsts[k].items is None]
        cut = [] if self.is_exact else [k for k in self.runs if k not in blank]
        starts = {**trial.starts, **({_MADE: ps.constant(0, INT64)} if cut else {})}

        def step(state: Mapping[int, Op], items: Mapping[int, Op]) -> Any:
            written: dict[int, Op] = {}

            def run() -> Any:
                results = self.advanced(trial.values(state), items)
                for k in trial.rows:
                    axes = ps.axes_for(trial.row_shape(k), ps.names(results[k]))
                    written[k] = Op(Relabel(axes), results[k])
                following = {
                    k: x + 1 if k == _MADE else ps.like(tensor_like(results[k], x), x)
                    for k, x in state.items()
                }
                return following, written

            def skip() -> Any:
                return state, {k: ps.full_like(x, 0) for k, x in written.items()}

            return run() if self.is_exact else ng.cond(self.goes_on(trial.values(state)), run, skip)

        sequences, time = self._sequences(trips)
        finals, stacks = ng.scan(step, starts, sequences, axis_of(trips, _TRIP))
        results, made = trial.values(finals), count_of(finals[_MADE]) if cut else trips
        for k, stack in stacks.items():
            run = ps.named(stack, [time, *ps.names(stack)[1:]])
            results[k] = self._with_run(k, ps.stretch_of(run, 0, 0, made) if k in cut else run)
        return results

    def _with_run(self, k: int, items: Op) -> TensorList:
        first, start = self.firsts[k], self.runs[k].start
        if not is_at_most(start, first.length):
            start *= least(ps.shape(items)[0], 1)  # A loop that makes no trip leaves no gap.
        result = first.with_run(start, items)
        if self.runs[k].fits and result.length != first.length:
            return first.holding(ps.stretch_of(result.items, 0, 0, first.length))
        return result

    def _with_pieces(self, k: int, pieces: Pieces, count: Length) -> TensorList:
        """Items of different shapes must be all that the list has."""
        first, stacked = self.firsts[k], pieces.stacked()
        if self.runs[k].start == 0 and is_at_most(first.length, count):
            return replace(first, length=count, items=stacked, pieces=pieces)
        return self._with_run(k, ps.stretch_of(stacked, 0, 0, count))

    def _sequences(self, trips: Length) -> tuple[dict[int, Op], str | None]:
        """The lists that hold an item for every trip, and the name of their first axis."""
        sequences, time = {}, None
        for place, (source, counter) in enumerate(self.reads):
            start, items = fixed_length(self.firsts[counter]), source.items
            if items is None or source.pieces or start is None or not is_at_most(0, start):
                continue
            if is_at_most(start + trips, source.length):
                time = time or ps.names(items)[0]
                used = ps.slice_along(items, 0, start, start + trips)
                sequences[place] = ps.labelled(used, [_TRIP, *items.axes.names[1:]])
        return sequences, time

    def _written_out(self) -> list[Any] | None:
        """If constants decide the trips. Its lengths are then known, and it has a gradient."""
        if self.is_exact and not (isinstance(self.trips, int) and self.trips <= MAX_UNROLLED_TRIPS):
            return None
        carries = list(self.firsts)
        for _ in range(MAX_UNROLLED_TRIPS + 1):
            if (holds := proved_lengths(self.goes_on(carries))) != [1]:
                return carries if holds == [0] else None
            try:
                carries = self.advanced(carries)
            except ModelError:
                return None  # As where a list gets items of different shapes.
        return None

    def unrolled(self, reason: UnsupportedError) -> list[Any]:
        carries = list(self.firsts)
        for _ in range(MAX_UNROLLED_TRIPS + 1):
            try:
                if not known(self.goes_on(carries)):
                    return carries
            except NeedsValues as need:
                need.args = (f"{reason}, so the trips must be known beforehand, but {need}",)
                raise
            carries = self.advanced(carries)
        raise UnsupportedError(f"{reason}, so the loop is limited to {MAX_UNROLLED_TRIPS} trips")
