"""The command `ngraph-ir`. Its flags and its JSON are public; its Python names are not."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from ngraph_ir.cli import (
    benching,
    compiling,
    converting,
    devices,
    inspecting,
    profiling,
    running,
    viewing,
)
from ngraph_ir.cli.progress_line import showing_progress
from ngraph_ir.version import __version__

__all__: list[str] = []

# Each has `add_arguments(parser)` and `run(arguments)`, and its docstring is its help.
_COMMANDS = {
    "inspect": inspecting,
    "run": running,
    "bench": benching,
    "profile": profiling,
    "convert": converting,
    "compile": compiling,
    "view": viewing,
    "devices": devices,
}
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with showing_progress():
            _COMMANDS[arguments.command].run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except Exception as error:
        print(f"ngraph-ir: error: {_message(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ngraph-ir",
        description="Works with ONNX, TensorFlow and Caffe2 models, and with ng.save's files.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        about = module.__doc__
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        module.add_arguments(command)
    return parser


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory: {error}".removesuffix(": ")
    if isinstance(error, ValueError | OSError | ImportError):
        return _in_flags(str(error))
    return f"{type(error).__name__}: {error}"


def _in_flags(message: str) -> str:
    """The library's hints name Python's arguments."""
    cause, marker, hint = message.partition("\n  hint: ")
    if "inputs={" in hint:
        hint = "give the shape of each input, as in --shape NAME=N,3,224,224"
    for option in "init", "signature", "checkpoint", "lengths", "name":
        hint = hint.replace(f"{option}=", f"--{option}")
    return cause + marker + hint.replace("inputs=", "--shape").replace("constants=", "--constant")
