"""What a kernel of the loop IR becomes: calls of CUDA functions and of cuBLAS, in order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.symbolic import Length


class Setting(NamedTuple):
    """What decides a kernel's code, besides the kernel.

    `aligned` says of each operand whether it starts on 16 bytes. If `must_halt`, nothing may be
    stored once an index check has failed, which cuBLAS cannot be told.
    """

    aligned: tuple[bool, ...]
    must_halt: bool = False
    tf32: bool = False
    deterministic: bool = False

    @property
    def scratch(self) -> int:
        """The number of one more operand, for what a routine's calls hand to each other."""
        return len(self.aligned)

    def is_aligned(self, operand: int) -> bool:
        return operand == self.scratch or self.aligned[operand]


class Use(NamedTuple):
    """A pointer, `offset` bytes into an operand. `reach` has the bytes that are touched, counted
    from the pointer; it is None if the data decide, and then stands for the operand's buffer."""

    operand: int
    reach: range | None
    is_written: bool
    offset: int = 0


class Function(NamedTuple):
    """Its parameters are the status word of the call or null, some pointers, and some int64."""

    name: str
    source: str
    threads: int
    pointers: int
    numbers: int = 0


class Call(NamedTuple):
    function: Function
    blocks: int
    uses: tuple[Use, ...]
    numbers: tuple[int, ...] = ()


class Matrix(NamedTuple):
    """Column-major, with columns `leading` elements apart, and `step` from each to the next."""

    dtype: DType
    leading: int
    step: int
    is_transposed: bool = False


class Gemm(NamedTuple):
    """`c = a b`, `batch` times over: a is m by k and b is k by n, once they are transposed."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrix
    b: Matrix
    c: Matrix
    tf32: bool
    uses: tuple[Use, ...]


class Routine(NamedTuple):
    calls: list[Call | Gemm]
    scratch_bytes: int = 0


def exact(lengths: Iterable[Length]) -> tuple[int, ...]:
    """The gpu transformer leaves no length free, so those of its plans are numbers."""
    return tuple(map(int, lengths))


def points(extents: Iterable[Length]) -> int:
    """How many points loops of these extents have."""
    return math.prod(exact(extents))


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def power_of_two_from(x: int) -> int:
    """The least that is not below `x`."""
    return 1 << max(x - 1, 0).bit_length()
