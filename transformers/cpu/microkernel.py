"""The micro-kernel of a contraction: one tile of sums in registers, over one block of the sum."""

from __future__ import annotations

from functools import reduce
from operator import add

import numpy as np

from ngraph_ir.op_graph.dtypes import INT32
from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint
from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.narrow_panels import CodedPanel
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
        sums = self._zeros(height, columns)
        fetched = fn.variable(ahead[0] if ahead else 0)
        if tiling.dot:
            blocks = blocks.in_steps_of(tiling.dot.steps)
        elif blocks.loops and height >= tiling.height - 1:
            unrolled = TILE_LIMITS[fn.target.name].unrolled if sums[0][1:] else _NARROW_UNROLLED
            last = blocks.loops[-1]._replace(lanes=unrolled, singly=True)
            blocks = blocks._replace(loops=(*blocks.loops[:-1], last))
        for point in blocks.over(corner, block):
            rows_at, active = point.address(tiling.by_row), point.lanes.active
            for step in range(active if isinstance(active, int) and not tiling.dot else 1):
                if ahead:
                    prefetch(fetched.value)
                    fetched.value = fetched.value.offset(ahead[1])
                factors = self._factors(point, step, cursor, columns)
                source = rows_at.offset(step * self._step_bytes(tiling.by_row))
                self._step(source, factors, sums, active)
        fn.finish(fetched)
        return [[fn.finish(total) for total in row] for row in sums]

    def multiply_codes(
        self, corner: LLVMScope, height: int, columns: Columns, panel: CodedPanel
    ) -> list[list[Value]]:
        """Likewise, straight from the codes. A run's sums are scaled, and not each of its codes."""
        fn, by_row, sums = self._fn, self._tiling.by_row, self._zeros(height, columns)
        # One row has too few sums to keep the multipliers busy, so its steps go to two in turn.
        chains = 2 if height == 1 else 1
        for run, zeros, scales in panel.runs(corner):
            rows_at, parts = (
                run.address(by_row),
                [self._zeros(height, columns) for _ in range(chains)],
            )
            for turn, (step, factors) in enumerate(panel.steps(run, zeros)):
                source = rows_at.offset(step * self._step_bytes(by_row))
                self._step(source, factors, parts[turn % chains], 1)
            for totals, *own in zip(sums, *parts, strict=True):
                for column, total in enumerate(totals):
                    part = reduce(add, [fn.finish(chain[column]) for chain in own])
                    if scales:
                        scale = scales[column].shuffle(range(part.lanes))
                        total.value = elementwise.multiply_add(part, scale, total.value)
                    else:
                        total.value += part
        return [[fn.finish(total) for total in row] for row in sums]

    def _zeros(self, height: int, columns: Columns) -> list[list[Variable]]:
        fn, lanes = self._fn, self._tiling.lanes
        # Some processors multiply half a vector in half the time.
        is_half_full = 0 < columns.width % lanes <= lanes // 2 and not (
            self._tiling.dot and lanes < 8
        )
        widths = [lanes] * (ceil_div(columns.width, lanes) - 1) + [lanes >> is_half_full]
        zeros = [fn.constant(0, self._dtype, width) for width in widths]
        return [list(map(fn.variable, zeros)) for _ in range(height)]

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
        self, point: LLVMScope, step: int, cursor: Variable, columns: Columns
    ) -> list[Value]:
        """The columns' numbers for one step: from the panel at `cursor`, or else where they lie."""
        tiling = self._tiling
        dtype = tiling.dot.word if tiling.dot else self._dtype
        vector_bytes = tiling.lanes * dtype.itemsize
        if not tiling.is_packed:
            start = point.address(tiling.by_column).offset(
                step * self._step_bytes(tiling.by_column)
            )
            return list(vectors_at(start, point, tiling, columns))
        vectors = ceil_div(columns.width, tiling.lanes)
        starts = [cursor.value.offset(n * vector_bytes) for n in range(vectors)]
        if hint(self._blocks.steps) * self._row_bytes > CACHED_BYTES:
            prefetch_panel(cursor.value, vectors * vector_bytes)
        cursor.value = cursor.value.offset(vectors * vector_bytes)
        return [self._fn.load(at, dtype, tiling.lanes) for at in starts]

    def _step(
        self, source: Value, factors: list[Value], sums: list[list[Variable]], active: int | Value
    ) -> None:
        """An instruction that takes several steps at once gets so many that are `active`."""
        tiling, load = self._tiling, self._kernel.access(self._tiling.by_row)
        stride = load.strides[tiling.row.number] * load.dtype.itemsize if tiling.height > 1 else 0
        if tiling.is_strided:
            prefetch_strided(source, self._step_bytes(tiling.by_row))
        if factors[-1].lanes != sums[0][-1].value.lanes:
            factors = [*factors[:-1], factors[-1].shuffle(range(sums[0][-1].value.lanes))]
        for number, totals in enumerate(sums):
            at = source.offset(number * stride)
            if tiling.dot:
                x = _word(at, load.dtype.itemsize, active)
            else:
                x = convert(access.load(at, load.dtype, 0, Lanes()), self._dtype)
            for total, y in zip(totals, factors, strict=True):
                if tiling.dot:
                    total.value = tiling.dot.apply(x.spread(y.lanes), y, total.value)
                else:
                    total.value = elementwise.multiply_add(x, y, total.value)


def _word(start: Value, size: int, active: int | Value) -> Value:
    """So many numbers of `size` bytes, and then zeros. Nothing beyond them is read."""
    fn, most = start.fn, INT32.itemsize // size
    if isinstance(active, int) and active == most:
        return fn.load(start, INT32)
    word = fn.constant(0, INT32)
    for step in range(active if isinstance(active, int) else most):
        place = step if isinstance(active, int) else (active - 1).at_most(step)
        part = convert(fn.load(start.offset(place * size), np.dtype(f"u{size}")), INT32)
        word |= (part if isinstance(active, int) else (active > step).select(part, 0)) << (
            8 * size * step
        )
    return word
