"""Write a model as ONNX, or in the format of ng.save, which ng.load reads."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np

from ngraph_ir import progress
from ngraph_ir.cli import models, ports
from ngraph_ir.cli.fitting import fitted
from ngraph_ir.cli.lengths import Chooser, shapes_of
from ngraph_ir.cli.tables import cause_of
from ngraph_ir.importers.errors import NeedsValues
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.places import stem
from ngraph_ir.saving import load, save
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.paths import expanded, require_suffix, suffix
from ngraph_ir.transformers.signature import computation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser)
    parser.add_argument(
        "out", type=expanded, metavar="OUT", help="the file to write: NAME.onnx or NAME.safetensors"
    )


def run(arguments: argparse.Namespace) -> None:
    models.require_apart(arguments.out, arguments)
    if suffix(arguments.out):
        require_suffix(arguments.out, ".onnx", ".safetensors")
    with progress.stage("converting"):
        _convert(arguments)
    print(f"wrote {arguments.out}")


def _convert(arguments: argparse.Namespace) -> None:
    model = models.opened(arguments)
    try:
        results = model.results()
    except NeedsValues as need:
        hint = "\n  hint: if such an input is a setting, pin it with constants=" * bool(need.inputs)
        raise ValueError(f"{need}{hint}") from None
    if suffix(arguments.out) == ".onnx":
        from ngraph_ir.onnx_export import export_onnx  # The other commands start without it.

        if isinstance(model, models.Imported):
            _fitting_shapes(results.results, results.parameters)
            places = {name: place for place, name in enumerate(model.inputs())}
            inputs = sorted(results.parameters, key=lambda x: places.get(stem(x), len(places)))
            results = computation(results.tree, *inputs)
        export_onnx(arguments.out, results, model.transformer)
        return
    with replacing(arguments.out) as partial:
        save(partial, results, model.transformer)
        if isinstance(model, models.Imported):
            del model, results  # Their weights are about to be read again.
            _require_runnable(partial)


def _require_runnable(path: str) -> None:
    """It is compiled but not called, since a model may refuse values that are made up."""
    graph = load(path)
    results, inputs = graph._signature.results, graph.parameters
    shapes = _fitting_shapes(results, inputs)
    arrays = [np.broadcast_to(x.dtype.type(0), s) for x, s in zip(inputs, shapes, strict=True)]
    compiled = graph.transformer.computation(results, *inputs)
    if compiled._is_open:
        compiled._select(arrays)


def _fitting_shapes(results: Sequence[Op], inputs: Sequence[Op]) -> list[tuple[int, ...]]:
    named = {f"{stem(x)} {place}": x for place, x in enumerate(inputs)}
    first = Chooser(ports.of_graph(named, {})).lengths(0)
    try:
        return list(shapes_of(fitted(results, named, first)).values())
    except GraphError as error:
        raise ValueError(
            "no lengths of the inputs were found at which the whole graph runs: "
            f"{cause_of(error)}\n"
            "  hint: pin what chooses a branch with constants=, or give lengths with inputs="
        ) from None
