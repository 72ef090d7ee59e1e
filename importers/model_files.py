"""The file of a model and the data beside it, or copies of them as they once were."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from blake3 import blake3

from ngraph_ir.caching import blocks
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.runtime.memory import Array

# The location of the model's own file.
MAIN = ""
# After each piece, the thread that copies may wait 5 ms for the interpreter.
_COPIED_BYTES = 2**23


class HeldFile(io.RawIOBase):
    """Reads bytes that are in memory, or mapped. Unlike BytesIO, it makes no copy of them."""

    def __init__(self, content: bytes | Array) -> None:
        self.content, self._position = memoryview(content), 0  # type: ignore[arg-type]

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self.content))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        piece = self.content[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


class ModelFiles:
    """If it `takes_digests`, each file's is taken before the file is first read."""

    def __init__(self, path: Path, takes_digests: bool = False) -> None:
        self.path, self.digests = path, dict[str, str]()
        self._absolute, self._takes_digests = path.absolute(), takes_digests
        self._copies: dict[str, Array] = {}
        self._unchecked: set[str] = set()
        self.has_copies = False

    def open(self, location: str) -> BinaryIO:
        """Raises LookupError, with what is wrong with the location."""
        if location in self._unchecked:
            self._check(location)
        if location in self._copies:
            return cast(BinaryIO, HeldFile(self._copies[location]))
        if self._takes_digests:
            self.digest(location)
        return self._resolved(location).open("rb")

    def digest(self, location: str) -> str:
        if location not in self.digests:
            self.digests[location] = self._present_digest(location)
        return self.digests[location]

    def total_bytes(self) -> int:
        return sum(self._resolved(location).stat().st_size for location in self.digests)

    def store_copies(self, place: Path) -> None:
        """Raises OSError or LookupError if a file may have changed since its digest was taken."""
        for location, digest in self.digests.items():
            with self._resolved(location).open("rb") as file:
                pieces = _checked(blocks.pieces_of(file, _COPIED_BYTES), digest)
                blocks.store(digest, os.fstat(file.fileno()).st_size, pieces, place)
                for _ in pieces:  # The file is checked even if the cache had its copy.
                    pass

    def hold_copies(self, locations: Iterable[str], place: Path) -> bool:
        """Whether the cache has them all. They then last, whatever becomes of the files."""
        copies = {at: blocks.mapped(self.digest(at), place, is_trusted=True) for at in locations}
        self._copies = {at: copy for at, copy in copies.items() if copy is not None}
        self._unchecked = set(self._copies)
        self.has_copies = len(self._copies) == len(copies)
        return self.has_copies

    def release_copies(self) -> None:
        self._copies, self._unchecked = {}, set()

    def _check(self, location: str) -> None:
        if blake3(self._copies[location].data).hexdigest() != self.digests[location]:
            try:
                is_same = self._present_digest(location) == self.digests[location]
            except (OSError, LookupError):
                is_same = False
            if not is_same:
                raise ModelFileError(
                    f"{self.path} has changed since it was loaded, and the disk cache's copy of "
                    "it is damaged\n  hint: load the model again"
                )
            del self._copies[location]
        self._unchecked.remove(location)

    def _present_digest(self, location: str) -> str:
        with self._resolved(location).open("rb") as file:
            return blocks.digest_of_file(file)

    def _resolved(self, location: str) -> Path:
        path = self._absolute
        if location == MAIN:
            return path
        source = (path.parent / location).resolve()
        # A download cache links the model and its data to files that lie side by side elsewhere.
        folders = path.parent.resolve(), path.resolve().parent
        leaves = Path(location).is_absolute() or ".." in Path(location).parts
        if leaves or not any(map(source.is_relative_to, folders)):
            raise LookupError("is outside the model's folder")
        if not source.is_file():
            raise LookupError("is missing")
        return source


def _checked(pieces: Iterable[memoryview], digest: str) -> Iterator[memoryview]:
    found = blake3()
    for piece in pieces:
        found.update(piece)
        yield piece
    if found.hexdigest() != digest:
        raise OSError("the file has changed")
