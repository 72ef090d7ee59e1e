"""Reads a profile from the times that the native runtime records."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.runtime.running import Run
from ngraph_ir.runtime.tables import MAX_EVENTS, Header
from ngraph_ir.transformers.cpu import peaks
from ngraph_ir.transformers.cpu.host_functions import HostFunction
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.loops.costs import bytes_moved, operations
from ngraph_ir.transformers.loops.plan import Launch
from ngraph_ir.transformers.profiling import Event, KernelProfile

# A step that is timed, and what it computes.
Work = tuple[Launch | HostFunction, tuple[SourceLine, ...]]


class NativeRecorder:
    """For a run on its own table. `work` gives its steps by their offsets, and in their order.

    It is asked only afterwards, since a recorder may be made during a call that is being timed.
    """

    def __init__(
        self, run: Run, work: Callable[[], Mapping[int, Work]], target: Target, threads: int
    ) -> None:
        self._run, self._header, self._untimed = run, np.asarray(run.table), run.host_calls
        self._work, self._machine = cache(work), (target, threads)
        self._totals: list[Array] = []
        self._log = np.zeros((1 + MAX_EVENTS, 3), INT64)

    def start(self) -> None:
        header, row = self._header, np.zeros(self._header[Header.STEP_BYTES] // 8, INT64)
        self._totals.append(row)
        self._log[0] = 0
        header[Header.TOTALS], header[Header.LOG] = row.ctypes.data, self._log.ctypes.data
        self._run.host_calls = {
            at: call._replace(function=partial(self._timed, at, call.function))
            for at, call in self._untimed.items()
        }

    def stop(self) -> None:
        self._header[Header.TOTALS], self._run.host_calls = 0, self._untimed

    def _timed(self, offset: int, function: Callable[..., None], *arrays: Array) -> None:
        """Records a host call as the native runtime does a launch."""
        start = time.monotonic_ns()
        function(*arrays)
        end, row = time.monotonic_ns(), self._log[0, 0] + 1
        self._totals[-1][offset // 8 : offset // 8 + 2] += end - start, 1
        if row <= MAX_EVENTS:
            self._log[0, 0], self._log[row] = row, (offset, start, end)

    def kernels(self) -> list[KernelProfile]:
        medians = np.median(self._totals, axis=0)
        return [
            _profile(work, round(medians[offset // 8 + 1]), float(medians[offset // 8]) / 1e9)
            for offset, work in self._work().items()
        ]

    def events(self) -> list[Event]:
        numbers = {offset: number for number, offset in enumerate(self._work())}
        logged = self._log[1 : 1 + self._log[0, 0]].tolist()
        return [Event(numbers[at], start / 1e9, end / 1e9) for at, start, end in logged]

    def peaks(self) -> tuple[float, float]:
        return peaks.peak_gflops(*self._machine), peaks.peak_gigabytes_per_second(*self._machine)


def _profile(work: Work, count: int, seconds: float) -> KernelProfile:
    launch, sources = work
    if isinstance(launch, HostFunction):
        description, figures = f"host {launch.primitive.label}", (0, 0)
    else:
        kernel = launch.kernel
        outer, inner = ("x".join(map(str, loops)) for loops in (kernel.outer, kernel.inner))
        description = f"{kernel.kind.value} {outer or 1}" + (f" over {inner}" if inner else "")
        figures = count * operations(kernel), count * bytes_moved(kernel)
    lines = tuple(line.title for line in sources)
    title = lines[0] if sources[0].node_type else description
    return KernelProfile(title, description, lines, count, seconds, *figures)
