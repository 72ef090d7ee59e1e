"""Large blocks of bytes, each in a file that is named by its digest, for processes to map."""

from __future__ import annotations

import os
import shutil
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from blake3 import blake3

from ngraph_ir.caching import files
from ngraph_ir.pages import Pages
from ngraph_ir.runtime.memory import Array

_SIZE_VARIABLE, _DEFAULT_MEBIBYTES = "NGRAPH_CACHE_MIB", 8192
_SUFFIX = ".block"
# It stays in the processor's cache between being read and being hashed.
_PIECE_BYTES = 2**18
# The cache leaves this much of a disk alone.
_SPARE_BYTES = 2**30

_mapped: weakref.WeakValueDictionary[Path, Array] = weakref.WeakValueDictionary()


def max_bytes() -> int:
    """How much all the blocks may take. At 0, no program is kept, however small."""
    setting = os.environ.get(_SIZE_VARIABLE, "").strip() or str(_DEFAULT_MEBIBYTES)
    if not setting.isdecimal():
        raise ValueError(f"{_SIZE_VARIABLE} must be a whole number of mebibytes, not {setting!r}")
    return int(setting) * 2**20


def digest_of_file(file: BinaryIO) -> str:
    """Of the rest of it. Reading, unlike mapping, adds nothing to the process's memory."""
    digest = blake3()
    for piece in pieces_of(file):
        digest.update(piece)
    return digest.hexdigest()


def pieces_of(file: BinaryIO, nbytes: int = _PIECE_BYTES) -> Iterator[memoryview]:
    """Each is valid until the next."""
    buffer = memoryview(bytearray(nbytes))
    while count := file.readinto(buffer):  # type: ignore[attr-defined]
        yield buffer[:count]


def mapped(digest: str, place: Path, is_trusted: bool = False) -> Array | None:
    """The block's bytes, unless its file is absent or damaged. A trusted file is not read now."""
    path = _path(digest, place)
    if (known := _mapped.get(path)) is not None:
        return known
    try:
        with files.opened(path) as file:
            if is_trusted:
                return np.asarray(Pages.of_file(file))
            if digest_of_file(file) == digest:
                return _mapped.setdefault(path, np.asarray(Pages.of_file(file)))
    except OSError:
        pass
    return None


def store(digest: str, nbytes: int, pieces: Iterable[memoryview], place: Path) -> None:
    """Unless it is there already. Raises OSError if there is no room."""
    path = _path(digest, place)

    def write(file: BinaryIO) -> None:
        if shutil.disk_usage(path.parent).free < nbytes + _SPARE_BYTES:
            raise OSError("the disk is nearly full")
        for piece in pieces:
            file.write(piece)

    try:
        with files.opened(path) as file:
            if digest_of_file(file) == digest:
                return
    except OSError:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.replace(path, write)


def prune(place: Path, most_bytes: int) -> None:
    files.prune(place / "weights", _SUFFIX, most_bytes)


def _path(digest: str, place: Path) -> Path:
    return place / "weights" / f"{digest}{_SUFFIX}"
