"""Time a model's first call, which compiles it, and its later ones."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ngraph_ir import progress
from ngraph_ir.cli import models, samples
from ngraph_ir.cli.flags import positive
from ngraph_ir.cli.progress_line import QUIET_SECONDS
from ngraph_ir.cli.tables import counted, show

_SECONDS, _LEAST_CALLS = 2.0, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, runs=True)
    samples.add_arguments(parser)
    parser.add_argument(
        "--calls", type=positive, metavar="N", help="how many calls to time (2 seconds' worth)"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    model = models.opened(arguments)
    load = time.perf_counter() - started
    inputs, first = samples.first_call(model, arguments)
    # Drawing the line would disturb the times of a quick model.
    with progress.stage("timing calls") if first > QUIET_SECONDS else nullcontext():
        times = _times(lambda: model(inputs), arguments.calls)
    figures = {"load": load, "first_call": first, "median": statistics.median(times)}
    figures |= {"min": min(times), "max": max(times)}
    backend = model.transformer.transformer_name
    if arguments.json:
        shapes = {name: array.shape for name, array in inputs.items()}
        report = {"transformer": backend, "inputs": shapes, "calls": len(times), "seconds": figures}
        print(json.dumps(report, indent=2))
        return
    rows = [(name.replace("_", " "), f"{1e3 * each:12.3f} ms") for name, each in figures.items()]
    show(f"{counted(len(times), 'call')} on {arguments.transformer or 'cpu'}:", rows)


def _times(call: Callable[[], Any], count: int | None) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < (count or _LEAST_CALLS) or (count is None and time.perf_counter() < end):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times
