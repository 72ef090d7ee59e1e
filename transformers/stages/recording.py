"""Times a graph with counts. Which programs a call runs, and at which lengths, shows as it goes."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar

from ngraph_ir.transformers.profiling import Event, KernelProfile, Recorder
from ngraph_ir.transformers.program import Program


class StagedRecorder:
    """It has the programs of the last call, each with its medians over the calls that ran it."""

    def __init__(self, programs: Iterable[Program]) -> None:
        self._known = {program: program.recorder() for program in programs}
        self._running: dict[Program, Recorder] = {}

    def start(self) -> None:
        self._running, self._token = {}, active_recorder.set(self)

    def watch(self, program: Program) -> None:
        """For a program that is about to run."""
        if program not in self._running:
            if program not in self._known:
                self._known[program] = program.recorder()
            self._running[program] = self._known[program]
            self._running[program].start()

    def stop(self) -> None:
        active_recorder.reset(self._token)
        for recorder in self._running.values():
            recorder.stop()

    def kernels(self) -> list[KernelProfile]:
        return [kernel for recorder in self._running.values() for kernel in recorder.kernels()]

    def events(self) -> list[Event]:
        events: list[Event] = []
        first = 0
        for recorder in self._running.values():
            events += [event._replace(kernel=first + event.kernel) for event in recorder.events()]
            first += len(recorder.kernels())
        return events

    def peaks(self) -> tuple[float, float]:
        return next(iter(self._running.values())).peaks()


active_recorder: ContextVar[StagedRecorder | None] = ContextVar("ngraph_ir.recorder", default=None)
