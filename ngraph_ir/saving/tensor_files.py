"""Reads a safetensors file in place. The library checks its header, but would copy each tensor."""

from __future__ import annotations

import json
import os
from typing import Any, BinaryIO

import numpy as np

from ngraph_ir.op_graph.dtypes import BOOL, NAMES, Array, DType, named, short_name
from ngraph_ir.op_graph.mapped import mapped_bytes
from ngraph_ir.saving.errors import SavedFileError, decoding, foreign

# The format's own limit.
MAX_HEADER_BYTES = 100_000_000

_LENGTH_BYTES = 8
_NUMPY_TYPES = {
    **{short_name(named(name)).upper(): name for name in NAMES if name != "bfloat16"},
    "C64": "complex64",
}
_ML_TYPES = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}


class TensorFile:
    """`entries` describe the tensors, by name. `expected` says in an error what was wanted."""

    def __init__(self, path: str, expected: str) -> None:
        from safetensors import SafetensorError, safe_open

        self.path = path
        with open(path, "rb") as file:
            self.entries = _header(path, file, expected)
            start = file.tell()
            self._data = mapped_bytes(file)[start:]
        self.metadata: dict[str, str] = self.entries.pop("__metadata__", None) or {}
        with decoding(path, "its header"):
            end = max((each["data_offsets"][1] for each in self.entries.values()), default=0)
            if (size := len(self._data)) < end:
                detail = f"it has {start + size:,} of {start + end:,} bytes"
                raise SavedFileError(path, "truncated", detail)
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise SavedFileError(path, "damaged", str(error)) from None

    def tensor(self, key: str) -> Array:
        """A read-only view of the file."""
        if key not in self.entries:
            raise SavedFileError(self.path, "damaged", f"it lacks the tensor {key!r}")
        entry = self.entries[key]
        dtype, stored = self._dtype(key), self._data[slice(*entry["data_offsets"])]
        if dtype == BOOL and stored.max(initial=0) > 1:
            raise SavedFileError(self.path, "damaged", f"{key!r} has bools other than 0 and 1")
        with decoding(self.path, repr(key)):
            return stored.view(dtype).reshape(entry["shape"])

    def _dtype(self, key: str) -> DType:
        code = self.entries[key]["dtype"]
        if code in _NUMPY_TYPES:
            return named(_NUMPY_TYPES[code])
        if code not in _ML_TYPES:
            detail = f"{key!r} has the type {code}, which is not read as an array"
            raise SavedFileError(self.path, "foreign", detail)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, _ML_TYPES[code]))


def _header(path: str, file: BinaryIO, expected: str) -> dict[str, Any]:
    start, size = file.read(64), os.fstat(file.fileno()).st_size
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if length > MAX_HEADER_BYTES or start[_LENGTH_BYTES : _LENGTH_BYTES + 1] not in (b"", b"{"):
        raise foreign(path, start, expected)
    if size < _LENGTH_BYTES + length:
        detail = f"it ends after {size:,} bytes, within its header" if size else "it is empty"
        raise SavedFileError(path, "truncated", detail)
    file.seek(_LENGTH_BYTES)
    with decoding(path, "its header"):
        return json.loads(file.read(length))
