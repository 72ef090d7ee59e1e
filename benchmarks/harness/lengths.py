"""What ngraph_ir pays for leaving lengths unset."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median

from harness.contest import Schedule, run_contest
from harness.engines import FREE_LENGTHS, FREE_SIDES, OURS
from harness.figures import MEBIBYTE, Figure
from harness.overheads import probe
from harness.processes import Launcher, Worker, WorkerError
from harness.workload import Case

SCHEDULE = Schedule(rounds=15, seconds_per_turn=0.1)
PROBED_MODELS = ["minilm", "small graph"]
NEW_SHAPES = 300
CACHE_ROWS = [128, 4096]
SHAPE_COUNTS = [10, 100, 1_000]


def free_lengths(launcher: Launcher, case: Case) -> Iterator[Figure]:
    """The same call, compiled for any lengths and for its own."""
    with ExitStack() as stack:
        engines = OURS, FREE_LENGTHS, FREE_SIDES
        workers = [stack.enter_context(closing(Worker(engine, launcher))) for engine in engines]
        timings = run_contest(case, workers, SCHEDULE).timings
    if FREE_LENGTHS not in timings:
        raise WorkerError("it is not written with free lengths")
    fixed = timings.pop(OURS)
    for engine, free in timings.items():
        name = f"{engine} over fixed, {case.label}"
        ratio, noise = free.median / fixed.median, math.hypot(free.spread, fixed.spread)
        detail = f"{free.median * 1e3:.3g} ms over {fixed.median * 1e3:.3g} ms, ±{noise:.0%}"
        readings = {"free": free.samples, "fixed": fixed.samples}
        yield Figure(name, ratio, "times", 1.1, detail, readings, noise=noise)


def new_length(launcher: Launcher) -> Iterator[Figure]:
    for model in PROBED_MODELS:
        runs = probe(launcher, "new_length", model, NEW_SHAPES)
        extra = median(first - second for first, second in runs) * 1e6
        repeated = median(second for _, second in runs) * 1e6
        detail = f"the median of {NEW_SHAPES} shapes; a repeated call takes {repeated:,.0f} µs"
        yield Figure(f"a new shape less a repeated one, {model}", extra, "µs", 100, detail, runs)


def many_shapes(launcher: Launcher) -> Iterator[Figure]:
    """The largest shape comes first, so that nothing need grow after the first few."""
    counts = ", ".join(map(str, SHAPE_COUNTS))
    for model in PROBED_MODELS:
        samples = probe(launcher, "many_shapes", model, SHAPE_COUNTS)
        compiles, kernels, resident = ([each[key] for each in samples] for key in samples[0])
        for name, values, unit, target in (
            ("compiles", compiles, "compiles", 0),
            ("compiled kernels", kernels, "kernels", 0),
            ("resident memory", [round(size / MEBIBYTE, 1) for size in resident], "MiB", None),
        ):
            name = f"growth in {name} from {SHAPE_COUNTS[-2]} to {SHAPE_COUNTS[-1]} shapes, {model}"
            detail = f"{', '.join(map(str, values))} at {counts} shapes"
            yield Figure(name, values[-1] - values[-2], unit, target, detail, values)


def counts(launcher: Launcher) -> Iterator[Figure]:
    runs = probe(launcher, "counted_call", NEW_SHAPES)
    masked, new, repeated = (median(column) * 1e6 for column in zip(*runs, strict=True))
    for name, time in ("a repeated", repeated), ("a new", new):
        detail = f"{time:.0f} µs, against {masked:.0f} µs with a mask"
        yield Figure(f"a call's cost for {name} count", time - masked, "µs", None, detail, runs)
    runs = probe(launcher, "cached_step", CACHE_ROWS, NEW_SHAPES)
    short, long = (median(column) * 1e6 for column in zip(*runs, strict=True))
    name = f"a first step with {CACHE_ROWS[1]:,} over {CACHE_ROWS[0]} rows of cache"
    yield Figure(name, long / short, "times", 1.2, f"{long:.0f} µs over {short:.0f} µs", runs)
