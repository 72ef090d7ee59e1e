"""Spreads commands over streams, with the events that keep each after those it conflicts with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ngraph_ir.transformers.gpu.driver import MAIN, STREAMS, Driver, Span

# The start of the work is the main stream's command 0; the real ones count from 1.
_START, _NOTHING = 0, -1


class Command(NamedTuple):
    """`enqueue` takes a stream."""

    enqueue: Callable[[int], None]
    spans: Sequence[Span]


class _Hazards:
    """For each stretch of memory, each stream's latest command to write it, or to touch it."""

    def __init__(self, commands: Sequence[Command]) -> None:
        ends = {end for command in commands for s in command.spans for end in (s.start, s.stop)}
        self._cells = {end: cell for cell, end in enumerate(sorted(ends))}
        self._written = np.full((len(ends), STREAMS), _NOTHING)
        self._touched = self._written.copy()

    def conflicts(self, spans: Sequence[Span]) -> list[int]:
        latest = np.full(STREAMS, _NOTHING)
        latest[MAIN] = _START
        for span in spans:
            earlier = (self._touched if span.is_written else self._written)[self._stretch(span)]
            np.maximum(latest, earlier.max(axis=0, initial=_NOTHING), out=latest)
        return latest.tolist()

    def note(self, spans: Sequence[Span], stream: int, number: int) -> None:
        for span in spans:
            self._touched[self._stretch(span), stream] = number
            if span.is_written:
                self._written[self._stretch(span), stream] = number

    def _stretch(self, span: Span) -> slice:
        return slice(self._cells[span.start], self._cells[span.stop])


def ordered(commands: Sequence[Command], driver: Driver) -> list[Callable[[], None]]:
    """Calls that do the commands as if in turn, after and before all else on the main stream."""
    hazards = _Hazards(commands)
    # For each stream, and as of each command: the latest command of each stream that precedes it.
    clocks = [[_NOTHING] * STREAMS for _ in range(STREAMS)]
    clocks[MAIN][MAIN] = _START
    clock_after = [clocks[MAIN]]
    placed: list[tuple[int, list[int]]] = []
    for number, command in enumerate(commands, 1):
        needed = hazards.conflicts(command.spans)
        before = [
            max(column) for column in zip(*[clock_after[n] for n in needed if n >= 0], strict=True)
        ]
        # Best is a stream whose work must precede the command anyway; then the longest idle.
        tails = [clocks[stream][stream] for stream in range(STREAMS)]
        stream = max(
            range(STREAMS),
            key=lambda s: (1, tails[s]) if tails[s] <= before[s] else (0, -tails[s]),
        )
        waits, clock = [], clocks[stream]
        for earlier, source in sorted(zip(needed, range(STREAMS), strict=True), reverse=True):
            if earlier > clock[source]:
                waits.append(earlier)
                clock = list(map(max, clock, clock_after[earlier]))
        clocks[stream] = [*clock[:stream], number, *clock[stream + 1 :]]
        clock_after.append(clocks[stream])
        hazards.note(command.spans, stream, number)
        placed.append((stream, waits))
    last = [clocks[s][s] for s in range(STREAMS) if clocks[s][s] > clocks[MAIN][s]]
    return _calls(commands, placed, last, driver)


def _calls(
    commands: Sequence[Command],
    placed: Sequence[tuple[int, list[int]]],
    last: list[int],
    driver: Driver,
) -> list[Callable[[], None]]:
    awaited = sorted({*last, *(earlier for _, waits in placed for earlier in waits)})
    events = {number: event for event, number in enumerate(awaited)}
    calls: list[Callable[[], None]] = []
    if _START in events:
        calls.append(partial(driver.record, events[_START], MAIN))
    for number, (command, (stream, waits)) in enumerate(zip(commands, placed, strict=True), 1):
        calls += [partial(driver.wait, events[earlier], stream) for earlier in waits]
        calls.append(partial(command.enqueue, stream))
        if number in events:
            calls.append(partial(driver.record, events[number], stream))
    return calls + [partial(driver.wait, events[number], MAIN) for number in last]
