"""Time a model's first call, which compiles it, and its later ones."""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ngraph_ir.cli import arrays, models
from ngraph_ir.cli.tables import show, type_rows
from ngraph_ir.importers.summary import TensorInfo
from ngraph_ir.op_graph.dtypes import Array, as_dtype, is_float

# Tried in turn for free lengths other than the batch, since a net may fit only one size.
_IMAGE_SIDES = (224, 227, 299, 256, 128, 96, 64, 32, 28)
_SEQUENCE_LENGTHS = (128, 32, 8, 1)
_SECONDS, _LEAST_CALLS = 2.0, 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_arguments(parser, runs=True)
    arrays.add_arguments(parser)
    parser.add_argument("--batch", type=_positive, default=1, help="a free batch length (1)")
    parser.add_argument("--calls", type=_positive, help="how many calls to time (2 seconds' worth)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    started = time.perf_counter()
    model = models.opened(arguments)
    load = time.perf_counter() - started
    infos = model.inputs()
    given = arrays.read_inputs(arguments.input, infos)
    absent = {name: info for name, info in infos.items() if name not in given}
    inputs, first = _first_call(model, given, absent, arguments.batch)
    times = _times(lambda: model(inputs), arguments.calls)
    figures = {"load": load, "first_call": first, "median": statistics.median(times)}
    figures |= {"min": min(times), "max": max(times)}
    backend = model.transformer.transformer_name
    if arguments.json:
        shapes = {name: array.shape for name, array in inputs.items()}
        report = {"transformer": backend, "inputs": shapes, "calls": len(times), "seconds": figures}
        print(json.dumps(report, indent=2))
        return
    show("inputs:", type_rows(inputs))
    rows = [(name.replace("_", " "), f"{1e3 * each:12.3f} ms") for name, each in figures.items()]
    show(f"{len(times)} calls on {backend}:", rows)


def _first_call(
    model: models.Imported | models.Saved,
    given: Mapping[str, Array],
    absent: Mapping[str, TensorInfo],
    batch: int,
) -> tuple[dict[str, Array], float]:
    """Inputs that the model takes, and how long the call with them took."""
    hint = "hint: pass --shape NAME=LENGTHS or --input NAME=FILE.npy"
    if unknown := [name for name, info in absent.items() if info.shape is None]:
        raise ValueError(f"the model gives no shape for the input {unknown[0]!r}\n  {hint}")
    shapes = [info.shape or () for info in absent.values()]
    ranks = [len(shape) for shape in shapes if not all(isinstance(n, int) for n in shape[1:])]
    lengths = (_IMAGE_SIDES if max(ranks) > 3 else _SEQUENCE_LENGTHS) if ranks else (0,)
    faults = []
    for length in lengths:
        inputs = {name: _made_up(info, batch, length) for name, info in absent.items()} | {**given}
        started = time.perf_counter()
        try:
            model(inputs)
        except ValueError as fault:
            if not ranks:
                raise
            faults.append(str(fault).partition("\n")[0])
        else:
            return inputs, time.perf_counter() - started
    raise ValueError(f"no usual length fits the model; with {lengths[0]}: {faults[0]}\n  {hint}")


def _made_up(info: TensorInfo, batch: int, length: int) -> Array:
    """Integers are ones, which serve as indices, masks and counts alike."""
    shape = [
        n if isinstance(n, int) else batch if n == "N" or (place == 0 and n is None) else length
        for place, n in enumerate(info.shape or ())
    ]
    dtype = as_dtype(info.dtype or "float32")
    if not is_float(dtype):
        return np.ones(shape, dtype)
    return np.asarray(np.random.default_rng(0).random(shape, np.float32), dtype)


def _times(call: Callable[[], Any], count: int | None) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < (count or _LEAST_CALLS) or (count is None and time.perf_counter() < end):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return times
