"""What ngraph_ir costs beside its kernels. Each measurement has a new process and empty cache."""

import json
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from harness.figures import MEBIBYTE, Figure
from harness.processes import BENCHMARKS, Launcher

IMPORT_RUNS = 11
SHORT_CHAIN, LONG_CHAIN = 10_000, 100_000
SHORT_LOOP, LONG_LOOP, LOOP_RUNS = 10, 1_000, 3
CALLS, GRAPHS = 100_000, 1_000


def probe(launcher: Launcher, name: str, *arguments: object) -> Any:
    return json.loads(launcher.output_of(BENCHMARKS / "probe.py", name, json.dumps(arguments)))


def peak_gflops(launcher: Launcher) -> float:
    """The rate of float32 multiply-adds on all the threads."""
    return probe(launcher, "peak_gflops", launcher.threads)


def peak_gigabytes_per_second(launcher: Launcher) -> float:
    """The rate of reads from main memory on all the threads."""
    return probe(launcher, "peak_gigabytes_per_second", launcher.threads)


def scalar_call(launcher: Launcher) -> Iterator[Figure]:
    for kind in ("Python", "NumPy"):
        runs = [seconds * 1e6 for seconds in probe(launcher, "scalar_call", kind)]
        detail = f"{min(runs):.2f} to {max(runs):.2f} µs"
        yield Figure(f"call on two {kind} scalars", median(runs), "µs", 5, detail, runs)


def import_time(launcher: Launcher) -> Iterator[Figure]:
    code = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"
    # The package imports its parts when they are first used.
    runs: dict[str, list[float]] = {"ngraph_ir as ng; ng.dot, ng.transformers": [], "numpy": []}
    for _ in range(IMPORT_RUNS):
        for module, seconds in runs.items():
            seconds.append(float(launcher.output_of("-c", code.format(module))))
    ours, base = map(median, runs.values())
    detail = f"{ours:.3f} s less {base:.3f} s"
    yield Figure("import ngraph_ir less import numpy", ours - base, "s", 0.2, detail, runs)


def compile_scaling(launcher: Launcher) -> Iterator[Figure]:
    """A repeating chain may reuse its kernels, and an irregular one cannot."""
    for kind in ("repeating", "irregular"):
        runs = {n: probe(launcher, "chain_compile", kind, n) for n in (SHORT_CHAIN, LONG_CHAIN)}
        short, long = runs.values()
        name = f"build, differentiate and compile {LONG_CHAIN:,} over {SHORT_CHAIN:,} ops, {kind}"
        yield Figure(name, long / short, "times", 15, f"{long:.1f} s over {short:.1f} s", runs)


def loop_scaling(launcher: Launcher) -> Iterator[Figure]:
    runs: dict[int, list[float]] = {SHORT_LOOP: [], LONG_LOOP: []}
    for _ in range(LOOP_RUNS):
        for steps, seconds in runs.items():
            seconds.append(probe(launcher, "lstm_compile", steps))
    short, long = map(median, runs.values())
    name = f"build, differentiate and compile an LSTM of {LONG_LOOP:,} over {SHORT_LOOP} steps"
    yield Figure(name, long / short, "times", 1.5, f"{long:.2f} s over {short:.2f} s", runs)


def _growth(name: str, resident: list[int]) -> Figure:
    """A bounded cache grows early and then stops, while a leak grows in the second half too."""
    first, middle, last = (resident[i] / MEBIBYTE for i in (0, len(resident) // 2, -1))
    detail = f"from {first:.0f} MiB; {last - middle:+.1f} in the second half"
    return Figure(f"resident memory growth, {name}", last - first, "MiB", None, detail, resident)


def call_memory(launcher: Launcher) -> Iterator[Figure]:
    yield _growth(f"{CALLS:,} calls", probe(launcher, "call_memory", CALLS))


def graph_memory(launcher: Launcher) -> Iterator[Figure]:
    for kind in ("equal", "different constants", "different shapes"):
        yield _growth(f"{GRAPHS:,} graphs, {kind}", probe(launcher, "graph_memory", kind, GRAPHS))


OVERHEADS: dict[str, Callable[[Launcher], Iterator[Figure]]] = {
    measure.__name__: measure
    for measure in (
        scalar_call,
        import_time,
        compile_scaling,
        loop_scaling,
        call_memory,
        graph_memory,
    )
}
