"""Time a new process's first answer, and requests from two threads, beside ONNX Runtime."""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness import machine, report
from harness.agreement import UnequalResultsError
from harness.engines import OURS
from harness.figures import MEBIBYTE, Figure
from harness.jobs import JOBS, run_job
from harness.options import add_common_options, parse
from harness.processes import BENCHMARKS, Launcher, WorkerError

PEER = "onnxruntime"
# The job whose first call it makes, and how many seconds an empty cache may add.
MODELS = {"MiniLM": ("serve", 1.0), "ResNet-50": ("classify", 1.5)}


def model_starts(launcher: Launcher, repeats: int) -> Iterator[Figure]:
    for name, (job, most_added) in MODELS.items():
        found = run_job(JOBS[job], [OURS, PEER], launcher, repeats, 1)
        ours, theirs = found["medians"][OURS], found["medians"][PEER].values()
        for label, key, unit, scale in [
            ("first answer", "first_seconds", "ms", 1e3),
            ("peak memory", "peak_bytes", "MiB", 1 / MEBIBYTE),
        ]:
            own, best = ours["warm"][key] * scale, min(each[key] for each in theirs) * scale
            detail = f"{own:.0f} {unit} over {best:.0f} {unit}"
            yield Figure(f"{label} over the peer's, {name}", own / best, "times", 1, detail, found)
        empty, warm = (ours[state]["first_seconds"] for state in ("empty", "warm"))
        detail = f"{empty:.2f} s less {warm:.2f} s"
        yield Figure(
            f"what an empty cache adds, {name}", empty - warm, "s", most_added, detail, None
        )


def training_start(launcher: Launcher, repeats: int) -> Iterator[Figure]:
    found = run_job(JOBS["train"], [OURS], launcher, repeats, 1)
    empty, warm = (each["first_seconds"] for each in found["medians"][OURS].values())
    name, detail = "first training step, empty cache over warm", f"{empty:.2f} s over {warm:.2f} s"
    yield Figure(name, empty / warm, "times", 3, detail, found, more_is_better=True)


def request_threads(launcher: Launcher, repeats: int) -> Iterator[Figure]:
    """First with one compute thread for each request, and then with as many as there are cores."""
    for threads in dict.fromkeys([1, launcher.threads]):
        for engine in (OURS, PEER):
            own = replace(launcher, threads=threads)
            found = json.loads(own.output_of(BENCHMARKS / "request_threads.py", engine))
            setting = f"{engine}, compute threads: {threads}"
            target = 1.8 if (engine, threads) == (OURS, 1) else None
            name = f"two request threads over one, {setting}"
            detail = f"{found['two']:.0f} over {found['one']:.0f} requests a second"
            yield Figure(name, found["gain"], "times", target, detail, found, more_is_better=True)
            if threads == 1:
                name = f"a request while another thread compiles, {engine}"
                detail = (
                    f"{1e3 / found['one']:.1f} ms alone; "
                    f"the longest took {found['longest_beside'] * 1e3:.0f} ms"
                )
                yield Figure(name, found["median_beside"] * 1e3, "ms", None, detail, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_options(parser)
    parser.add_argument("--repeats", type=int, default=11, help="of each start")
    options = parse(parser)
    started = time.monotonic()
    machine.keep_cpus(options.threads)
    found, failures = [], []
    with tempfile.TemporaryDirectory(prefix="ngraph-bench-") as scratch:
        launcher = Launcher(Path(scratch), options.threads, None)
        for measure in (model_starts, training_start, request_threads):
            report.progress(measure.__name__, time.monotonic() - started)
            try:
                found += measure(launcher, options.repeats)
            except (UnequalResultsError, WorkerError) as error:
                failures.append(f"{measure.__name__} was not measured: {error}")
    record = {
        "setting": machine.describe() | {"repeats": options.repeats, "transformer": None},
        "summary": [figure.as_json() for figure in found],
        "failures": failures,
    }
    parts = [report.describe(record["setting"]), report.figure_table(record["summary"])]
    return report.finish(record, parts, options.json)


if __name__ == "__main__":
    sys.exit(main())
