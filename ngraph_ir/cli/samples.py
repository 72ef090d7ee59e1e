"""Makes up the inputs that a command needs and was not given."""

from __future__ import annotations

import argparse
import time

import numpy as np

from ngraph_ir.cli import arrays, models
from ngraph_ir.importers.summary import TensorInfo
from ngraph_ir.op_graph.dtypes import Array, as_dtype, is_float

# Tried in turn for free lengths other than the batch, since a net may fit only one size.
_IMAGE_SIDES = (224, 227, 299, 256, 128, 96, 64, 32, 28)
_SEQUENCE_LENGTHS = (128, 32, 8, 1)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arrays.add_arguments(parser)
    parser.add_argument("--batch", type=positive, default=1, help="a free batch length (1)")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def first_call(
    model: models.Imported | models.Saved, arguments: argparse.Namespace
) -> tuple[dict[str, Array], float]:
    """Inputs that the model takes, and how long the call with them took."""
    infos, batch = model.inputs(), arguments.batch
    given = arrays.read_inputs(arguments.input, infos)
    absent = {name: info for name, info in infos.items() if name not in given}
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
