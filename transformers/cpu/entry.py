"""How the runtime calls a kernel: `kernel(slots, operands, begin, end, scratch)`.

A kernel's work is a row of items, of which each call does those from `begin` up to `end`.
`operands` has a slot number and a byte offset for each operand, and `slots` their addresses.
`scratch` belongs to the calling thread.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.values import POINTER, Value
from ngraph_ir.transformers.memory import ALIGNMENT

KERNEL, PREPACK = "kernel", "prepack"


class Work(NamedTuple):
    """`cycles` is an estimate for all items. Runs of fewer than `grain` items waste work.

    With `prepacked_bytes`, the kernel takes a block of that size as one more operand, which the
    function `prepack` must have filled. That is called like a kernel, but only once.
    """

    items: int
    cycles: float
    scratch_bytes: int
    grain: int = 1
    prepacked_bytes: int = 0


class KernelEntry:
    """`constants` are the operands that never change."""

    def __init__(self, module: Module, name: str = KERNEL, constants: Container[int] = ()) -> None:
        self.constants = constants
        kinds = [(dtype, 1) for dtype in (POINTER, POINTER, INT64, INT64, POINTER)]
        self.fn = Function(module, name, kinds, private=False)
        self._slots, self._operands, self.begin, self.end, self._scratch = self.fn.args
        self.scratch_bytes = 0

    def operand(self, number: int) -> Value:
        return place(self._slots, self._operands, 2 * number)

    def reserve(self, nbytes: int) -> Value:
        """A block of the thread's scratch memory."""
        start = self.scratch_bytes
        self.scratch_bytes += -(-nbytes // ALIGNMENT) * ALIGNMENT
        return self._scratch.offset(start)


def place(slots: Value, words: Value, first: int) -> Value:
    """The address that two words name."""
    fn = slots.fn
    return fn.word(slots, fn.word(words, first), POINTER).offset(fn.word(words, first + 1))
