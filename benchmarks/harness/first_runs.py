"""What a case costs in a new process: the time to its first result, and its peak memory."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import median

from harness.engines import ENGINES, OURS
from harness.figures import MEBIBYTE, Figure
from harness.processes import BENCHMARKS, Launcher, WorkerError
from harness.suite import MEMORY_TARGETS, START_LIMITS, workload_of
from harness.workload import Case

RUNS = 3
# Evenly spaced.
GROWING_LENGTHS = 1000, 5500, 10_000


@cache
def _first_run(launcher: Launcher, case: Case, engine: str, number: int) -> dict[str, float]:
    """The run of one `number` serves for both time and memory."""
    if not case.defines(ENGINES[engine].builder):
        raise WorkerError(f"it is not written for {engine}")
    arguments = engine, case.path, case.size, json.dumps(case.length)
    return json.loads(launcher.output_of(BENCHMARKS / "first_run.py", *arguments))


def first_result(launcher: Launcher, case: Case) -> Iterator[Figure]:
    """From building the graph to its result: beside JAX, or else with each state of the cache."""
    if not case.defines(ENGINES["jax"].builder):
        yield from _empty_and_warm(launcher, case)
        return
    runs: dict[str, list[dict[str, float]]] = {OURS: [], "jax": []}
    for number in range(RUNS):
        for engine, found in runs.items():
            found.append(_first_run(launcher, case, engine, number))
    ours, theirs, our_import, their_import = (
        median(run[key] for run in found)
        for key in ("seconds", "import_seconds")
        for found in runs.values()
    )
    detail = (
        f"{ours:.2f} s over {theirs:.2f} s, after imports of {our_import:.2f} and "
        f"{their_import:.2f} s"
    )
    yield Figure(f"first result over JAX's, {case.label}", ours / theirs, "times", 1, detail, runs)


def _empty_and_warm(launcher: Launcher, case: Case) -> Iterator[Figure]:
    runs: dict[str, list[dict[str, float]]] = {"empty": [], "warm": []}
    for _ in range(RUNS):
        sharing = replace(launcher, cache=Path(tempfile.mkdtemp(dir=launcher.scratch)))
        for number, found in enumerate(runs.values()):
            found.append(_first_run(sharing, case, OURS, number))
    limits = START_LIMITS.get(workload_of(case.label), (None, None))
    for (state, found), limit in zip(runs.items(), limits, strict=True):
        seconds = [run["import_seconds"] + run["seconds"] for run in found]
        name = f"first result, {state} disk cache, {case.label}"
        detail = f"{min(seconds):.2f} to {max(seconds):.2f} s, with the import"
        yield Figure(name, median(seconds), "s", limit, detail, found)


def peak_memory(launcher: Launcher, case: Case) -> Iterator[Figure]:
    """The most resident memory, while compiling too, less what was resident after the import."""
    runs = {engine: _first_run(launcher, case, engine, 0) for engine in (OURS, "torch")}
    ours, theirs, our_code, their_code = (
        run[key] / MEBIBYTE for key in ("peak_bytes", "code_bytes") for run in runs.values()
    )
    detail = (
        f"{ours:.0f} MiB over {theirs:.0f} MiB, of which library code is {our_code:.0f} and "
        f"{their_code:.0f} MiB"
    )
    name = f"peak memory over PyTorch's, {case.label}"
    target = MEMORY_TARGETS.get(workload_of(case.label), 1)
    yield Figure(name, ours / theirs, "times", target, detail, runs)


def memory_growth(launcher: Launcher, case: Case) -> Iterator[Figure]:
    """What the second step in length adds to the peak, over what the first adds.

    That is 1 if memory is linear in the length, and 2.4 if it is quadratic, whatever else is held.
    """
    if "length" not in case.parameters:
        raise WorkerError("it has no length")
    runs = {n: _first_run(launcher, replace(case, length=n), OURS, 0) for n in GROWING_LENGTHS}
    peaks = {length: run["peak_bytes"] / MEBIBYTE for length, run in runs.items()}
    short, middle, long = peaks.values()
    name = f"growth of peak memory, later over earlier, {case.label}"
    detail = ", ".join(f"{peak:.0f} MiB at {length:,}" for length, peak in peaks.items())
    # Growth of under a mebibyte is noise.
    yield Figure(name, (long - middle) / max(middle - short, 1), "times", 1.2, detail, runs)
