"""The names of the files that are written and read."""

from __future__ import annotations

import os
from typing import TypeAlias

FileName: TypeAlias = "str | os.PathLike[str]"

# Suffixes that promise a format. Ones such as .ckpt and .bin promise none.
_FORMATS = {
    *(".csv", ".html", ".json", ".parquet", ".tsv", ".txt", ".xml", ".yaml", ".yml"),
    *(".gz", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".pickle", ".pkl", ".tar", ".zip"),
    *(".gguf", ".keras", ".onnx", ".pb", ".pbtxt", ".pt", ".pth", ".safetensors", ".tflite"),
}


def expanded(path: FileName) -> str:
    return os.path.expanduser(os.fsdecode(path))


def suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def require_suffix(path: str, *allowed: str) -> None:
    """For a file whose suffix chooses its format."""
    if suffix(path) not in allowed:
        raise ValueError(f"cannot write {path}: its suffix is none of {', '.join(allowed)}")


def refuse_other_formats(path: str, own: str) -> None:
    """For a file that has the format of the suffix `own`, whatever it is called."""
    if suffix(path) in _FORMATS - {own}:
        raise ValueError(
            f"cannot write {path}: the file would be in the {own} format, not {suffix(path)}\n"
            f"  hint: name it {os.path.splitext(path)[0]}{own}"
        )
