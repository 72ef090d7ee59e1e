"""What compiling gives: plain data, with no op, address or count of threads in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import INT64, Array, DType
from ngraph_ir.op_graph.ops.indexing import CheckedIndex
from ngraph_ir.op_graph.ops.leaves import filled
from ngraph_ir.op_graph.origin import Origin
from ngraph_ir.op_graph.source import SourceLine
from ngraph_ir.op_graph.symbolic import Formula
from ngraph_ir.transformers.cpu.kernel_cache import CompiledKernel


class SiteRecord(NamedTuple):
    """`word` is where it begins in the table. `constants` has the number and the byte offset of
    the constant that each packable operand is."""

    word: int
    kernel: CompiledKernel
    constants: tuple[tuple[int, int, int], ...]


class Tensor(NamedTuple):
    """`shape` says where its lengths are in the table, and `description` names it in an error."""

    shape: slice
    dtype: DType
    description: str


class IndexCheck(NamedTuple):
    """The error of a check that has failed. The axis of `guard` has only a name."""

    guard: CheckedIndex
    dtype: DType
    line: SourceLine

    def fail(self, indices: bytes, length: int) -> NoReturn:
        guard = self.guard.with_axes(lambda axis: Axis(length, axis.name))
        with Origin(self.line, {}):
            guard.check(filled(0, INT64), np.frombuffer(indices, self.dtype))
        raise AssertionError("a native index check failed on valid indices")


@dataclass(frozen=True)
class Executable:
    """`formula` gives the words of `table` that `patched` lists, from the free lengths.

    `slots` has the slot of each constant and each state tensor. `checks` are by the offsets of
    their steps, and `first_write` is that of the first step that changes state, or of the end.
    """

    table: Array
    formula: Formula
    patched: tuple[int, ...]
    sites: tuple[SiteRecord, ...]
    constants: tuple[Array, ...]
    slots: dict[tuple[str, int], int]
    results: tuple[Tensor, ...]
    # The largest tensor in the arena, to name if that cannot be allocated.
    largest: Tensor | None
    checks: dict[int, IndexCheck]
    first_write: int
