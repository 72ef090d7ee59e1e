"""What every key covers: this compiler, the libraries under it, and the processor."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple

import numpy as np
from blake3 import blake3

# They generate code, fold constants or define imported ops. Importing them to ask takes too long.
_LIBRARIES = ("llvmlite", "ml_dtypes", "onnx", "scipy")
_PROCESSOR_FIELDS = (b"vendor_id", b"cpu family", b"model", b"flags", b"Features", b"CPU ")


def _sources(folder: str) -> Iterator[bytes]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            with open(entry, "rb", buffering=0) as file:
                yield file.read()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)


def _installed(name: str) -> bytes:
    """Its first file, and when that was put there."""
    spec = PathFinder.find_spec(name)
    if spec is None or spec.origin is None or not os.path.isfile(spec.origin):
        return b""
    with open(spec.origin, "rb") as file:
        return file.read() + str(int(os.stat(spec.origin).st_mtime)).encode()


def _processor() -> bytes:
    """As the kernel describes its first core, and as NumPy finds it, which an emulator changes."""
    try:
        with open("/proc/cpuinfo", "rb") as file:
            lines = list(itertools.takewhile(bytes.strip, file))
    except OSError:
        return os.urandom(16)  # What runs on an unknown processor is for this process alone.
    fields = [line for line in lines if line.startswith(_PROCESSOR_FIELDS)]
    return b"".join([*fields, repr(np.show_config("dicts").get("SIMD Extensions")).encode()])


def _compiler_digest() -> str:
    package = os.path.dirname(os.path.dirname(__file__))
    versions = f"{sys.version} {np.__version__}".encode()
    parts = [versions, *_sources(package), *map(_installed, _LIBRARIES), _processor()]
    return blake3(b"\0".join(parts)).hexdigest()


# It is taken at once, since an upgrade may change the files under a process that is running.
COMPILER = _compiler_digest()


class CodeOptions(NamedTuple):
    """The options of `cpu` that decide its code. Without an instruction set, it takes the best."""

    instruction_set: str | None
    winograd: bool

    @classmethod
    def of(cls, instruction_set: str | None = None, winograd: bool = True) -> CodeOptions:
        return cls(instruction_set or os.environ.get("NGRAPH_INSTRUCTION_SET") or None, winograd)

    def key(self, graph: str) -> str:
        """Of the programs of the graph with that digest."""
        return f"{COMPILER} {self} {graph}"
