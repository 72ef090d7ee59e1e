"""Makes a profile from the times that the native runtime records."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping

import numpy as np

from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.transformers.cpu import peaks
from ngraph_ir.transformers.cpu.tables import MAX_EVENTS, Header
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.loops.costs import bytes_moved, float_operations
from ngraph_ir.transformers.loops.plan import Launch
from ngraph_ir.transformers.profiling import Event, KernelProfile, Profile


def record(
    call: Callable[[], object],
    calls: int,
    header: Array,
    launches: Mapping[int, Launch],
    target: Target,
    threads: int,
) -> Profile:
    """`call` runs the program that has this `header`. `launches` are by their steps' offsets."""
    totals = np.zeros((calls, header[Header.STEP_BYTES] // 8), INT64)
    log, durations = np.zeros((1 + MAX_EVENTS, 3), INT64), []
    try:
        for row in totals:
            log[0], header[Header.TOTALS], header[Header.LOG] = 0, row.ctypes.data, log.ctypes.data
            started = time.perf_counter()
            call()
            durations.append(time.perf_counter() - started)
    finally:
        header[Header.TOTALS] = 0
    medians = np.median(totals, axis=0)
    numbers = {offset: number for number, offset in enumerate(launches)}
    kernels = [
        _profile(launch, round(medians[offset // 8 + 1]), float(medians[offset // 8]) / 1e9)
        for offset, launch in launches.items()
    ]
    logged, first = log[1 : 1 + log[0, 0]].tolist(), int(log[1, 1])
    events = [Event(numbers[at], (a - first) / 1e9, (b - first) / 1e9) for at, a, b in logged]
    best = peaks.peak_gflops(target, threads), peaks.peak_gigabytes_per_second(target, threads)
    return Profile(float(np.median(durations)), tuple(kernels), *best, tuple(events))


def _profile(launch: Launch, count: int, seconds: float) -> KernelProfile:
    kernel = launch.kernel
    outer, inner = ("x".join(map(str, loops)) for loops in (kernel.outer, kernel.inner))
    description = f"{kernel.kind.value} {outer or 1}" + (f" over {inner}" if inner else "")
    lines = tuple(dict.fromkeys(str(op._line) for op in launch.ops))
    work = count * float_operations(kernel), count * bytes_moved(kernel)
    return KernelProfile(description, lines, count, seconds, *work)
