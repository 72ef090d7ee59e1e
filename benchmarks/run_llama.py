"""Time the decoding of `examples/llama.py` against llama.cpp, in each type of weights.

`llama_decoding.py` is the workload. Runs on Linux.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from llama_decoding import NEW_TOKENS, SIZES

from harness import machine, report
from harness.agreement import UnequalResultsError
from harness.contest import Contest, Schedule, run_contest
from harness.engines import LLAMA_CPP, OURS
from harness.figures import Figure
from harness.options import add_common_options, parse
from harness.overheads import peak_gigabytes_per_second
from harness.processes import BENCHMARKS, Launcher, Worker, WorkerError
from harness.quantised_logits import LogitCheck
from harness.workload import Case

SCHEDULE = Schedule(rounds=7, seconds_per_turn=0.05)


def figures(
    contest: Contest, weight_bytes: int, bandwidth: float, errors: dict[str, float]
) -> Iterator[Figure]:
    """Every weight is read once for each token, since the embedding is also the last layer."""
    weights = contest.case.size
    for engine, timing in contest.timings.items():
        seconds = timing.median / NEW_TOKENS
        rate = weight_bytes / seconds / 1e9
        detail = (
            f"{rate / bandwidth:.0%} of the memory's {bandwidth:.1f} GB/s, for "
            f"{weight_bytes / 1e6:.0f} MB; error of the logits: {errors[engine]:.3f}"
        )
        readings = {"seconds": timing.samples, "share_of_bandwidth": rate / bandwidth}
        yield Figure(f"a token in {weights}, {engine}", seconds * 1e3, "ms", None, detail, readings)
    name, detail = f"{LLAMA_CPP} over ours, {weights}", f"±{contest.noise:.1%}"
    yield Figure(name, contest.ratio, "times", 1, detail, None, True, contest.noise)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_common_options(parser)
    options = parse(parser)
    started = time.monotonic()
    machine.keep_cpus(options.threads)
    found, failures, check = [], [], LogitCheck()

    with tempfile.TemporaryDirectory(prefix="ngraph-bench-") as scratch:
        launcher = Launcher(Path(scratch), options.threads, None)
        workers = [Worker(engine, launcher) for engine in (OURS, LLAMA_CPP)]
        try:
            for size in SIZES:
                report.progress(size, time.monotonic() - started)
                case = Case(BENCHMARKS / "llama_decoding.py", size)
                weight_bytes = case.make_data().gguf.stat().st_size
                try:
                    contest = run_contest(case, workers, SCHEDULE, check)
                except (UnequalResultsError, WorkerError) as error:
                    failures.append(f"{size} was not timed: {error}")
                    if not found:
                        break  # The others are checked against the first.
                else:
                    bandwidth = peak_gigabytes_per_second(launcher)
                    found += figures(contest, weight_bytes, bandwidth, check.errors)
        finally:
            for worker in workers:
                worker.close()

    record = {
        "setting": machine.describe() | asdict(SCHEDULE) | {"transformer": None},
        "summary": [figure.as_json() for figure in found],
        "failures": failures,
    }
    method = (
        "The bytes are those of the GGUF file, for both engines. The error is the standard "
        "deviation of a token's logits from those of llama.cpp in bfloat16."
    )
    parts = [report.describe(record["setting"]), report.figure_table(record["summary"]), method]
    return report.finish(record, parts, options.json)


if __name__ == "__main__":
    sys.exit(main())
