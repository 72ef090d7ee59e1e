"""Compute a model's outputs for inputs from NumPy files."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from ngraph_ir import progress
from ngraph_ir.cli import arrays, models
from ngraph_ir.cli.tables import show, type_rows, type_text
from ngraph_ir.saving.paths import expanded, require_suffix

_VALUES_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, runs=True)
    arrays.add_arguments(parser)
    parser.add_argument(
        "--output", type=expanded, metavar="FILE.npz", help="write the outputs, and not print them"
    )


def _as_array(result: Any) -> Any:
    """A classifier's dicts are the rows of a matrix."""
    if isinstance(result, list):
        return np.array([list(row.values()) for row in result], np.float32)
    return result


def run(arguments: argparse.Namespace) -> None:
    if arguments.output:
        models.require_apart(arguments.output, arguments)
        require_suffix(arguments.output, ".npz", ".npy")
    model = models.opened(arguments)
    inputs = arrays.read_inputs(arguments.input, model.inputs())
    with progress.stage("running the model"):
        results = model(inputs)
    outputs = {name: _as_array(value) for name, value in results.items() if value is not None}
    if arguments.output:
        arrays.write_outputs(arguments.output, outputs)
        show("wrote:", type_rows(outputs))
        return
    for name, value in outputs.items():
        print(f"{name!a}: {type_text(value)}")
        print(np.array2string(value, threshold=_VALUES_SHOWN))
