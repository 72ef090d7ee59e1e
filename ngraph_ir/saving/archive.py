"""State alone, as an .npz file: one array for each tensor, under its name.

What an array cannot say stands in the zip comments, so NumPy sees nothing but the arrays.
"""

from __future__ import annotations

import json
import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ngraph_ir.op_graph.axes import Axis, DerivedAxis, FlattenedAxis, GeneratedName
from ngraph_ir.op_graph.dtypes import FLOAT32, Array, DType, is_bfloat16, named
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.places import place_of
from ngraph_ir.saving.atomic import replacing
from ngraph_ir.saving.codecs import expect
from ngraph_ir.saving.errors import SavedFileError, decoding, foreign, require_version
from ngraph_ir.saving.state import stored_key

VERSION = 2

_VERSION_KEY = "ngraph_ir.version"
_ZIP_MAGIC = b"PK"
# Of one tensor, since a zip comment has at most 64 KiB.
_MAX_PATHS = 64


class Member(NamedTuple):
    """A stored array. `axes` has None for each axis whose name is not to be compared.

    `paths` are its names before repeats are numbered. Only format 2 says what `is_variable`.
    """

    key: str
    paths: tuple[str, ...]
    axes: tuple[str | None, ...]
    shape: tuple[int, ...]
    dtype: DType
    is_variable: bool = False


def given_name(axis: Axis) -> str | None:
    """The name of an axis, unless any of it was generated."""
    named = axis._namesake if isinstance(axis, DerivedAxis) else axis
    if isinstance(named, FlattenedAxis):
        return None if None in map(given_name, named.axes) else axis.name
    return None if isinstance(axis.name, GeneratedName) else axis.name


def write_archive(
    path: str, state: Mapping[str, Op], values: Mapping[Op, Array], key: int | None, compress: bool
) -> None:
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, tensor in state.items():
            value, axes = values[tensor], [given_name(axis) for axis in tensor.axes]
            info = zipfile.ZipInfo(name.replace("\0", "\\0") + ".npy")
            info.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            notes = {
                "paths": place_of(tensor).paths[:_MAX_PATHS],
                "kind": tensor._storage_kind,
                "axes": axes,
                "dtype": value.dtype.name,
            }
            info.comment = json.dumps(notes).encode()
            # NumPy's format has no bfloat16, and float32 holds it exactly.
            stored = np.asarray(value, FLOAT32 if is_bfloat16(value.dtype) else None, order="C")
            with archive.open(info, "w", force_zip64=True) as stream:
                npy.write_array(stream, stored, allow_pickle=False)
        closing = {_VERSION_KEY: VERSION, "random_key": key, "checksum": _checksum(archive, key)}
        archive.comment = json.dumps(closing).encode()


def _checksum(archive: zipfile.ZipFile, key: int | None) -> int:
    """Of the comments, which zip's own checksums leave out."""
    comments = [info.comment for info in archive.infolist()]
    return zlib.crc32(b"".join([json.dumps(key).encode(), *comments]))


class OpenArchive:
    """`members` come from the headers alone. `is_plain` says that NumPy wrote the file."""

    def __init__(self, path: str, archive: zipfile.ZipFile) -> None:
        self.path = path
        self._archive = archive
        infos = archive.infolist()
        self.is_plain = not archive.comment and not any(info.comment for info in infos)
        self.version = 0
        self.random_key = None if self.is_plain else self._read_comment()
        if strangers := [info.filename for info in infos if not info.filename.endswith(".npy")]:
            detail = f"it is a zip archive that holds {strangers[0]!r}, not only arrays"
            raise SavedFileError(path, "foreign", detail)
        self.members = [self._member(info) for info in infos]

    def array(self, member: Member) -> Array:
        with self._stream(f"{member.key}.npy") as stream:
            return npy.read_array(stream, allow_pickle=False).astype(member.dtype, copy=False)

    def _read_comment(self) -> int | None:
        comment = self._archive.comment
        opening = json.dumps({_VERSION_KEY: 0}).encode().removesuffix(b"0}")
        if not opening.startswith(comment[: len(opening)]):
            raise SavedFileError(self.path, "foreign", "it is a zip archive of another program")
        if not comment.endswith(b"}"):
            raise SavedFileError(self.path, "truncated", "it ends within its closing comment")
        with decoding(self.path, "its comment"):
            notes = json.loads(comment)
            require_version(self.path, notes[_VERSION_KEY], VERSION)
            self.version = notes[_VERSION_KEY]
            if notes["checksum"] != _checksum(self._archive, notes["random_key"]):
                raise ValueError("it does not match its checksum")
            return stored_key(notes["random_key"])

    def _member(self, info: zipfile.ZipInfo) -> Member:
        key = info.filename.removesuffix(".npy")
        if info.header_offset < 0:
            raise SavedFileError(self.path, "damaged", "its table of contents points outside it")
        with self._stream(info.filename) as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, _, dtype = read(stream)
            if dtype.hasobject:
                raise SavedFileError(self.path, "foreign", f"{key!r} is pickled, not an array")
            if stream.tell() + math.prod(shape) * dtype.itemsize != info.file_size:
                raise ValueError(f"its size does not fit the shape {shape}")
            dtype = dtype.newbyteorder("=")
            if self.is_plain:
                return Member(key, (key,), (None,) * len(shape), shape, dtype)
            notes = json.loads(info.comment)
            if notes["dtype"] == "bfloat16" and dtype == FLOAT32:
                dtype = named("bfloat16")
            axes = tuple(name for name, _ in zip(notes["axes"], shape, strict=True))
            if self.version == 1:
                return Member(key, (expect(notes["name"], str),), axes, shape, dtype)
            first, *others = (expect(path, str) for path in expect(notes["paths"], list))
            return Member(key, (first, *others), axes, shape, dtype, notes["kind"] == "variable")

    @contextmanager
    def _stream(self, filename: str) -> Iterator[Any]:
        with decoding(self.path, repr(filename)):
            try:
                with self._archive.open(filename) as stream:
                    yield stream
            except _UNREADABLE as error:
                raise ValueError(str(error)) from error


# What zipfile raises for bad data; RuntimeError covers encryption and unknown methods.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)


@contextmanager
def open_archive(path: str) -> Iterator[OpenArchive]:
    with open(path, "rb") as file:
        start = file.read(64)
        if not _ZIP_MAGIC.startswith(start[:2]):
            raise foreign(path, start, "an .npz file")
        if not zipfile.is_zipfile(file):
            detail = "its table of contents is missing" if start else "it is empty"
            raise SavedFileError(path, "truncated", detail)
        try:
            archive = zipfile.ZipFile(file)
        except (*_UNREADABLE, ValueError) as error:
            raise SavedFileError(path, "damaged", str(error)) from None
        with archive:
            yield OpenArchive(path, archive)
