"""What the examples share: their common options, and a training loop that shows its progress."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def plot_path(text: str) -> Path:
    """Checked before training, so that a slip does not cost the run."""
    path = Path(text)
    if not path.parent.is_dir() or path.suffix not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(
            f"{text} is not a .png, .svg or .pdf in an existing folder"
        )
    return path


def make_parser(description: str, steps: int, plot: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_training_options(parser, steps, plot)
    return parser


def add_training_options(parser: argparse.ArgumentParser, steps: int, plot: str) -> None:
    parser.add_argument("--steps", type=positive, default=steps, help="training steps")
    parser.add_argument("--plot", type=plot_path, default=plot, help="where the loss plot goes")
    parser.add_argument("--seed", type=int, default=0, help="decides every random draw")


def fit(step: Callable[[], np.ndarray], steps: int, plot: Path) -> None:
    """Call `step` again and again, and plot the mean of the losses that each call gives."""
    # These take a second to import, which a program that only samples should not wait for.
    from matplotlib.figure import Figure
    from rich.progress import Progress, TimeElapsedColumn

    losses = []
    with Progress(*Progress.get_default_columns(), TimeElapsedColumn()) as progress:
        task = progress.add_task("compiling", total=steps)
        for _ in range(steps):
            losses.append(step().mean())
            progress.update(task, advance=1, description=f"loss {np.mean(losses[-20:]):.4f}")
    figure = Figure(layout="constrained")
    figure.add_subplot(xlabel="step", ylabel="training loss").plot(losses, linewidth=0.8)
    figure.savefig(plot)
    tail = losses[-(steps // 20 + 1) :]
    print(f"loss: {losses[0]:.3f} at first, {np.mean(tail):.3f} at last; plotted in {plot}")
