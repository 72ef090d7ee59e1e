"""Write a page that shows a model's kernels, with their times and code."""

from __future__ import annotations

import argparse
from pathlib import Path

from ngraph_ir import progress
from ngraph_ir.cli import models, samples
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.saving.paths import expanded, require_suffix
from ngraph_ir.viewing import visualize
from ngraph_ir.viewing.drawing import SUFFIXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, runs=True)
    samples.add_arguments(parser)
    parser.add_argument(
        "--output",
        type=expanded,
        metavar="FILE.html",
        help="by default the model's name, in this folder",
    )


def run(arguments: argparse.Namespace) -> None:
    source = Path(arguments.model).absolute()
    output = arguments.output or f"{source.stem}.html"
    models.require_apart(output, arguments)
    require_suffix(output, *SUFFIXES)
    model = models.opened(arguments)
    inputs, _ = samples.first_call(model, arguments)
    computation, values = model.compiled(inputs)
    try:
        with progress.stage("timing the kernels"):
            profile, note = computation.profile(*values, calls=5), ""
    except GraphError as error:
        profile, note = None, f", without times: {error}"
    with progress.stage("drawing"):
        visualize(computation, output, profile=profile, title=source.name)
    print(f"wrote {output}{note}")
