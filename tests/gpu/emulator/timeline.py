"""Work on streams. It is refused if nothing orders it after other work on the same memory."""

from collections import defaultdict
from typing import Any, NamedTuple

from ngraph_ir.transformers.gpu.driver import MAIN


class CardFault(AssertionError):
    """What a real card would have got wrong, crashed on or refused."""


def require(condition, problem):
    if not condition:
        raise CardFault(problem)


class Job(NamedTuple):
    number: int
    label: str
    spans: list
    run: Any


class Timeline:
    """A stream's clock has, for each stream, the number of the last job that it comes after."""

    def __init__(self, is_capture=False):
        self._is_capture = is_capture
        self._pending = defaultdict(list)
        self._clocks = {MAIN: {}}
        self._events = {}
        self._count = 0

    def _clock(self, stream):
        require(
            stream in self._clocks or not self._is_capture, f"stream {stream} is not in the capture"
        )
        return self._clocks.setdefault(stream, {})

    def add(self, stream, label, spans, run):
        clock = self._clock(stream)
        for other, jobs in self._pending.items():
            for job in reversed(jobs):
                if job.number <= clock.get(other, 0):
                    break
                clash = any(_conflict(a, b) for a in spans for b in job.spans)
                require(not clash, f"nothing orders {label} after {job.label} on stream {other}")
        self._count += 1
        self._clocks[stream] = {**clock, stream: self._count}
        self._pending[stream].append(Job(self._count, label, spans, run))

    def record(self, event, stream):
        self._events[event] = self._clock(stream)

    def wait(self, event, stream):
        require(event in self._events, f"event {event} is awaited but was not recorded")
        clock = dict(self._clocks.get(stream, {}))
        for other, number in self._events[event].items():
            clock[other] = max(number, clock.get(other, 0))
        self._clocks[stream] = clock

    def take(self, everything):
        """Removes the jobs that the main stream comes after, or all, and gives them in order."""
        taken = []
        for stream, jobs in self._pending.items():
            last = self._count if everything else self._clocks[MAIN].get(stream, 0)
            taken += [job for job in jobs if job.number <= last]
            jobs[:] = [job for job in jobs if job.number > last]
        return sorted(taken)

    def streams_used(self):
        return len(self._pending)


def _conflict(a, b):
    return (a.is_written or b.is_written) and max(a.start, b.start) < min(a.stop, b.stop)
