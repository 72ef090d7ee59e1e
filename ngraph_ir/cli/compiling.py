"""Write a model as an object file, its weights and a C header, to run without Python."""

from __future__ import annotations

import argparse
import warnings

from ngraph_ir import progress
from ngraph_ir.cli import models
from ngraph_ir.cli.flags import named_lengths
from ngraph_ir.cli.tables import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument("out", metavar="OUT", help="writes OUT.o, OUT.weights and OUT.h")
    parser.add_argument(
        "--instruction-set",
        metavar="NAME",
        help="avx512, avx2, baseline or neon; by default all that this processor has",
    )
    parser.add_argument("--name", help="what begins each name in C; by default that of the files")
    parser.add_argument(
        "--lengths",
        action="append",
        default=[],
        type=named_lengths,
        metavar="N=1,T=128",
        help="free lengths that must be served; repeat it for other sets",
    )


def run(arguments: argparse.Namespace) -> None:
    # The other commands need not wait for the code generators to be imported.
    from ngraph_ir.native_export.exporting import export_native
    from ngraph_ir.native_export.files import output_paths

    for path in output_paths(arguments.out):
        models.require_apart(path, arguments)
    model = models.opened(arguments)
    graph = model._model if isinstance(model, models.Imported) else model.results()
    options = {name: vars(arguments)[name] for name in ("instruction_set", "name", "lengths")}
    with progress.stage("compiling"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        export = export_native(arguments.out, graph, **options)
    print(f"wrote {export.object}, {export.weights} and {export.header}")
    print(f"instruction set: {export.instruction_set}")
    print(f"free lengths: {', '.join(export.lengths) or 'none'}")
    if export.lengths:
        print("serves:", "\n    or: ".join(export.served))
    for each in caught:
        warn(str(each.message).replace("lengths=", "--lengths"))
