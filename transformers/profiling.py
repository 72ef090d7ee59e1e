"""Where the time of a call goes."""

from __future__ import annotations

import json
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple, Protocol

_SHOWN_KERNELS, _WIDTH = 20, 100
# In a longer list, the names leave out the path that they share with the kernel's title.
_NAMES_IN_FULL = 3


@dataclass(frozen=True)
class KernelProfile:
    """One kernel's figures for a whole call, in which a loop may launch it many times.

    `lines` are the source lines, or an imported model's nodes, that it computes, the costliest
    first. `description` gives its kind and its loops. `title` is its costliest node, or else the
    description. `float_operations` also counts the multiplications and additions of a product of
    integers.
    """

    title: str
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
            f"peaks: {self.peak_gflops:.0f} GFLOP/s in float32, "
            f"{self.peak_gigabytes_per_second:.0f} GB/s",
            "      ms  share  runs  GFLOP/s  of peak    GB/s  of peak  kernel",
            *map(self._row, slowest[:_SHOWN_KERNELS]),
        ]
        if rest := slowest[_SHOWN_KERNELS:]:
            lines.append(f"{sum(k.seconds for k in rest) * 1e3:8.3f}  in {len(rest)} more")
        return "\n".join(lines)

    def _row(self, kernel: KernelProfile) -> str:
        compute, traffic = kernel.gflops, kernel.gigabytes_per_second
        first, *others = kernel.lines
        row = (
            f"{kernel.seconds * 1e3:8.3f}{kernel.seconds / self.seconds:7.0%}{kernel.launches:6}"
            f"{compute:9.1f}{compute / self.peak_gflops:9.0%}"
            f"{traffic:8.1f}{traffic / self.peak_gigabytes_per_second:9.0%}"
            f"  {kernel.title}  {kernel.description if kernel.title == first else first}"
        )
        if len(others) > _NAMES_IN_FULL:
            others = [_relative(name, first) for name in others]
        return "\n".join([row, *_wrapped(others)])

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the last call's launches in the Chrome trace format, which Perfetto opens."""
        events = [
            {
                **{"ph": "X", "pid": 0, "tid": 0, "ts": start * 1e6, "dur": (end - start) * 1e6},
                "name": kernel.title,
                "args": {"source": kernel.lines, "loops": kernel.description},
            }
            for number, start, end in self._events
            for kernel in [self.kernels[number]]
        ]
        Path(path).expanduser().write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


def _relative(name: str, title: str) -> str:
    """Both are an op type and then a path."""
    kind, _, path = name.partition(" ")
    pairs = zip(path.split("/")[:-1], title.partition(" ")[2].split("/"), strict=False)
    shared = "/".join(own for own, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return f"{kind} ...{path.removeprefix(shared)}" if shared else name


def _wrapped(names: Sequence[str]) -> list[str]:
    """No name is broken across lines."""
    rows: list[str] = []
    for name in names:
        if rows and len(rows[-1]) + len(name) + 2 <= _WIDTH:
            rows[-1] += f", {name}"
        else:
            rows.append(f"{'' if rows else 'with':>14} {name}")
    return rows


def profiled(call: Callable[[], object], calls: int, recorder: Recorder) -> Profile:
    durations = []
    for _ in range(calls):
        recorder.start()
        try:
            started = time.perf_counter()
            call()
            durations.append(time.perf_counter() - started)
        finally:
            recorder.stop()
    events = sorted(recorder.events(), key=lambda event: event.start)
    first = events[0].start if events else 0.0
    events = [Event(kernel, start - first, end - first) for kernel, start, end in events]
    seconds = statistics.median(durations)
    return Profile(seconds, tuple(recorder.kernels()), *recorder.peaks(), tuple(events))
