"""Time whole jobs in ngraph_ir and its peers, with imports, loading and compiling. Runs on Linux.

Each file in `jobs/` is a job; `harness/jobs.py` says how to write one.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from harness import jobs, machine, report
from harness.agreement import UnequalResultsError
from harness.options import make_parser, parse
from harness.processes import Launcher, WorkerError


def parse_options() -> tuple[argparse.Namespace, list[Path]]:
    parser = make_parser(__doc__, f"names: {', '.join(jobs.JOBS)}, or the path of a job's file")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each engine and cache")
    parser.add_argument("--calls", type=int, help="do only this many of each job's calls")
    options = parse(parser)
    if options.repeats < 1 or (options.calls is not None and options.calls < 1):
        parser.error("--repeats and --calls must be at least 1")
    paths = [jobs.JOBS.get(name, Path(name).resolve()) for name in options.names or jobs.JOBS]
    for path in paths:
        if not (path.suffix == ".py" and path.is_file()):
            parser.error(f"there is no job {path.name!r}; there are {', '.join(jobs.JOBS)}")
    return options, paths


def main() -> int:
    options, paths = parse_options()
    started = time.monotonic()
    machine.keep_cpus(options.threads)
    done, failures = [], []
    with tempfile.TemporaryDirectory(prefix="ngraph-bench-") as scratch:
        launcher = Launcher(Path(scratch), options.threads, None)
        engines = list(dict.fromkeys(options.engines))
        for path in paths:
            report.progress(path.stem, time.monotonic() - started)
            try:
                done.append(jobs.run_job(path, engines, launcher, options.repeats, options.calls))
            except (UnequalResultsError, WorkerError) as error:
                failures.append(f"{path.stem} was not timed: {error}")

    record = {
        "setting": machine.describe() | {"repeats": options.repeats, "transformer": None},
        "jobs": done,
        "summary": [figure.as_json() for job in done for figure in jobs.ratios(job)],
        "failures": failures,
    }
    return report.finish(record, jobs.parts(record), options.json)


if __name__ == "__main__":
    sys.exit(main())
