"""Writes the file of weights: a header, and then blocks that each begin on a cache line."""

from __future__ import annotations

import hashlib
from enum import IntEnum
from typing import BinaryIO, NamedTuple

import numpy as np

from ngraph_ir.op_graph.dtypes import UINT64, Array
from ngraph_ir.op_graph.mapped import release
from ngraph_ir.runtime.memory import ALIGNMENT

MAGIC, FORMAT = int.from_bytes(b"NGRAPHWT", "little"), 1
# The checksum adds up the words after the header, each mixed with its position in a way that can
# be undone. So a change to one word always shows. The factor is 2^64 over the golden ratio.
MIXING_FACTOR, MIXING_SHIFT = 0x9E3779B97F4A7C15, 32
_CHUNK_BYTES = 2**18


class Field(IntEnum):
    """The words of the header. Zeros fill the rest of its cache line, and are summed too."""

    MAGIC = 0
    FORMAT = 1
    BYTES = 2
    CHECKSUM = 3


class Seal(NamedTuple):
    """What the object knows of its weights."""

    nbytes: int
    checksum: int


class WeightsWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._checksum = file, 0
        self._offsets: dict[bytes, int] = {}
        self.nbytes = file.write(bytes(8 * len(Field)))
        self._write(bytes(ALIGNMENT - self.nbytes))

    def append(self, array: Array) -> int:
        """Gives the offset of a new block."""
        offset, content = self.nbytes, _content(array)
        for at in range(0, len(content), _CHUNK_BYTES):
            chunk = content[at : at + _CHUNK_BYTES].tobytes()
            self._write(chunk + bytes(-len(chunk) % ALIGNMENT))
        release(array)
        return offset

    def shared(self, array: Array, digest: bytes | None = None) -> int:
        """Gives the offset of the one block with these bytes."""
        if (digest := digest or digest_of(array)) not in self._offsets:
            self._offsets[digest] = self.append(array)
        return self._offsets[digest]

    def finish(self) -> Seal:
        self._file.seek(0)
        self._file.write(np.array([MAGIC, FORMAT, self.nbytes, self._checksum], "<u8").tobytes())
        return Seal(self.nbytes, self._checksum)

    def _write(self, chunk: bytes) -> None:
        words, first = np.frombuffer(chunk, UINT64), self.nbytes // 8
        x = np.arange(first, first + len(words), dtype=UINT64) * np.uint64(MIXING_FACTOR) + words
        x = (x ^ x >> np.uint64(MIXING_SHIFT)) * np.uint64(MIXING_FACTOR)
        x ^= x >> np.uint64(MIXING_SHIFT)
        self._checksum = (self._checksum + int(x.sum())) % 2**64
        self.nbytes += self._file.write(chunk)


def digest_of(array: Array) -> bytes:
    return hashlib.sha256(_content(array).data).digest()


def _content(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
