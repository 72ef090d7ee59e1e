"""The micro-kernel of a contraction: one tile of sums in registers, over one block of the sum."""

from __future__ import annotations

from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.nests import Division
from ngraph_ir.transformers.cpu.packing import Columns, vectors_at
from ngraph_ir.transformers.cpu.prefetching import prefetch, prefetch_panel, prefetch_strided
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import CACHED_BYTES, TILE_LIMITS, Tiling
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.loops.instructions import Product

# A tile of one vector has short steps, of which the loop itself would take a large share.
_NARROW_UNROLLED = 4


class MicroKernel:
    """At each step it broadcasts a number for each row, and loads a vector for each column."""

    def __init__(self, root: LLVMScope, tiling: Tiling, blocks: Division) -> None:
        self._fn, self._kernel, self._tiling, self._blocks = root.fn, root.kernel, tiling, blocks
        self._dtype = root.kernel.find(Product)[1].dtype
        self._vector_bytes = tiling.lanes * self._dtype.itemsize
        self._row_bytes = tiling.width * self._dtype.itemsize

    def multiply(
        self,
        corner: LLVMScope,
        block: Position,
        height: int,
        columns: Columns,
        cursor: Variable,
        ahead: tuple[Value, Value] | None,
    ) -> list[list[Value]]:
        """The sums, row by row. `cursor` moves through the panel, and each step prefetches a line
        further on from `ahead`."""
        fn, tiling, blocks = self._fn, self._tiling, self._blocks
        # Some processors multiply half a vector in half the time.
        is_half_full = 0 < columns.width % tiling.lanes <= tiling.lanes // 2
        widths = [tiling.lanes] * (ceil_div(columns.width, tiling.lanes) - 1)
        zeros = [fn.constant(0, self._dtype, n) for n in (*widths, tiling.lanes >> is_half_full)]
        sums = [list(map(fn.variable, zeros)) for _ in range(height)]
        fetched = fn.variable(ahead[0] if ahead else 0)
        if blocks.loops and height >= tiling.height - 1:
            unrolled = TILE_LIMITS[fn.target.name].unrolled if zeros[1:] else _NARROW_UNROLLED
            last = blocks.loops[-1]._replace(lanes=unrolled, singly=True)
            blocks = blocks._replace(loops=(*blocks.loops[:-1], last))
        for point in blocks.over(corner, block):
            rows_at, columns_at = map(point.address, (tiling.by_row, tiling.by_column))
            assert isinstance(point.lanes.active, int)
            for step in range(point.lanes.active):
                if ahead:
                    prefetch(fetched.value)
                    fetched.value = fetched.value.offset(ahead[1])
                at = columns_at.offset(step * self._step_bytes(tiling.by_column))
                factors = self._factors(point, at, cursor, columns)
                factors[-1] = factors[-1].shuffle(range(zeros[-1].lanes))
                self._step(rows_at.offset(step * self._step_bytes(tiling.by_row)), factors, sums)
        fn.finish(fetched)
        return [[fn.finish(total) for total in row] for row in sums]

    def keep(self, tile: list[list[Value]], sums: Value, block: Position) -> None:
        """Adds a block's sums to those of the blocks before it, in memory."""
        fn = self._fn
        cells = [
            (sums.offset(row * self._row_bytes + column * self._vector_bytes), fn.variable(value))
            for row, values in enumerate(tile)
            for column, value in enumerate(values)
        ]
        if isinstance(block, Value):
            with fn.when(block > 0):
                for at, total in cells:
                    total.value += fn.load(at, self._dtype, total.value.lanes)
        for at, total in cells:
            fn.store(at, fn.finish(total))

    def _step_bytes(self, load: int) -> Length:
        read, depth = self._kernel.access(load), self._tiling.depth
        return read.strides[depth[-1].number] * read.dtype.itemsize if depth else 0

    def _factors(
        self, point: LLVMScope, source: Value, cursor: Variable, columns: Columns
    ) -> list[Value]:
        """The columns' numbers for one step: from the panel at `cursor`, or else from `source`."""
        tiling, vector_bytes = self._tiling, self._vector_bytes
        if not tiling.is_packed:
            return list(vectors_at(source, point, tiling, columns))
        vectors = ceil_div(columns.width, tiling.lanes)
        starts = [cursor.value.offset(n * vector_bytes) for n in range(vectors)]
        if hint(self._blocks.steps) * self._row_bytes > CACHED_BYTES:
            prefetch_panel(cursor.value, vectors * vector_bytes)
        cursor.value = cursor.value.offset(vectors * vector_bytes)
        return [self._fn.load(at, self._dtype, tiling.lanes) for at in starts]

    def _step(self, source: Value, factors: list[Value], sums: list[list[Variable]]) -> None:
        tiling, load = self._tiling, self._kernel.access(self._tiling.by_row)
        stride = load.strides[tiling.row.number] * load.dtype.itemsize if tiling.height > 1 else 0
        if tiling.is_strided:
            prefetch_strided(source, self._step_bytes(tiling.by_row))
        for number, totals in enumerate(sums):
            x = access.load(source.offset(number * stride), load.dtype, 0, Lanes())
            for total, y in zip(totals, factors, strict=True):
                total.value = elementwise.multiply_add(x, y, total.value)
