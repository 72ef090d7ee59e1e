"""The first call of a command that makes up the inputs that it was not given."""

from __future__ import annotations

import argparse
import time

from ngraph_ir import progress
from ngraph_ir.cli import arrays, models
from ngraph_ir.cli.flags import named_lengths, positive
from ngraph_ir.cli.searching import OF_A_RUN, Search
from ngraph_ir.cli.tables import show, type_text, warn
from ngraph_ir.op_graph.dtypes import Array


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arrays.add_arguments(parser)
    parser.add_argument("--batch", type=positive, metavar="N", help="a free batch's length (1)")
    parser.add_argument(
        "--lengths",
        action="append",
        default=[],
        type=named_lengths,
        metavar="past=511,sequence=1",
        help="free lengths of made-up inputs, by the names that inspect shows",
    )


def first_call(
    model: models.Imported | models.Saved, arguments: argparse.Namespace
) -> tuple[dict[str, Array], float]:
    """Inputs that the model takes, which are printed, and how long compiling and a call took."""
    infos = model.inputs()
    given = arrays.read_inputs(arguments.input, infos)
    if unknown := [n for n, info in infos.items() if info.shape is None and n not in given]:
        raise ValueError(
            f"the model gives no shape for the input {unknown[0]!r}\n"
            "  hint: pass --shape NAME=LENGTHS or --input NAME=FILE.npy"
        )
    seconds = 0.0

    def attempt(inputs: dict[str, Array]) -> None:
        nonlocal seconds
        started = time.perf_counter()
        try:
            model(inputs)
        except OF_A_RUN:
            seconds += time.perf_counter() - started  # It has compiled for the next.
            raise
        seconds += time.perf_counter() - started

    asked = {name: length for each in arguments.lengths for name, length in each.items()}
    with progress.stage("making the first call"):
        call = Search(model, given, asked, arguments.batch).find(attempt)
    if arguments.batch and not any(arguments.batch in call.arrays[n].shape for n in call.made_up):
        warn("--batch has no effect, since no input that is made up has a free batch")
    if not getattr(arguments, "json", False):
        rows = [(n, type_text(x), call.made_up.get(n, "")) for n, x in call.arrays.items()]
        show("inputs:", rows)
    return call.arrays, seconds
