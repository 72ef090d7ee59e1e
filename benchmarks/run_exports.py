"""Time the files of `ng.export_onnx` in ONNX Runtime, against PyTorch's export of each model.

`harness/twins.py` makes the models. The two files take turns, after their results are compared.
"""

import argparse
import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import torch

from harness import machine, pretrained
from harness.agreement import require_agreement
from harness.twins import TWINS, Files

ROUNDS, SECONDS_PER_TURN = 11, 0.05


def take_turn(
    model: pretrained.Model, arrays: pretrained.Arrays, clock: Callable[[], float]
) -> float:
    """The seconds of one call."""
    calls, start = 0, clock()
    while (elapsed := clock() - start) < SECONDS_PER_TURN:
        model(arrays)
        calls += 1
    return elapsed / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(TWINS)}")
    parser.add_argument("--threads", type=int, default=1, help="with 1, processor time is taken")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the files")
    options = parser.parse_args()
    if unknown := set(options.models) - set(TWINS):
        parser.error(f"there is no model {', '.join(sorted(unknown))}")
    clock = time.process_time if options.threads == 1 else time.perf_counter
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(machine.describe() | {"threads": options.threads})
    print("| model | size | ours, ms | PyTorch's, ms | ratio |\n|---|---|---|---|---|")
    for name in options.models or TWINS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = options.keep or Path(scratch)
            files = Files(folder / f"{name}.onnx", folder / f"{name}_pytorch.onnx")
            torch.manual_seed(0)
            np.random.seed(0)
            sizes = TWINS[name](files, np.random.default_rng(0))
            models = {who: session(path, options.threads) for who, path in vars(files).items()}
        for size, arrays in sizes.items():
            require_agreement({who: model(arrays) for who, model in models.items()})
            turns = [
                [take_turn(model, arrays, clock) for model in models.values()]
                for _ in range(ROUNDS)
            ]
            ours, theirs = (median(each) * 1e3 for each in zip(*turns, strict=True))
            ratio = median(first / second for first, second in turns)
            print(f"| {name} | {size} | {ours:.3g} | {theirs:.3g} | {ratio:.2f} |", flush=True)


def session(path: Path, threads: int) -> pretrained.Model:
    """Idle threads do not spin, since they would take the cores from the other file's turn."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    made = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    names = [output.name for output in made.get_outputs()]
    return lambda arrays: dict(zip(names, made.run(names, arrays), strict=True))


if __name__ == "__main__":
    main()
