"""The safetensors file around a graph: its version, its checksums and its tensors."""

from __future__ import annotations

import json
import os
import re
import weakref
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import Array, as_dtype
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.errors import SavedFileError, decoding, require_version
from ngraph_ir.saving.tensor_files import MAX_HEADER_BYTES, TensorFile

VERSION = 2

_VERSION_KEY = "ngraph_ir.version"
_GRAPH_KEY = "ngraph_ir.graph"
_CHECKSUMS_KEY = "ngraph_ir.checksums"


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

    def __init__(self, path: str) -> None:
        self.path = path
        self._file = TensorFile(path, "a saved graph")
        self._in_use: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
        metadata = self._file.metadata
        if _VERSION_KEY not in metadata:
            detail = (
                "it is a safetensors file with no graph in it, so ng.save did not write it\n"
                "  hint: ng.load_tensors reads its arrays"
            )
            raise SavedFileError(path, "foreign", detail)
        with decoding(path, "its header"):
            self.version = int(metadata[_VERSION_KEY])
            require_version(path, self.version, VERSION)
            self._checksums = json.loads(metadata[_CHECKSUMS_KEY])
            if zlib.crc32(metadata[_GRAPH_KEY].encode()) != self._checksums["graph"]:
                raise SavedFileError(path, "damaged", "the graph does not match its checksum")
            self.graph = json.loads(metadata[_GRAPH_KEY])

    def tensor(self, key: str) -> Array:
        if (array := self._in_use.get(key)) is not None:
            return array
        # A loaded graph does not depend on its file.
        array = self._file.tensor(key).copy()
        if _checksum(array) != self._checksums["tensors"][key]:
            raise SavedFileError(self.path, "damaged", f"{key!r} does not match its checksum")
        array = self._in_use[key] = array.view(as_dtype(array.dtype))
        array.flags.writeable = False
        return array


def _checksum(array: Array) -> int:
    kind = f"{array.dtype.name}{list(array.shape)}"
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(kind.encode()))
