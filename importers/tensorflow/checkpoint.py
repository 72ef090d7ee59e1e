"""Reads a checkpoint: a sorted table in `PREFIX.index` that points into `PREFIX.data-*` files."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import google_crc32c
import numpy as np

from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.protos import Message, read_file, read_varint, require_content
from ngraph_ir.importers.tensorflow.schema import SCHEMA
from ngraph_ir.importers.tensorflow.tensors import DataType, shape_of
from ngraph_ir.op_graph.dtypes import Array

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Checkpoint:
    """Tensors by key. Only those that are asked for are read."""

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.prefix = os.fspath(prefix)
        self._index = f"{self.prefix}.index"
        if not Path(self._index).is_file():
            if Path(self.prefix).is_file():
                raise ModelFileError(
                    f"{self.prefix} has no .index file, so it is no checkpoint, or one in the "
                    "format of TensorFlow 0.11\n  hint: save it again with tf.train.Saver"
                )
            raise ModelFileError(f"the checkpoint lacks its index, {self._index}")
        self._entries = _table(read_file(self._index), self._index)
        if b"" not in self._entries:
            raise ModelFileError(f"{self._index} is damaged: it has no header")
        header = self._parsed("BundleHeaderProto", self._entries[b""])
        if header.endianness:
            raise ModelFileError(f"{self._index} was written on a big-endian machine")
        self._shards = header.num_shards

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def read(self, key: str) -> Array:
        entry = self._entry(key.encode(), key)
        if not entry.slices:
            return self._array(entry, key)
        shape = self._shape(entry, key)
        parts = [self._entry(_slice_key(key, each.extent), key) for each in entry.slices]
        arrays = [self._array(part, key) for part in parts]
        if sum(array.size for array in arrays) != math.prod(shape):
            raise ModelFileError(f"{self._index} is damaged: the parts of {key!r} do not fill it")
        whole = np.zeros(shape, arrays[0].dtype)
        for each, array in zip(entry.slices, arrays, strict=True):
            starts = zip(each.extent, array.shape, strict=True)
            whole[tuple(slice(extent.start, extent.start + n) for extent, n in starts)] = array
        return whole

    def object_keys(self) -> list[list[str]]:
        """The keys of each object of a TensorFlow 2 checkpoint, in the order of its graph."""
        if _OBJECT_GRAPH not in self:
            return []
        entry = self._entry(_OBJECT_GRAPH.encode(), _OBJECT_GRAPH)
        stored = self._bytes(entry, _OBJECT_GRAPH).tobytes()
        # A string is its length, a checksum of four bytes, and then its content. The entry's own
        # checksum takes the length as 32 bits.
        length, start = read_varint(stored, 0)
        self._verify(entry, _OBJECT_GRAPH, (length % 2**32).to_bytes(4, "little") + stored[start:])
        graph = self._parsed("TrackableObjectGraph", stored[start + 4 :])
        return [[each.checkpoint_key for each in node.attributes] for node in graph.nodes]

    def _parsed(self, name: str, data: bytes) -> Message:
        return SCHEMA.parse_binary(name, data, self._index)

    def _entry(self, stored_key: bytes, key: str) -> Message:
        if stored_key not in self._entries:
            raise ModelFileError(f"the checkpoint {self.prefix} lacks the variable {key!r}")
        return self._parsed("BundleEntryProto", self._entries[stored_key])

    def _shape(self, entry: Message, key: str) -> tuple[int, ...]:
        shape = shape_of(entry.shape)
        if shape is None or None in shape:
            raise ModelFileError(f"{self._index} is damaged: {key!r} has no definite shape")
        return tuple(dim.size for dim in entry.shape.dim)

    def _array(self, entry: Message, key: str) -> Array:
        shape, dtype = self._shape(entry, key), DataType(entry.dtype).dtype
        if math.prod(shape) * dtype.itemsize != entry.size:
            raise ModelFileError(
                f"{self._index} is damaged: the {entry.size} bytes of {key!r} "
                f"do not fit its shape {shape}"
            )
        data = self._bytes(entry, key)
        self._verify(entry, key, data)
        return data.view(dtype).reshape(shape)

    def _verify(self, entry: Message, key: str, data: Array | bytes) -> None:
        if _checksum(data) != entry.crc32c:
            raise ModelFileError(
                f"{self._shard(entry)} is damaged, or belongs to another checkpoint: "
                f"the checksum of {key!r} does not match"
            )

    def _shard(self, entry: Message) -> Path:
        return Path(f"{self.prefix}.data-{entry.shard_id:05}-of-{self._shards:05}")

    def _bytes(self, entry: Message, key: str) -> Array:
        shard = self._shard(entry)
        if not shard.is_file():
            raise ModelFileError(f"the checkpoint lacks {shard}, which holds {key!r}")
        if shard.stat().st_size < 1024 and (head := read_file(shard)).startswith(b"version "):
            require_content(head, str(shard))
        if min(entry.offset, entry.size) < 0 or entry.offset + entry.size > shard.stat().st_size:
            raise ModelFileError(f"{shard} is truncated: it ends before the data of {key!r}")
        return np.fromfile(shard, np.uint8, entry.size, offset=entry.offset)


def _checksum(data: Array | bytes) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    crc = int(google_crc32c.value(data))
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def _table(data: bytes, origin: str) -> dict[bytes, bytes]:
    """The entries of a LevelDB table: a footer, which locates a block that locates the others."""
    require_content(data, origin)
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ModelFileError(f"{origin} is truncated, or is not a checkpoint's index")
    footer = data[-_FOOTER_BYTES:]
    _, at = read_varint(footer, read_varint(footer, 0)[1])
    entries: dict[bytes, bytes] = {}
    for _, handle in _block(data, footer[at:], origin):
        for key, value in _block(data, handle, origin):
            if key in entries:
                raise ModelFileError(f"{origin} is damaged: it lists {key!r} twice")
            entries[key] = value
    return entries


def _block(data: bytes, handle: bytes, origin: str) -> Iterator[tuple[bytes, bytes]]:
    """Keys and values. A key stores only what differs from the key before it."""
    start, at = read_varint(handle, 0)
    end = start + read_varint(handle, at)[0]
    if not start + 4 <= end < len(data) or data[end] != 0:
        raise ModelFileError(f"{origin} is damaged: a block is misplaced or compressed")
    if _checksum(data[start : end + 1]).to_bytes(4, "little") != data[end + 1 : end + 5]:
        raise ModelFileError(f"{origin} is damaged: the checksum of a block does not match")
    end -= 4 * (int.from_bytes(data[end - 4 : end], "little") + 1)
    key, at = b"", start
    while at < end:
        shared, at = read_varint(data, at)
        own, at = read_varint(data, at)
        size, at = read_varint(data, at)
        if at + own + size > end:
            raise ModelFileError(f"{origin} is damaged: an entry runs past its block")
        key = key[:shared] + data[at : at + own]
        at += own + size
        yield key, data[at - size : at]


def _slice_key(name: str, extents: Sequence[Message]) -> bytes:
    """The key of one part of a partitioned variable, in an encoding that keeps numbers in order."""
    key = b"\0" + name.encode() + b"\0\1" + bytes([1, len(extents)])
    for extent in extents:
        for number in extent.start, extent.length if extent.HasField("length") else -1:
            size = max(number, ~number).bit_length() // 7 + 1
            leading_ones = (1 << 8 * size) - (1 << 7 * size)
            key += (number % (1 << 8 * size) ^ leading_ones).to_bytes(size, "big")
    return key
