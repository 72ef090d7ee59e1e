"""The values of a kernel's instructions at one point of its loop nest."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from ngraph_ir.op_graph.dtypes import INT64, is_float, widened
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Function
from ngraph_ir.transformers.cpu.conversions import cast
from ngraph_ir.transformers.cpu.entry import Entry
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vector_math import TRANSCENDENTAL
from ngraph_ir.transformers.loops.kernels import Access, Kernel

# The generators of loops work these out, or say when they happen.
_NOT_PURE = frozenset({"store", "add_to", "reduce", "hold", "recur", "product", "order"})
# With more of them than this, transcendental functions are called, which compiles much sooner.
_MAX_INLINED_FUNCTIONS = 10


class Scope:
    """Values that vary with the loop `vector` have its `lanes`; all others are scalars."""

    def __init__(self, entry: Entry, kernel: Kernel) -> None:
        self.fn = entry.fn
        self.kernel = kernel
        self.masks = kernel.loops_used()
        self.indices: dict[int, Position] = {}
        self.values: dict[int, Value] = {}
        self.vector: int | None = None
        self.lanes = Lanes()
        self._open = 0
        names = [instruction.name for instruction in kernel.instructions]
        self._calls_functions = sum(n in TRANSCENDENTAL for n in names) > _MAX_INLINED_FUNCTIONS
        used = {i.detail.operand for i in kernel.instructions if i.name in _ACCESSES}
        self._operands = {number: entry.operand(number) for number in sorted(used)}
        self.operand_count = len(used)

    def child(self) -> Scope:
        inner = copy.copy(self)
        inner.indices, inner.values = dict(self.indices), dict(self.values)
        return inner

    def at(self, loop: int, index: Position, lanes: Lanes | None = None) -> Scope:
        """Inside one more loop. With `lanes`, `index` is that of the first lane."""
        inner = self.child()
        inner.indices[loop] = index
        inner._open |= 1 << loop
        if lanes is not None:
            inner.vector, inner.lanes = loop, lanes
        return inner

    def lanes_of(self, number: int) -> Lanes:
        varies = self.vector is not None and self.masks[number] >> self.vector & 1
        return self.lanes if varies else Lanes()

    def hoist(self, numbers: Iterable[int]) -> None:
        """Evaluate those instructions that have no effect and need no further loop."""
        for number in numbers:
            name, _, args, _ = self.kernel.instructions[number]
            is_ready = not self.masks[number] & ~self._open and number not in self.values
            if is_ready and name not in _NOT_PURE and all(arg in self.values for arg in args):
                self.evaluate(number)

    def evaluate(self, number: int) -> None:
        name, dtype, numbers, detail = self.kernel.instructions[number]
        args = [self.values[arg] for arg in numbers]
        if name == "const":
            known = float(detail) if is_float(dtype) else int(_TRUTHS.get(detail, detail))
            result = self.fn.constant(known, widened(dtype))
        elif name == "index":
            result = self.fn.index(self._position(number, True) + detail.operand)
        elif name == "load":
            result = self.load(number)
        elif name in ("store", "add_to"):
            result = args[0] if name == "store" else self.load(number) + args[0]
            access.store(self.address(number), result, dtype, self._stride(detail), self.lanes)
        elif name == "cast":
            result = cast(args[0], dtype)
        elif name == "hold":
            result = args[0]
        elif self._calls_functions and name in TRANSCENDENTAL:
            result = self._call(number, args)
        else:
            result = elementwise.apply(name, dtype, *args)
        self.values[number] = result

    def load(self, number: int) -> Value:
        _, dtype, _, detail = self.kernel.instructions[number]
        return access.load(self.address(number), dtype, self._stride(detail), self.lanes)

    def address(self, number: int) -> Value:
        """Of the first lane, or of each if they are computed. Loops not yet open count as 0."""
        _, dtype, _, detail = self.kernel.instructions[number]
        is_scattered = any(index.lanes > 1 for index, _ in self._computed(number))
        position = self._position(number, is_scattered)
        return self._operands[detail.operand].offset(position * dtype.itemsize)

    def _stride(self, detail: Access) -> int:
        return 0 if self.vector is None else detail.strides[self.vector]

    def _computed(self, number: int) -> list[tuple[Value, int]]:
        _, _, args, detail = self.kernel.instructions[number]
        indices = [self.values[arg] for arg in args[len(args) - len(detail.scales) :]]
        return list(zip(indices, detail.scales, strict=True))

    def _position(self, number: int, of_each_lane: bool) -> Position:
        detail = self.kernel.instructions[number].detail
        terms = [(index, detail.strides[loop]) for loop, index in self.indices.items()]
        if of_each_lane and self.lanes.width > 1:
            terms.append((self.fn.vector(range(self.lanes.width), INT64), self._stride(detail)))
        return sum([index * step for index, step in terms + self._computed(number) if step])

    def _call(self, number: int, args: list[Value]) -> Value:
        name, dtype, _, _ = self.kernel.instructions[number]
        lanes = max(arg.lanes for arg in args)
        symbol = f"{name}.{dtype.name}.{lanes}"
        if symbol not in self.fn.module.functions:
            kinds = [(args[0].dtype, lanes)] * len(args)
            callee = Function(self.fn.module, symbol, kinds, private=True)
            callee.result = elementwise.apply(name, dtype, *callee.args)
        return self.fn.call(symbol, args[0].dtype, lanes, *[arg.spread(lanes) for arg in args])


_ACCESSES = frozenset({"load", "store", "add_to"})
_TRUTHS = {"True": "1", "False": "0"}
