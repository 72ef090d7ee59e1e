"""Code for short reductions whose neighbouring results read the same data: depthwise convolution
and pooling. Several results are made at once, so each load serves many and none waits for another.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import BOOL, widened
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    hint,
    is_at_most,
    product,
)
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import ITEM_CYCLES, Division, Loop, nested, typical_steps
from ngraph_ir.transformers.cpu.reducing import SHORT_SUM, Reduction
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.cpu.vectorising import estimated_cycles
from ngraph_ir.transformers.loops.instructions import Hold, Load, Reduce
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.loops.statements import Kind

# A last group repeats rows, so groups along a free length are lower.
_MAX_HEIGHT, _FREE_HEIGHT = 8, 7
# The longer code must be worth its compile time.
_MIN_POINTS, _MAX_TAPS, _MAX_CYCLES_PER_TAP = 20_000, 32, 6


class Stencil(NamedTuple):
    """`height` points of the loop `row` are done at once, and the innermost loop is written out.

    `terms` are the instructions that the reduction `total` needs.
    """

    total: int
    terms: list[int]
    row: Loop
    vector: Loop
    height: int


def find_stencil(kernel: Kernel, target: Target, vector: int) -> Stencil | None:
    instructions, outer = kernel.instructions, len(kernel.outer)
    if kernel.kind is not Kind.MAP or kernel.in_parts or not (vector < outer > 1 and kernel.inner):
        return None
    is_short = is_at_most(product(kernel.inner), SHORT_SUM) and hint(kernel.inner[-1]) <= _MAX_TAPS
    is_short &= isinstance(product(kernel.inner), int)
    totals = [n for n, each in enumerate(instructions) if isinstance(each, Reduce | Hold)]
    if not is_short or is_at_most(product(kernel.extents), _MIN_POINTS - 1) or len(totals) != 1:
        return None
    (total,), masks = totals, kernel.loops_used()
    terms, dtype = kernel.needed_by(totals)[:-1], instructions[total].dtype
    repeated = {number for number, mask in enumerate(masks) if mask >> outer}
    if not isinstance(instructions[total], Reduce) or dtype == BOOL or not repeated <= set(terms):
        return None
    if sum(elementwise.cycles(instructions[n]) for n in terms) > _MAX_CYCLES_PER_TAP:
        return None
    row = max(number for number in range(outer) if number != vector)
    loads = [kernel.access(n) for n in terms if isinstance(instructions[n], Load)]
    if any(load.scales for load in loads) or not masks[total] >> vector & 1:
        return None
    taps = hint(kernel.inner[-1])
    if not any(hint(x.strides[row]) <= hint(x.strides[-1]) * (taps - 1) for x in loads):
        return None
    extent, lanes = kernel.outer[row], target.vector_bytes // max(dtype.itemsize, 4)
    height = min(_MAX_HEIGHT, target.registers // 2 - 1)
    if isinstance(extent, int):
        height = ceil_div(extent, ceil_div(extent, height))
    elif extent < (height := min(height, _FREE_HEIGHT)):
        return None
    across = Loop(vector, kernel.outer[vector], lanes)
    return Stencil(total, terms, Loop(row, extent), across, height)


class StencilKernel:
    def __init__(self, entry: KernelEntry, kernel: Kernel, stencil: Stencil) -> None:
        self._entry, self._fn, self._kernel, self._stencil = entry, entry.fn, kernel, stencil
        self._loops = [Loop(number, extent) for number, extent in enumerate(kernel.extents)]
        effects = [n for sweep in kernel.sweeps for n in sweep if n != stencil.total]
        self._epilogue = [n for n in kernel.needed_by(effects) if n != stencil.total]
        self._dtype = widened(kernel.instructions[stencil.total].dtype)
        self._vector_bytes = stencil.vector.lanes * self._dtype.itemsize
        self._totals = entry.reserve(stencil.height * self._vector_bytes)

    def generate(self) -> Work:
        entry, kernel, (_, _, row, vector, height) = self._entry, self._kernel, self._stencil
        outer = self._loops[: len(kernel.outer)]
        loops = [loop for loop in outer if loop.number not in (row.number, vector.number)]
        loops += [row._replace(extent=ceil_div(row.extent, height)), vector]
        cycles = estimated_cycles(kernel, self._fn.target, vector.number)
        items = Division.of(loops, max(1, ITEM_CYCLES * typical_steps(loops) / cycles))
        root = LLVMScope(entry, kernel)
        root.hoist(range(len(kernel.instructions)))
        with self._fn.loop(entry.begin, entry.end) as item:
            for scope in items.over(root, item):
                # The last group moves back to fit, and its first rows are then not stored again.
                wanted = self._fn.index(scope.indices[row.number]) * height
                top = wanted.at_most(row.extent - height)
                self._reduce(scope, top)
                self._finish(scope, top, wanted - top)
        return Work(items.items, growing_with(product(kernel.outer), cycles), entry.scratch_bytes)

    def _reduce(self, scope: LLVMScope, top: Value) -> None:
        total, terms, row, _, height = self._stencil
        *rest, last = self._loops[len(self._kernel.outer) :]
        sums = [Reduction(scope, total, None) for _ in range(height)]
        taps = int(last.extent)
        pairs = list(itertools.product(range(height), range(taps)))
        # Whichever order keeps fewer loaded values waiting.
        pairs.sort(key=lambda pair: pair[taps > height])
        for line in nested(scope, rest):
            corner = line.at(row.number, top)
            loads = [n for n in terms if isinstance(self._kernel.instructions[n], Load)]
            starts = {number: corner.address(number) for number in loads}
            loaded: dict[tuple[int, Length], Value] = {}
            for down, tap in pairs:
                point = line.at(row.number, top + down).at(last.number, tap)
                for number in terms:
                    if number in starts:
                        strides = self._kernel.access(number).strides
                        key = number, down * strides[row.number] + tap * strides[last.number]
                        if key not in loaded:
                            loaded[key] = self._load(starts[number], *key, scope.lanes)
                        point.values[number] = loaded[key]
                    elif number not in point.values:
                        point.evaluate(number)
                sums[down].add(point)
        for down, reduction in enumerate(sums):
            self._fn.store(self._totals.offset(down * self._vector_bytes), reduction.result())

    def _load(self, start: Value, number: int, offset: Length, lanes: Lanes) -> Value:
        load = self._kernel.access(number)
        stride = load.strides[self._stencil.vector.number]
        return access.load(start.offset(offset * load.dtype.itemsize), load.dtype, stride, lanes)

    def _finish(self, scope: LLVMScope, top: Value, skipped: Value) -> None:
        total, _, row, _, height = self._stencil
        scope.hoist(n for n in self._epilogue if not scope.masks[n] >> row.number & 1)
        with self._fn.loop(skipped, height) as down:
            point = scope.at(row.number, top + down)
            at = self._totals.offset(down * self._vector_bytes)
            point.values[total] = self._fn.load(at, self._dtype, scope.lanes.width)
            for number in self._epilogue:
                if number not in point.values:
                    point.evaluate(number)
