"""Reads a model's inputs from NumPy's files, and writes its outputs."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ngraph_ir.importers.protos import read_file, require_content
from ngraph_ir.op_graph.dtypes import Array, is_bfloat16
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.paths import expanded, suffix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=FILE.npy",
        help="an input; a model's only one needs no name, and FILE.npz gives several",
    )


def _splits(text: str) -> list[tuple[str, str]]:
    """Each way to read it as a name and a path, either of which may have `=` in it."""
    return [(text[:at], expanded(text[at + 1 :])) for at, x in enumerate(text) if x == "=" and at]


def paths_in(text: str) -> list[str]:
    return [expanded(text), *(path for _, path in _splits(text))]


def _named_file(text: str, names: Callable[[], Collection[str]]) -> tuple[str, str]:
    """The files that exist decide, and then the names of the model's inputs."""
    splits = _splits(text)
    found = [split for split in splits if os.path.exists(split[1])] or splits
    known = names() if found[1:] else ()
    return next((split for split in reversed(found) if split[0] in known), found[0])


def _split_input(text: str, names: Collection[str]) -> tuple[str | None, str]:
    if not _splits(text) or os.path.exists(expanded(text)):
        return None, expanded(text)
    name, path = _named_file(text, lambda: names)
    if _numbers(text) and not os.path.exists(path):
        raise ValueError(f"--input takes files, and {path} is none\n  hint: use --constant")
    return name, path


def read_inputs(given: Iterable[str], names: Collection[str]) -> dict[str, Array]:
    """`names` are those of the model's inputs."""
    arrays: dict[str, Array] = {}
    for name, path in (_split_input(text, names) for text in given):
        content = _read(path)
        if isinstance(content, dict) and name is not None:
            raise ValueError(f"{path} names its own arrays\n  hint: write --input {path}")
        if not isinstance(content, dict):
            if name is None and len(names) != 1:
                raise ValueError(
                    f"the model has the inputs {list(names)}\n  hint: write --input NAME={path}"
                )
            content = {next(iter(names)) if name is None else name: content}
        if twice := sorted(content.keys() & arrays.keys()):
            raise ValueError(f"the input {twice[0]!r} is given twice")
        arrays |= content
    return arrays


def checked_constant(text: str) -> str:
    if not (_splits(text) and suffix(text) == ".npy") and _numbers(text) is None:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not of the form NAME=16000, NAME=true, NAME=0.5,1,0 or NAME=FILE.npy"
        )
    return text


def _numbers(text: str) -> tuple[str, Any] | None:
    name, _, value = text.rpartition("=")
    with contextlib.suppress(ValueError, RecursionError):
        listed = json.loads(f"[{value.replace('True', 'true').replace('False', 'false')}]")
        if name and listed and np.array(listed).dtype.kind in "biuf":
            return name, listed if listed[1:] else listed[0]
    return None


def read_constants(given: Iterable[str], names: Callable[[], Collection[str]]) -> dict[str, Any]:
    """`names` gives those of the model's inputs. It is called only if a text is ambiguous."""
    constants = {}
    for text in given:
        name, value = _numbers(text) or _named_file(text, names)
        if name in constants:
            raise ValueError(f"the constant {name!r} is given twice")
        constants[name] = _read(value) if isinstance(value, str) else value
    return constants


def _read(path: str) -> Array | dict[str, Array]:
    head = read_file(path, 64)
    require_content(head, path)
    if not head.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
        raise ValueError(f"{path} is not a .npy or .npz file\n  hint: write one with numpy.save")
    try:
        with open(path, "rb") as file:
            content = np.load(file)
            return content if isinstance(content, np.ndarray) else dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is truncated, damaged or holds no numbers: {error}") from None


def write_outputs(path: str, arrays: Mapping[str, Array]) -> None:
    """A .npz, or a .npy of the only array. Unlike `np.savez`, this takes any names."""
    if suffix(path) == ".npy" and len(arrays) != 1:
        raise ValueError(f"a .npy file cannot hold the outputs {list(arrays)}\n  hint: use .npz")
    wide = {name: x.astype(np.float32) if is_bfloat16(x.dtype) else x for name, x in arrays.items()}
    with replacing(path) as partial, open(partial, "wb") as file:
        if suffix(path) == ".npy":
            np.save(file, next(iter(wide.values())))
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in wide.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
