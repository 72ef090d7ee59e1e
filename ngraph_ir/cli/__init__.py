"""The command `ngraph-ir`. Its flags and its JSON are public; its Python names are not."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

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
_WRONG_USE, _INTERRUPTED, _BROKEN_PIPE = 2, 130, 141
_FLAGS = {name: f"--{name}" for name in ("init", "signature", "checkpoint", "lengths", "name")}
_FLAGS |= {"inputs": "--shape", "constants": "--constant", "outputs": "--tensor"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the list of all flags, which would hide it."""
        hint = f"see {self.prog} --help"
        if message.endswith("required: MODEL"):
            hint = f"write it first, as in {self.prog} model.onnx --FLAG ..."
        elif message.startswith("unrecognized") and message.endswith((".npy", ".npz")):
            hint = "write --input before the files of arrays"
        self.exit(_WRONG_USE, f"{self.prog}: error: {message}\n  hint: {hint}\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser, words = _parser(), sys.argv[1:] if argv is None else argv
    if not words:
        parser.exit(_WRONG_USE, parser.format_help())
    arguments = parser.parse_args(words)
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
    parser = _Parser(
        prog="ngraph-ir",
        description="Works with ONNX, TensorFlow and Caffe2 models, and with ng.save's files.",
        epilog="Begin with `ngraph-ir inspect MODEL`. Each command has its own --help.",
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
    if cause.startswith("the model needs a value for"):
        marker, hint = "\n  hint: ", "pass --input NAME=FILE.npy, or --constant NAME=VALUE"

    def flag(found: re.Match[str]) -> str:
        return _FLAGS.get(found[1], found[0])

    # Only at its start can a cause not be quoting a name from the file.
    return re.sub(r"^(\w+)=(?= )", flag, cause) + marker + re.sub(r"\b(\w+)=", flag, hint)
