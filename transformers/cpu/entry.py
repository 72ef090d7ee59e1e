"""How the runtime calls a kernel: `kernel(slots, operands, site, begin, end, scratch)`.

A kernel's work is a row of items, of which each call does those from `begin` up to `end`.
`operands` has a slot number and a byte offset for each operand, and `slots` their addresses.
`site` has the free lengths and the packed constant. `scratch` belongs to the calling thread.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.lengths import ENDLESS
from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint, scaled
from ngraph_ir.op_graph.symbolic.atoms import Atom
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.runtime.tables import KERNEL, Site
from ngraph_ir.transformers.cpu.builder import Function, Module
from ngraph_ir.transformers.cpu.values import POINTER, Value

PREPACK = "prepack"
PREPACK_SCRATCH_BYTES = 3 * 2**20


class Work(NamedTuple):
    """`cycles` is an estimate for all items. Runs of fewer than `grain` items waste work.

    With `prepacked_bytes`, the kernel reads a block of that size, which the function `prepack`
    must have filled. That is called like a kernel, but only once.
    """

    items: Length
    cycles: Length
    scratch_bytes: Length
    grain: Length = 1
    prepacked_bytes: int = 0


def growing_with(points: Length, typical_cycles: float) -> Length:
    """An estimate for any lengths, from the one for their hints."""
    if isinstance(points, int):
        return int(min(typical_cycles, ENDLESS))
    return scaled(points, min(typical_cycles / hint(points), 2**30 + 0.5))


class KernelEntry:
    """`constants` are the operands that never change, and `symbols` the free lengths."""

    def __init__(
        self,
        module: Module,
        name: str = KERNEL,
        constants: Container[int] = (),
        symbols: Sequence[Atom] = (),
        more: int = 0,
    ) -> None:
        """The function takes so many `more` integers."""
        self.constants = constants
        dtypes = POINTER, POINTER, POINTER, INT64, INT64, POINTER, *[INT64] * more
        self.fn = fn = Function(module, name, [(dtype, 1) for dtype in dtypes], private=False)
        self._slots, self._operands, self._site, self.begin, self.end, self._scratch = fn.args[:6]
        self.scratch_bytes: Length = 0
        self.touched: set[int] = set()
        self._symbols = symbols
        fn.read_symbols(symbols, self._site, Site.LENGTHS)

    def for_prepacking(self) -> KernelEntry:
        return KernelEntry(self.fn.module, PREPACK, symbols=self._symbols)

    def operand(self, number: int) -> Value:
        return place(self._slots, self._operands, 2 * number)

    def prepacked(self) -> Value:
        return self.fn.word(self._site, Site.PACKED, POINTER)

    def reserve(self, nbytes: Length) -> Value:
        """A block of the thread's scratch memory."""
        start = self.scratch_bytes
        self.scratch_bytes += ceil_div(nbytes, ALIGNMENT) * ALIGNMENT
        return self._scratch.offset(start)

    def call_member(self, name: str, values: Sequence[Value]) -> None:
        self.fn.invoke(name, *self.fn.args, *values)


class MemberEntry(KernelEntry):
    """Of a function that does all its items for one tile of a group, and is told its `own` symbols.

    `starts` has, for each operand, one of the group's or else None for the group's scratch, and
    the bytes from there. Its own scratch follows the group's.
    """

    def __init__(
        self,
        group: KernelEntry,
        name: str,
        own: Sequence[Atom],
        starts: Sequence[tuple[int | None, Length]],
    ) -> None:
        super().__init__(group.fn.module, name, symbols=group._symbols, more=len(own))
        self.fn.know(dict(zip(own, self.fn.args[6:], strict=True)))
        self.begin, self.end = self.fn.index(0), Value(self.fn, INT64, 1, "%items")
        self._starts, self._shared = starts, self._scratch
        group.touched.update(operand for operand, _ in starts if operand is not None)
        self._scratch = self._shared.offset(group.scratch_bytes)

    def operand(self, number: int) -> Value:
        operand, nbytes = self._starts[number]
        return (self._shared if operand is None else super().operand(operand)).offset(nbytes)

    def do_all(self, items: Length) -> None:
        self.fn.name_length(self.end, items)


def place(slots: Value, words: Value, first: int) -> Value:
    """The address that two words name."""
    fn = slots.fn
    return fn.word(slots, fn.word(words, first), POINTER).offset(fn.word(words, first + 1))
