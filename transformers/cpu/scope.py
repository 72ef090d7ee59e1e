"""The values of a kernel's instructions at one point of its loop nest."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import assert_never

from ngraph_ir.op_graph.dtypes import BOOL, INT64, UINT64, DType, is_float, widened
from ngraph_ir.op_graph.symbolic import (
    Length,
)
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Function
from ngraph_ir.transformers.cpu.conversions import cast
from ngraph_ir.transformers.cpu.entry import KernelEntry
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vector_math import TRANSCENDENTAL
from ngraph_ir.transformers.loops.instructions import (
    Access,
    AddTo,
    Apply,
    Cast,
    Const,
    Hold,
    IndexValue,
    Load,
    Nibble,
    Order,
    Product,
    Recur,
    Reduce,
    SparseProduct,
    Store,
    Strided,
    Write,
)
from ngraph_ir.transformers.loops.kernels import Kernel

# The generators of loops work these out, or say when they happen.
_NotPure = Write | Reduce | Hold | Recur | Product | Order
# With more of them than this, transcendental functions are called, which compiles much sooner.
_MAX_INLINED_FUNCTIONS = 10


class LLVMScope:
    """Values that vary with the loop `vector` have its `lanes`; all others are scalars."""

    def __init__(self, entry: KernelEntry, kernel: Kernel) -> None:
        self._is_aligned = False
        self.fn = entry.fn
        self.kernel = kernel
        self.masks = kernel.loops_used()
        self.indices: dict[int, Position] = {}
        self.values: dict[int, Value] = {}
        self.vector: int | None = None
        self.lanes = Lanes()
        self._open = 0
        names = [each.function for each in kernel.instructions if isinstance(each, Apply)]
        self._calls_functions = sum(n in TRANSCENDENTAL for n in names) > _MAX_INLINED_FUNCTIONS
        used = {each.operand for each in kernel.instructions if isinstance(each, Access)}
        self._touched = entry.touched
        self._operands = {number: entry.operand(number) for number in sorted(used)}

    def child(self) -> LLVMScope:
        inner = copy.copy(self)
        inner.indices, inner.values = dict(self.indices), dict(self.values)
        return inner

    def aligned(self) -> LLVMScope:
        """With the promise that each vector begins at a multiple of its width."""
        inner = self.child()
        inner._is_aligned = True
        return inner

    def at(self, loop: int, index: Position, lanes: Lanes | None = None) -> LLVMScope:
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
            if self.masks[number] & ~self._open or number in self.values:
                continue
            each = self.kernel.instructions[number]
            if not isinstance(each, _NotPure) and all(arg in self.values for arg in each.args):
                self.evaluate(number)

    def value(self, number: int) -> Value:
        """Evaluates all that it needs, and has no value here yet."""
        for needed in self.kernel.needed_by([number]):
            if needed not in self.values:
                self.evaluate(needed)
        return self.values[number]

    def evaluate(self, number: int) -> None:
        each = self.kernel.instructions[number]
        dtype, args = each.dtype, [self.values[arg] for arg in each.args]
        match each:
            case Apply(function=name) if self._calls_functions and name in TRANSCENDENTAL:
                result = self._call(name, dtype, args)
            case Apply(function=name):
                result = elementwise.apply(name, dtype, *args)
            case Load():
                result = self.load(number)
            case Const(text=text):
                known = float(text) if is_float(dtype) else int(_TRUTHS.get(text, text))
                result = self.fn.constant(known, widened(dtype))
            case Store() | AddTo():
                result = args[0]
                if isinstance(each, AddTo):
                    result = elementwise.FUNCTIONS[each.function](self.load(number), result)
                access.store(self.address(number), result, dtype, self._stride(each), self.lanes)
            case IndexValue(offset=offset, divisor=divisor):
                is_uniform = divisor >= self.lanes.width and self._fills_blocks(each, divisor)
                result = self.fn.index(self._position(each, not is_uniform) + offset)
                result = (result.view(UINT64) / divisor).view(INT64)
            case Nibble():
                result = self._is_odd(each).select(args[0] >> 4, args[0] & 15)
            case Cast():
                result = cast(args[0], dtype)
            case Hold():
                result = args[0]
            case Reduce() | Recur() | Product() | Order() | SparseProduct():
                raise AssertionError(f"{each} has no value at a single point")
            case _:
                assert_never(each)
        self.values[number] = result

    def load(self, number: int) -> Value:
        each = self.kernel.access(number)
        if repeats := self._repeats(each):
            width, active = self.lanes
            stored = Lanes(width // repeats, (active + (repeats - 1)) // repeats)
            value = access.load(self.address(number, of_first=True), each.dtype, 1, stored)
            return value.shuffle([min(lane // repeats, value.lanes - 1) for lane in range(width)])
        return access.load(self.address(number), each.dtype, self._stride(each), self.lanes)

    def address(self, number: int, of_first: bool = False) -> Value:
        """Of the first lane, or of each if they are computed. Loops not yet open count as 0."""
        each = self.kernel.access(number)
        is_scattered = not of_first and any(self.values[arg].lanes > 1 for arg in each.computed)
        position = self._position(each, is_scattered)
        self._touched.add(each.operand)
        return self._operands[each.operand].offset(position * each.dtype.itemsize)

    def _fills_blocks(self, place: IndexValue | Nibble, size: int) -> bool:
        """Whether the lanes count up through whole blocks of `size`, or stay within one."""
        unit = min(size, self.lanes.width)
        if not self._is_aligned or self._stride(place) != 1 or max(size, self.lanes.width) % unit:
            return False
        others = [stride for loop, stride in enumerate(place.strides) if loop != self.vector]
        is_even = all(n % unit == 0 for n in (place.offset, *others, *place.scales))
        return is_even and all(self.values[arg].lanes == 1 for arg in place.computed)

    def _repeats(self, load: Access) -> int:
        """How many lanes in a row read each element, if they then go on to the next. Or 0."""
        terms = zip(load.computed, load.scales, strict=True)
        varying = [(self.kernel.instructions[n], k) for n, k in terms if self.values[n].lanes > 1]
        match varying:
            case [(IndexValue(divisor=size) as block, 1)] if self._fills_blocks(block, size):
                return 0 if self._stride(load) else size
        return 0

    def _is_odd(self, nibble: Nibble) -> Value:
        if self.lanes.width > 1 and self._fills_blocks(nibble, 2):
            return self.fn.vector([lane % 2 for lane in range(self.lanes.width)], BOOL)
        varies = self._stride(nibble) or any(self.values[n].lanes > 1 for n in nibble.computed)
        return self.fn.index(self._position(nibble, bool(varies)) + nibble.offset).changed(
            "trunc", BOOL
        )

    def _stride(self, instruction: Strided) -> Length:
        return 0 if self.vector is None else instruction.strides[self.vector]

    def _position(self, instruction: Strided, of_each_lane: bool) -> Position:
        terms = [(index, instruction.strides[loop]) for loop, index in self.indices.items()]
        if of_each_lane and self.lanes.width > 1:
            lanes = self.fn.vector(range(self.lanes.width), INT64)
            terms.append((lanes, self._stride(instruction)))
        computed = [self.values[arg] for arg in instruction.computed]
        computed = [x if of_each_lane else x.shuffle([0]) for x in computed]
        terms += zip(computed, instruction.scales, strict=True)
        return sum([index * step for index, step in terms if step])

    def _call(self, name: str, dtype: DType, args: list[Value]) -> Value:
        lanes = max(arg.lanes for arg in args)
        symbol = f"{name}.{dtype.name}.{lanes}"
        if symbol not in self.fn.module.functions:
            kinds = [(args[0].dtype, lanes)] * len(args)
            callee = Function(self.fn.module, symbol, kinds, private=True)
            callee.result = elementwise.apply(name, dtype, *callee.args)
        return self.fn.call(symbol, args[0].dtype, lanes, *[arg.spread(lanes) for arg in args])


_TRUTHS = {"True": "1", "False": "0"}
