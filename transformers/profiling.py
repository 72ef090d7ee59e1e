"""Where the time of a call goes."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

_SHOWN_KERNELS, _SHOWN_LINES = 20, 2


@dataclass(frozen=True)
class KernelProfile:
    """One kernel's figures for a whole call, in which a loop may launch it many times."""

    description: str
    lines: tuple[str, ...]
    launches: int
    seconds: float
    float_operations: int
    bytes_moved: int

    @property
    def gflops(self) -> float:
        return self.float_operations / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes_moved / self.seconds / 1e9 if self.seconds else 0.0


class Event(NamedTuple):
    """A launch of the kernel of that number, in seconds from the first."""

    kernel: int
    start: float
    end: float


class Recorder(Protocol):
    """Times the kernels of one program, between each `start` and `stop`."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def kernels(self) -> list[KernelProfile]: ...

    def events(self) -> list[Event]:
        """Those of the last call, by a clock that all recorders share."""

    def peaks(self) -> tuple[float, float]: ...


@dataclass(frozen=True)
class Profile:
    """`kernels` are in the order of `computation.ir("loops")`. Times are medians over the calls.

    The peaks are measured with the same threads: float32 multiply-adds, and reads from main memory.
    """

    seconds: float
    kernels: tuple[KernelProfile, ...]
    peak_gflops: float
    peak_gigabytes_per_second: float
    _events: tuple[Event, ...] = field(repr=False)

    def __str__(self) -> str:
        inside = sum(kernel.seconds for kernel in self.kernels)
        slowest = sorted(self.kernels, key=lambda kernel: -kernel.seconds)
        lines = [
            f"{self.seconds * 1e3:.3f} ms a call, {inside * 1e3:.3f} ms in {len(slowest)} kernels; "
            f"peaks: {self.peak_gflops:.0f} GFLOP/s, {self.peak_gigabytes_per_second:.0f} GB/s",
            "      ms  share  runs  GFLOP/s  of peak    GB/s  of peak  kernel",
            *map(self._row, slowest[:_SHOWN_KERNELS]),
        ]
        if rest := slowest[_SHOWN_KERNELS:]:
            lines.append(f"{sum(k.seconds for k in rest) * 1e3:8.3f}  in {len(rest)} more")
        return "\n".join(lines)

    def _row(self, kernel: KernelProfile) -> str:
        compute, traffic = kernel.gflops, kernel.gigabytes_per_second
        return (
            f"{kernel.seconds * 1e3:8.3f}{kernel.seconds / self.seconds:7.0%}{kernel.launches:6}"
            f"{compute:9.1f}{compute / self.peak_gflops:9.0%}"
            f"{traffic:8.1f}{traffic / self.peak_gigabytes_per_second:9.0%}"
            f"  {kernel.description}  {', '.join(kernel.lines[:_SHOWN_LINES])}"
        )

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last call's launches in the Chrome trace format, which Perfetto opens."""
        events = [
            {
                **{"ph": "X", "pid": 0, "tid": 0, "ts": start * 1e6, "dur": (end - start) * 1e6},
                "name": self.kernels[number].description,
                "args": {"source": self.kernels[number].lines},
            }
            for number, start, end in self._events
        ]
        Path(path).expanduser().write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def profiled(call: Callable[[], object], calls: int, recorders: Sequence[Recorder]) -> Profile:
    durations = []
    for _ in range(calls):
        try:
            for recorder in recorders:
                recorder.start()
            started = time.perf_counter()
            call()
            durations.append(time.perf_counter() - started)
        finally:
            for recorder in recorders:
                recorder.stop()
    kernels: list[KernelProfile] = []
    events: list[Event] = []
    for recorder in recorders:
        # A program in parts has some that other lengths or other branches use.
        if (own := recorder.events()) or len(recorders) == 1:
            events += [event._replace(kernel=event.kernel + len(kernels)) for event in own]
            kernels += recorder.kernels()
    first = min((event.start for event in events), default=0.0)
    events = [Event(kernel, start - first, end - first) for kernel, start, end in events]
    seconds, peaks = statistics.median(durations), recorders[0].peaks()
    return Profile(seconds, tuple(kernels), *peaks, tuple(sorted(events, key=lambda e: e.start)))
