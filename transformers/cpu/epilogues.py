"""What a contraction does with the finished sums of a tile."""

from __future__ import annotations

from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.cpu.vectorising import lane_count
from ngraph_ir.transformers.loops.kernels import Kernel

# A copy of the code for each register must be brief, and worth its compile time.
_MAX_SHORT_SUM, _MAX_COPIED_CYCLES, _MIN_KERNEL_CYCLES = 64, 10, 400_000


class Epilogue:
    """A tile begins at row `top` and column `start`. Its first `skipped` rows are done already."""

    def __init__(self, kernel: Kernel, tiling: Tiling, product: int) -> None:
        self._kernel, self._tiling, self._product = kernel, tiling, product
        self.numbers = [n for n in kernel.needed_by(kernel.sweeps[0]) if n != product]
        self.cycles = sum(elementwise.cycles(kernel.instructions[n]) for n in self.numbers)

    def suits_registers(self, steps: int) -> bool:
        """After a short sum, a detour through memory is a large part of the work."""
        is_brief = steps <= _MAX_SHORT_SUM and self.cycles <= _MAX_COPIED_CYCLES
        return is_brief and self._tiling.cycles >= _MIN_KERNEL_CYCLES

    def from_registers(
        self,
        rows: LLVMScope,
        sums: list[list[Value]],
        top: Value,
        skipped: Value,
        start: Value,
        columns: int,
    ) -> None:
        tiling = self._tiling
        most_skipped = -tiling.row.extent % tiling.height
        for row, values in enumerate(sums):
            with rows.fn.when(row >= most_skipped or skipped <= row):
                scope = tiling.at_row(rows, top + row)
                scope.hoist(self.numbers)
                for first, value in zip(range(0, columns, tiling.lanes), values, strict=True):
                    lanes = Lanes.holding(min(tiling.lanes, columns - first))
                    point = scope.at(tiling.column.number, start + first, lanes)
                    self._evaluate(point, value.shuffle(range(lanes.width)))

    def from_memory(
        self, rows: LLVMScope, sums: Value, top: Value, skipped: Value, start: Value, columns: int
    ) -> None:
        fn, tiling, dtype = rows.fn, self._tiling, self._kernel.instructions[self._product].dtype
        lanes = lane_count(self._kernel, fn.target, tiling.column.number, self.numbers)
        lanes = 1 << (max(2, min(lanes, tiling.width)).bit_length() - 1)
        across = tiling.column._replace(extent=columns, lanes=lanes)
        with fn.loop(skipped, tiling.height) as row:
            scope = tiling.at_row(rows, top + row)
            scope.hoist(self.numbers)
            for point in across.over(scope, start):
                column = point.indices[across.number] - start
                at = sums.offset((row * tiling.width + column) * dtype.itemsize)
                self._evaluate(point, access.load(at, dtype, 1, point.lanes))

    def _evaluate(self, point: LLVMScope, total: Value) -> None:
        point.values[self._product] = total
        for number in self.numbers:
            if number not in point.values:
                point.evaluate(number)
