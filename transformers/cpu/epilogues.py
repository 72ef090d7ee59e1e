"""What a contraction does with the finished sums of a tile."""

from __future__ import annotations

from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import (
    Length,
    is_at_most,
)
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.packing import Columns
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vectorising import lane_count
from ngraph_ir.transformers.loops.kernels import Kernel

# A copy of the code for each register must be brief, and worth its compile time.
_MAX_SHORT_SUM, _MAX_COPIED_CYCLES, _MIN_KERNEL_CYCLES = 64, 10, 400_000


class Rows(NamedTuple):
    """Those of one tile, from `top`. Its first `skipped` rows are done already."""

    top: Value
    skipped: Position
    height: int | Value


class Epilogue:
    def __init__(self, kernel: Kernel, tiling: Tiling, product: int) -> None:
        self._kernel, self._tiling, self._product = kernel, tiling, product
        self.numbers = [n for n in kernel.needed_by(kernel.sweeps[0]) if n != product]
        self.cycles = sum(elementwise.cycles(kernel.instructions[n]) for n in self.numbers)

    def suits_registers(self, steps: Length) -> bool:
        """After a short sum, a detour through memory is a large part of the work."""
        if self._tiling.row.is_free or self._tiling.column.is_free:
            return False
        is_brief = is_at_most(steps, _MAX_SHORT_SUM) and self.cycles <= _MAX_COPIED_CYCLES
        return is_brief and self._tiling.cycles >= _MIN_KERNEL_CYCLES

    def from_registers(
        self, scope: LLVMScope, sums: list[list[Value]], rows: Rows, columns: Columns
    ) -> None:
        fn, tiling = scope.fn, self._tiling
        most_skipped = -tiling.row.extent % tiling.height
        for row, values in enumerate(sums):
            with fn.when(row >= most_skipped or fn.index(rows.skipped) <= row):
                line = tiling.at_row(scope, rows.top + row)
                line.hoist(self.numbers)
                for first, value in zip(range(0, columns.width, tiling.lanes), values, strict=True):
                    lanes = Lanes.holding(min(tiling.lanes, columns.width - first))
                    point = line.at(tiling.column.number, columns.start + first, lanes)
                    self._evaluate(point, value.shuffle(range(lanes.width)))

    def from_memory(self, scope: LLVMScope, sums: Value, rows: Rows, columns: Columns) -> None:
        fn, tiling, dtype = scope.fn, self._tiling, self._kernel.instructions[self._product].dtype
        lanes = lane_count(self._kernel, fn.target, tiling.column.number, self.numbers)
        lanes = 1 << (max(2, min(lanes, tiling.width)).bit_length() - 1)
        across, start = tiling.column._replace(lanes=lanes), columns.start
        with fn.loop(rows.skipped, rows.height) as row:
            line = tiling.at_row(scope, rows.top + row)
            line.hoist(self.numbers)
            if columns.used is None:
                points = across._replace(extent=columns.width).over(line, start)
            else:
                points = across._replace(lanes=tiling.lanes).between(
                    line, start, start + columns.used
                )
            for point in points:
                column = point.indices[across.number] - start
                at = sums.offset((row * tiling.width + column) * dtype.itemsize)
                is_masked = isinstance(point.lanes.active, Value)
                read = Lanes(point.lanes.width, point.lanes.width) if is_masked else point.lanes
                self._evaluate(point, access.load(at, dtype, 1, read))

    def _evaluate(self, point: LLVMScope, total: Value) -> None:
        point.values[self._product] = total
        for number in self.numbers:
            if number not in point.values:
                point.evaluate(number)
