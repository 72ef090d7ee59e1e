"""Code for elementwise kernels, reductions, recurrences and scattered sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ngraph_ir.op_graph.dtypes import FLOAT32, widened
from ngraph_ir.op_graph.symbolic import (
    Symbolic,
    ceil_div,
    hint,
    product,
)
from ngraph_ir.transformers.cpu import elementwise
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.conversions import from_memory, stored_dtype, to_memory
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import ITEM_CYCLES, Division, Loop, typical_steps
from ngraph_ir.transformers.cpu.prefetching import prefetch_stream
from ngraph_ir.transformers.cpu.reducing import SHORT_SUM, Reduction
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.stencils import StencilKernel, find_stencil
from ngraph_ir.transformers.cpu.transposing import crossing_loop, generate_transposing
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vectorising import estimated_cycles, lane_count, vector_loop
from ngraph_ir.transformers.loops.instructions import Hold, Recur, Reduce
from ngraph_ir.transformers.loops.kernels import Kernel


def generate_sweeps(entry: KernelEntry, kernel: Kernel) -> Work:
    vector = vector_loop(kernel, entry.fn.target)
    cross = crossing_loop(kernel, vector)
    if vector is not None and cross is not None:
        return generate_transposing(entry, kernel, vector, cross)
    if vector is not None and (stencil := find_stencil(kernel, entry.fn.target, vector)):
        return StencilKernel(entry, kernel, stencil).generate()
    return _Sweeps(entry, kernel, vector).generate()


def generate_plain_sweeps(entry: KernelEntry, kernel: Kernel) -> Work:
    """It asks nothing about the lengths that a proof cannot answer."""
    return _Sweeps(entry, kernel, vector_loop(kernel, entry.fn.target)).generate()


class _Sweeps:
    def __init__(self, entry: KernelEntry, kernel: Kernel, vector: int | None) -> None:
        self._entry, self._fn, self._kernel = entry, entry.fn, kernel
        self._root = LLVMScope(entry, kernel).aligned()
        self._all = range(len(kernel.instructions))
        target, outer = entry.fn.target, len(kernel.outer)
        self._lanes = 1 if vector is None else lane_count(kernel, target, vector, self._all)
        self._cycles = estimated_cycles(kernel, target, vector)
        self._is_across = vector is not None and vector >= outer

        def loops(numbers: range) -> list[Loop]:
            ordered = sorted(numbers, key=lambda number: number == vector)
            return [Loop(n, kernel.extents[n], self._lanes if n == vector else 1) for n in ordered]

        rows = loops(range(outer))
        row_cycles = self._cycles / typical_steps(rows)
        self._rows = Division.of(rows, max(1, ITEM_CYCLES / (row_cycles or 1)))
        inner = loops(range(outer, len(kernel.extents)))
        self._parts = kernel.outer[0] if kernel.in_parts else 1
        is_free = any(loop.is_free for loop in inner) or isinstance(self._parts, Symbolic)
        steps = SHORT_SUM if is_free else typical_steps(inner) // hint(self._parts)
        is_cut = kernel.in_parts or any(map(self._is_float32_sum, self._all))
        self._inner = Division.of(inner, max(1, min(steps, SHORT_SUM)) if is_cut else math.inf)

        slots = ceil_div(self._inner.items, self._parts) * self._inner.steps
        self._held = {
            number: entry.reserve(slots * self._slot_bytes(number))
            for number in self._all
            if isinstance(kernel.instructions[number], Hold) and self._repeats(number)
        }

    def generate(self) -> Work:
        self._root.hoist(self._all)
        with self._fn.loop(self._entry.begin, self._entry.end) as item:
            for row in self._rows.over(self._root, item, self._all):
                for effects in self._kernel.sweeps:
                    self._sweep(row, effects)
        cycles = growing_with(product(self._kernel.extents[self._kernel.in_parts :]), self._cycles)
        return Work(self._rows.items, cycles, self._entry.scratch_bytes)

    def _repeats(self, number: int) -> bool:
        """Whether it happens in the inner loops."""
        in_inner = self._root.masks[number] >> len(self._kernel.outer)
        return bool(in_inner) or isinstance(self._kernel.instructions[number], Reduce)

    def _is_float32_sum(self, number: int) -> bool:
        each = self._kernel.instructions[number]
        return isinstance(each, Reduce) and (each.dtype, each.function) == (FLOAT32, "add")

    def _slot_bytes(self, number: int) -> int:
        return self._lanes * widened(self._kernel.instructions[number].dtype).itemsize

    def _sweep(self, row: LLVMScope, effects: Sequence[int]) -> None:
        fn, instructions = self._fn, self._kernel.instructions
        needed = [number for number in self._kernel.needed_by(effects) if number not in row.values]
        repeated = [number for number in needed if self._repeats(number)]
        for number in needed:
            if not self._repeats(number):
                row.evaluate(number)
        if not repeated:
            return
        sums = {
            number: Reduction(row, number, self._lanes if self._is_across else None)
            for number in repeated
            if isinstance(instructions[number], Reduce)
        }
        running = {
            number: fn.variable(
                fn.constant(0, instructions[number].dtype, self._width(row, number))
            )
            for number in repeated
            if isinstance(instructions[number], Recur)
        }
        cascaded = [sums[n] for n in sums if self._is_float32_sum(n) and self._inner.items != 1]
        for reduction in cascaded:
            reduction.begin_cascade()
        step = fn.variable(0)
        with fn.loop(*self._inner_items(row)) as item:
            for point in self._inner.over(row, item, repeated):
                for number in repeated:
                    if number in sums:
                        sums[number].add(point)
                    elif number in running:
                        _recur(point, number, running[number], step.value)
                    elif number in self._held:
                        self._hold(point, number, step.value, number in effects)
                    elif number not in point.values:
                        point.evaluate(number)
                        if self._is_across and len(self._kernel.inner) == 1 and sums:
                            prefetch_stream(point, number)
                step.value += 1
            for reduction in cascaded:
                reduction.cascade()
        for variable in (step, *running.values()):
            fn.finish(variable)
        row.values.update({number: reduction.result() for number, reduction in sums.items()})

    def _width(self, row: LLVMScope, number: int) -> int:
        return row.lanes_of(number).width

    def _inner_items(self, row: LLVMScope) -> tuple[Position, Position]:
        if not self._kernel.in_parts:
            return 0, self._inner.items
        part, items = self._fn.index(row.indices[0]), self._inner.items
        return part * items / self._parts, (part + 1) * items / self._parts

    def _hold(self, point: LLVMScope, number: int, step: Value, is_first_use: bool) -> None:
        slot = self._held[number].offset(step * self._slot_bytes(number))
        dtype, lanes = widened(self._kernel.instructions[number].dtype), self._width(point, number)
        if is_first_use:
            point.evaluate(number)
            self._fn.store(slot, to_memory(point.values[number], dtype).spread(lanes))
        else:
            point.values[number] = from_memory(
                self._fn.load(slot, stored_dtype(dtype), lanes), dtype
            )


def _recur(point: LLVMScope, number: int, running: Variable, step: Value) -> None:
    recur = point.kernel.instructions[number]
    dtype, (term, factor) = recur.dtype, (point.values[arg] for arg in recur.args)
    carried = running.value
    if factor.known != 1:
        carried = elementwise.apply("multiply", dtype, factor, carried)
    # The first factor has no part in the result, even if it is infinite.
    value = step.equals(0).select(term, elementwise.apply("add", dtype, term, carried))
    point.values[number] = running.value = value.spread(running.value.lanes)
