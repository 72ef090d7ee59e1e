"""Finds a model, and tells its format from its content."""

from __future__ import annotations

import errno
import importlib
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from ngraph_ir.collector import collector_paused
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.model_files import ModelFiles
from ngraph_ir.importers.opened import OpenedModel
from ngraph_ir.importers.protos import (
    HEAD_BYTES,
    first_text_field,
    is_text,
    message_type,
    read_file,
    require_content,
)

# Each has a module `loading`, with `recognises(source)` and `load(source, ...)`.
_FORMATS = ("tensorflow", "onnx", "caffe2")
_OWN_OPTIONS = {
    "init": ("caffe2", "Caffe2 nets"),
    "signature": ("tensorflow", "TensorFlow models"),
    "checkpoint": ("tensorflow", "TensorFlow models"),
}
_KINDS = "an ONNX model, a TensorFlow graph or a Caffe2 net"
_MODEL_SUFFIXES = (".onnx", ".pb", ".pbtxt", ".meta")
_SIGNATURES = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras file",
    b"\x1f\x8b": "compressed with gzip",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
}


@collector_paused()
def open_model(source: Any, files: ModelFiles | None = None, **options: Any) -> OpenedModel:
    """It may still have unsupported ops, or miss tensors. `files` are those of an ONNX file."""
    format = "onnx" if files and files.has_copies else format_of(source)
    if format is None and _is_path(source) and Path(source).is_dir():
        source = _model_in(Path(source))
        format = format_of(source)
    if format is None:
        raise _refusal(source)
    for name, (owner, kind) in _OWN_OPTIONS.items():
        if format != owner and options.pop(name, None) is not None:
            raise ValueError(f"{name}= is for {kind}, and {_origin(source)} is not one")
    return _loader(format).load(files if files and format == "onnx" else source, **options)


def _loader(format: str) -> ModuleType:
    return importlib.import_module(f"ngraph_ir.importers.{format}.loading")


def is_safetensors(source: Any) -> bool:
    """Whether it is such a file. Its first bytes are a length, which may look like a message."""
    is_file = _is_path(source) and Path(source).is_file()
    return is_file and read_file(source, 10)[4:] == b'\0\0\0\0{"'


def format_of(source: object) -> str | None:
    if is_safetensors(source):
        return None
    # Asking a format imports it, so a file's name says which to ask first.
    is_named = isinstance(source, str | os.PathLike) and Path(source).suffix == ".onnx"
    formats = ("onnx", *_FORMATS) if is_named else _FORMATS
    return next((format for format in formats if _loader(format).recognises(source)), None)


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _origin(source: Any) -> str:
    return os.fspath(source) if _is_path(source) else "the data"


def _model_in(folder: Path) -> Path:
    from ngraph_ir.importers.caffe2.files import is_init_net

    files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."]
    models = [path for path in files if format_of(path)]
    # A net's text form often stands beside its binary one.
    found = [
        path
        for path in models
        if not is_init_net(path)
        and not (path.suffix == ".pbtxt" and path.with_suffix(".pb") in models)
    ]
    if len(found) > 1:
        names = ", ".join(path.name for path in found)
        raise ModelFileError(f"{folder} holds several models: {names}\n  hint: name one of them")
    # If there is no model, opening a file that looks like one tells what is wrong with it.
    found += [path for path in files if path.suffix in _MODEL_SUFFIXES and path not in models]
    if not (found := found + models):
        raise ModelFileError(f"{folder} holds no model: no file in it is {_KINDS}")
    return found[0]


def _refusal(source: Any) -> Exception:
    """Why no format takes `source`."""
    if _is_path(source):
        if not Path(source).exists():
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(source))
        head = read_file(source, HEAD_BYTES)
    elif isinstance(source, bytes | bytearray | memoryview):
        head = bytes(source[:HEAD_BYTES])
    else:
        given = message_type(source) or type(source).__name__
        return TypeError(f"expected a path, or {_KINDS}, not a {given}")
    require_content(head, _origin(source))
    if (kind := _foreign_kind(head)) is None:
        return ModelFileError(
            f"{_origin(source)} is a foreign or truncated file, not {_KINDS}: "
            f"it begins with {head[:16]!r}"
        )
    return ModelFileError(f"{_origin(source)} is a foreign file, not {_KINDS}: it is {kind}")


def _foreign_kind(head: bytes) -> str | None:
    if head[8:10] == b'{"':
        return "a safetensors file\n  hint: ng.load reads those that ng.save wrote"
    if is_text(head) and head.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
        return "a web page\n  hint: download the file that the page links to"
    if is_text(head) and first_text_field(head) and b"\nlayer" in head:
        return "a net of the first Caffe"
    return next((kind for start, kind in _SIGNATURES.items() if head.startswith(start)), None)
