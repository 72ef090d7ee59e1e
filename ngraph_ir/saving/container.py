"""The safetensors file around a graph: its version, its checksums and its tensors."""

from __future__ import annotations

import json
import os
import re
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import Array, as_dtype, named
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.errors import SavedFileError, decoding, foreign, require_version

VERSION = 2
# The safetensors format's own limit. The graph is part of the header.
MAX_HEADER_BYTES = 100_000_000

_VERSION_KEY = "ngraph_ir.version"
_GRAPH_KEY = "ngraph_ir.graph"
_CHECKSUMS_KEY = "ngraph_ir.checksums"
_LENGTH_BYTES = 8


def write_file(path: str, graph: Any, tensors: Mapping[str, Array]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    arrays = {key: np.asarray(array, order="C") for key, array in tensors.items()}
    text = json.dumps(graph, separators=(",", ":"), allow_nan=False)
    checksums = {
        "graph": zlib.crc32(text.encode()),
        "tensors": {key: _checksum(array) for key, array in arrays.items()},
    }
    metadata = {_VERSION_KEY: str(VERSION), _GRAPH_KEY: text, _CHECKSUMS_KEY: json.dumps(checksums)}
    # A tensor's entry holds its key, its shape, and under 100 bytes besides.
    entries = sum(len(json.dumps([key, array.shape])) + 100 for key, array in arrays.items())
    if (size := len(json.dumps(metadata)) + entries) > MAX_HEADER_BYTES:
        raise GraphError(
            f"cannot save: the graph takes {size:,} bytes as text, and the limit is "
            f"{MAX_HEADER_BYTES:,}\n  hint: write long loops with ng.scan, or save the state "
            "alone with nn.Saver"
        )
    with replacing(path) as partial:
        try:
            # Early versions of the library write a broken header if there is no tensor.
            save_file(arrays or {"none": np.zeros(0, np.uint8)}, partial, metadata)
        except SafetensorError as error:
            # The library gives the system's error only as text.
            code = re.search(r"(?:os error|code:) (\d+)", str(error))
            if code is None:
                raise
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error


class OpenFile:
    """`graph` is the parsed JSON. Tensors are read and checked when they are asked for."""

    def __init__(self, path: str, handle: Any) -> None:
        self.path = path
        self._handle = handle
        self._in_use: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
        metadata = handle.metadata() or {}
        if _VERSION_KEY not in metadata:
            detail = "it is a safetensors file with no graph in it, so ng.save did not write it"
            raise SavedFileError(path, "foreign", detail)
        with decoding(path, "its header"):
            self.version = int(metadata[_VERSION_KEY])
            require_version(path, self.version, VERSION)
            self._checksums = json.loads(metadata[_CHECKSUMS_KEY])
            if zlib.crc32(metadata[_GRAPH_KEY].encode()) != self._checksums["graph"]:
                raise SavedFileError(path, "damaged", "the graph does not match its checksum")
            self.graph = json.loads(metadata[_GRAPH_KEY])

    def tensor(self, key: str) -> Array:
        from safetensors import SafetensorError

        if (array := self._in_use.get(key)) is not None:
            return array
        try:
            if self._handle.get_slice(key).get_dtype() == "BF16":
                named("bfloat16")  # NumPy knows the type only once this has imported it.
            array = self._handle.get_tensor(key)
        except SafetensorError as error:
            raise SavedFileError(self.path, "damaged", str(error)) from None
        if _checksum(array) != self._checksums["tensors"][key]:
            raise SavedFileError(self.path, "damaged", f"{key!r} does not match its checksum")
        array = self._in_use[key] = array.view(as_dtype(array.dtype))
        array.flags.writeable = False
        return array


@contextmanager
def open_file(path: str) -> Iterator[OpenFile]:
    from safetensors import SafetensorError, safe_open

    _require_header(path)
    try:
        handle = safe_open(path, "numpy")
    except SafetensorError as error:
        _require_data(path)
        raise SavedFileError(path, "damaged", str(error)) from None
    with handle:
        yield OpenFile(path, handle)


def _checksum(array: Array) -> int:
    kind = f"{array.dtype.name}{list(array.shape)}"
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(kind.encode()))


def _require_header(path: str) -> None:
    with open(path, "rb") as file:
        start = file.read(64)
    size, header = os.path.getsize(path), int.from_bytes(start[:_LENGTH_BYTES], "little")
    if header > MAX_HEADER_BYTES or start[_LENGTH_BYTES : _LENGTH_BYTES + 1] not in (b"", b"{"):
        raise foreign(path, start, "a saved graph")
    if size < _LENGTH_BYTES + header:
        detail = f"it ends after {size:,} bytes, within its header" if size else "it is empty"
        raise SavedFileError(path, "truncated", detail)


def _require_data(path: str) -> None:
    """Tells a file that ends early from the others that the library refuses."""
    with open(path, "rb") as file, decoding(path, "its header"):
        header = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
        header.pop("__metadata__", None)
        whole = file.tell() + max((each["data_offsets"][1] for each in header.values()), default=0)
        if (size := os.path.getsize(path)) < whole:
            raise SavedFileError(path, "truncated", f"it has {size:,} of {whole:,} bytes")
