"""Time each kernel of a model, beside this machine's peak rates."""

from __future__ import annotations

import argparse

from ngraph_ir import progress
from ngraph_ir.cli import models, samples
from ngraph_ir.cli.flags import positive
from ngraph_ir.saving.paths import expanded, refuse_other_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, runs=True)
    samples.add_arguments(parser)
    parser.add_argument(
        "--calls", type=positive, metavar="N", default=10, help="how many calls to time (10)"
    )
    parser.add_argument(
        "--trace", type=expanded, metavar="FILE.json", help="write a Chrome trace of one call"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.trace:
        models.require_apart(arguments.trace, arguments)
        refuse_other_formats(arguments.trace, ".json")
    model = models.opened(arguments)
    inputs, _ = samples.first_call(model, arguments)
    computation, values = model.compiled(inputs)
    with progress.stage("timing the kernels"):
        profile = computation.profile(*values, calls=arguments.calls)
    print(profile)
    if arguments.trace:
        profile.save_trace(arguments.trace)
