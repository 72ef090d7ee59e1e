"""Text for the terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence

from ngraph_ir.importers.summary import TensorInfo
from ngraph_ir.op_graph.dtypes import Array


def type_text(tensor: TensorInfo | Array) -> str:
    """As in `float32[N, 3, ?, ?]`."""
    lengths = ("?" if length is None else str(length) for length in tensor.shape or ())
    shape = " of any shape" if tensor.shape is None else f"[{', '.join(lengths)}]"
    return f"{'tensor' if tensor.dtype is None else tensor.dtype}{shape}"


def type_rows(tensors: Mapping[str, TensorInfo] | Mapping[str, Array]) -> list[Sequence[str]]:
    return [(name, type_text(tensor)) for name, tensor in tensors.items()]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show(title: str, rows: Iterable[Sequence[str]]) -> None:
    cells = [[_harmless(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(title)
    for row in cells:
        print(f"  {'  '.join(map(str.ljust, row, widths))}".rstrip())


def cause_of(error: Exception) -> str:
    """One line, with the node that it comes from."""
    cause, *others = str(error).split("\n")
    return f"{others[0].strip()}: {cause}" if others and others[0].startswith("  node ") else cause


def warn(text: str) -> None:
    print(f"ngraph-ir: warning: {text}", file=sys.stderr)


def _harmless(text: str) -> str:
    """A name from a file must neither steer the terminal nor fail to encode."""
    encoding = sys.stdout.encoding or "utf-8"
    shown = text if text.isprintable() else repr(text)
    return shown.encode(encoding, "backslashreplace").decode(encoding)
