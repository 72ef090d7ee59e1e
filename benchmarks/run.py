"""Time ngraph_ir against its peers, and measure its overheads. Runs on Linux.

Each file in `workloads/` is a workload; `harness/workload.py` says how to write one.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from harness import machine, report
from harness.agreement import UnequalResultsError
from harness.contest import Schedule, run_contest
from harness.options import make_parser, parse
from harness.overheads import peak_gflops
from harness.processes import Launcher, Worker, WorkerError
from harness.selection import NAMES_HELP, Selection, select
from harness.suite import NEAR_PEAK
from harness.summary import summarise


def parse_options() -> tuple[argparse.Namespace, Selection]:
    parser = make_parser(__doc__, NAMES_HELP)
    add = parser.add_argument
    add("--transformer", help="the transformer that ngraph_ir uses, in place of its default")
    add("--rounds", type=int, default=15, help="the most turns that an engine has at a case")
    add("--seconds", type=float, default=0.05, help="the timed length of one turn")
    options = parse(parser)
    if options.rounds < 2 or options.seconds <= 0:
        parser.error("--rounds must be at least 2, and --seconds above 0")
    try:
        return options, select(options.names)
    except ValueError as error:
        parser.error(str(error))


def main() -> int:
    options, selection = parse_options()
    started = time.monotonic()
    schedule = Schedule(options.rounds, options.seconds)
    machine.keep_cpus(options.threads)
    setting = machine.describe() | asdict(schedule) | {"transformer": options.transformer}
    if options.transformer == "gpu":
        setting["cpu"] += f" with {machine.first_card()}"
    contests, figures, failures, peaks = [], [], [], []

    with tempfile.TemporaryDirectory(prefix="ngraph-bench-") as scratch:
        launcher = Launcher(Path(scratch), options.threads, options.transformer)
        workers = [Worker(engine, launcher) for engine in dict.fromkeys(options.engines)]
        try:
            for case in selection.cases:
                report.progress(case.label, time.monotonic() - started)
                try:
                    contests.append(run_contest(case, workers, schedule))
                    # One reading could fall in a slow moment, and flatter every share of it.
                    is_due = not peaks or case.label in NEAR_PEAK
                    if is_due and case.float_operations and options.transformer != "gpu":
                        peaks.append(peak_gflops(launcher))
                except (UnequalResultsError, WorkerError) as error:
                    failures.append(f"{case.label} was not timed: {error}")
        finally:
            for worker in workers:
                worker.close()
        for name, measure in selection.measurements.items():
            report.progress(name, time.monotonic() - started)
            try:
                figures += measure(launcher)
            except (UnequalResultsError, WorkerError) as error:
                failures.append(f"{name} was not measured: {error}")

    peak = max(peaks, default=None)
    record = {
        "setting": setting | {"peak_gflops": peak},
        "workloads": [contest.as_json() for contest in contests],
        "summary": [figure.as_json() for figure in summarise(contests, peak)],
        "overheads": [figure.as_json() for figure in figures],
        "failures": failures,
    }
    return report.finish(record, report.parts(record), options.json)


if __name__ == "__main__":
    sys.exit(main())
