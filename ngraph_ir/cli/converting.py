"""Write a model in the format of ng.save, which ng.load reads."""

from __future__ import annotations

import argparse

from ngraph_ir.cli import models
from ngraph_ir.saving import save
from ngraph_ir.saving.paths import expanded, refuse_other_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument(
        "out", type=expanded, metavar="OUT", help="the file to write, such as model.safetensors"
    )


def run(arguments: argparse.Namespace) -> None:
    models.require_apart(arguments.out, arguments)
    refuse_other_formats(arguments.out, ".safetensors")
    model = models.opened(arguments)
    save(arguments.out, model.results(), model.transformer)
