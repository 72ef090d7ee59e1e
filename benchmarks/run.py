"""Time ngraph_ir against its peers, and measure its overheads. Runs on Linux.

Each file in `workloads/` is a workload; `harness/workload.py` says how to write one.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from harness import machine, report
from harness.agreement import UnequalResultsError
from harness.contest import Schedule, run_contest
from harness.engines import DEFAULT_ENGINES, ENGINES
from harness.overheads import OVERHEADS
from harness.processes import Launcher, Worker, WorkerError
from harness.workload import WORKLOADS, Case, select_cases


def parse_options() -> tuple[argparse.Namespace, list[Case], list[str]]:
    """The options, the cases to time and the overheads to measure."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"a workload ({', '.join(WORKLOADS)}, or the path of a workload file), optionally "
        f"with :SIZE, or an overhead ({', '.join(OVERHEADS)}); by default all",
    )
    add("--engines", nargs="+", choices=ENGINES, default=DEFAULT_ENGINES)
    add("--transformer", help="the transformer that ngraph_ir uses, in place of its default")
    add("--threads", type=int, default=len(machine.usable_cpus()), help="by default one per CPU")
    add("--rounds", type=int, default=15, help="how many turns each engine has at each case")
    add("--seconds", type=float, default=0.2, help="the timed length of one turn")
    add("--json", type=Path, metavar="FILE", help="also write every measurement to this file")
    options = parser.parse_args()

    if not 1 <= options.threads <= len(machine.usable_cpus()):
        parser.error(f"--threads must be from 1 to {len(machine.usable_cpus())} on this machine")
    if options.rounds < 2 or options.seconds <= 0:
        parser.error("--rounds must be at least 2, and --seconds above 0")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    names = options.names or [*WORKLOADS, *OVERHEADS]
    try:
        cases = [case for name in names if name not in OVERHEADS for case in select_cases(name)]
    except ValueError as error:
        parser.error(str(error))
    return options, cases, [name for name in names if name in OVERHEADS]


def main() -> int:
    options, cases, overheads = parse_options()
    schedule = Schedule(options.rounds, options.seconds)
    # Children inherit this, and it is the only limit on threads that every engine obeys.
    os.sched_setaffinity(0, machine.usable_cpus()[: options.threads])
    setting = machine.describe() | asdict(schedule) | {"transformer": options.transformer}
    contests, figures, failures = [], [], []

    with tempfile.TemporaryDirectory(prefix="ngraph-bench-") as scratch:
        launcher = Launcher(Path(scratch), options.threads, options.transformer)
        workers = [Worker(engine, launcher) for engine in dict.fromkeys(options.engines)]
        try:
            for case in cases:
                report.progress(case.label)
                try:
                    contests.append(run_contest(case, workers, schedule))
                except (UnequalResultsError, WorkerError) as error:
                    failures.append(f"{case.label} was not timed: {error}")
        finally:
            for worker in workers:
                worker.close()
        for name in overheads:
            report.progress(name)
            try:
                figures += OVERHEADS[name](launcher)
            except WorkerError as error:
                failures.append(f"{name} was not measured: {error}")

    report.show(setting, contests, figures, failures)
    if options.json:
        record = {
            "setting": setting,
            "workloads": [contest.as_json() for contest in contests],
            "overheads": [asdict(figure) for figure in figures],
            "failures": failures,
        }
        options.json.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
