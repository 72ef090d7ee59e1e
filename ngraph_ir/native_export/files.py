"""The three files of an export, which take the place of older ones together."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from ngraph_ir.native_export.header import FIRST_WORDS
from ngraph_ir.native_export.weights import MAGIC
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.paths import FileName, expanded, refuse_other_formats

# How each file begins, by its suffix.
_BEGINNINGS = {
    ".weights": MAGIC.to_bytes(8, "little"),
    ".o": b"\x7fELF",
    ".h": FIRST_WORDS.encode(),
}


def output_paths(path: FileName) -> list[str]:
    """Of the weights, the object and the header. `path` may have the suffix of one."""
    path = expanded(path)
    stem, suffix = os.path.splitext(path)
    if suffix.lower() in (".so", ".a", ".c"):
        raise ValueError(f"cannot write {path}: the export is an object file, to link from C")
    refuse_other_formats(path, ".o")
    stem = stem if suffix in _BEGINNINGS else path
    if os.path.basename(stem) in ("", ".", ".."):
        raise ValueError(f"cannot write {path}: it is a folder\n  hint: add a name for the files")
    return [stem + suffix for suffix in _BEGINNINGS]


@contextmanager
def all_replaced(paths: Sequence[str]) -> Iterator[list[BinaryIO]]:
    """No file takes its place before all are on the disk."""
    for path, beginning in zip(paths, _BEGINNINGS.values(), strict=True):
        _require_replaceable(path, beginning)
    with ExitStack() as renames:
        partials = [renames.enter_context(replacing(path)) for path in paths]
        with ExitStack() as closings:
            files: list[BinaryIO] = [closings.enter_context(open(x, "wb")) for x in partials]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())


def _require_replaceable(path: str, beginning: bytes) -> None:
    """The user has not named these files, and one may be a model's data or their own header."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if not beginning.startswith(file.read(len(beginning))):
                raise ValueError(
                    f"cannot write {path}: it exists, and is not from an earlier export\n"
                    "  hint: remove it, or choose another path"
                )
