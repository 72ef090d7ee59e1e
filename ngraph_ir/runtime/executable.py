"""What compiling gives: plain data, with no op, address or count of threads in it."""

from __future__ import annotations

from typing import NamedTuple

from ngraph_ir.runtime.formulas import Formula
from ngraph_ir.runtime.memory import Array, DType


class Tensor(NamedTuple):
    """`shape` says where its lengths are in the table, and `description` names it in an error."""

    shape: slice
    dtype: DType
    description: str


class Executable(NamedTuple):
    """`formula` gives the words of `table` that `patched` lists, from the free lengths.

    `slots` has the slot of each constant and each state tensor. `index_bytes` has the size of an
    index for the offset of each check, and `host_calls` the operands for that of each host call.
    `first_write` is the offset of the first step that changes state, or of the end.
    """

    table: Array
    formula: Formula
    patched: tuple[int, ...]
    constants: dict[int, Array]
    slots: dict[tuple[str, int], int]
    results: tuple[Tensor, ...]
    index_bytes: dict[int, int]
    host_calls: dict[int, tuple[Tensor, ...]]
    first_write: int


class SiteCode(NamedTuple):
    """A variant of the kernel whose site begins at `word`, for the lengths that pass the guards of
    `measure`. `packed` is the constant that it reads in a form of its own."""

    word: int
    code: bytes
    measure: Formula
    packed: Array | None
