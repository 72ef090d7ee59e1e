"""Code for contractions: every matrix product and convolution, with what is fused after it.

An item is one register tile. The tiles that a call has in one panel share its packing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ngraph_ir.transformers.cpu import access, elementwise
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.entry import PREPACK, KernelEntry, Work
from ngraph_ir.transformers.cpu.epilogues import Epilogue
from ngraph_ir.transformers.cpu.nests import Division, ceil_div, decoded
from ngraph_ir.transformers.cpu.packing import SQUARE, pack, vectors_at
from ngraph_ir.transformers.cpu.prefetching import (
    Lookahead,
    prefetch,
    prefetch_panel,
    prefetch_strided,
    prefetch_tile,
)
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import (
    CACHED_BYTES,
    MAX_TILES_UNPACKED,
    TILE_LIMITS,
    choose_tiling,
)
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.winograd.kernel import WinogradKernel
from ngraph_ir.transformers.cpu.winograd.matching import find_convolution
from ngraph_ir.transformers.loops.instructions import Product
from ngraph_ir.transformers.loops.kernels import Kernel

# The unfinished sums of a panel's tiles. The more there are, the less often it is packed.
_SUMS_BYTES = 512 * 1024
# A long sum is added up in blocks, which also bounds its rounding error.
_MAX_BLOCK_STEPS = 1024
# Rows whose every step is on a new cache line crowd into few cache sets, so blocks are shorter.
_STRIDED_BLOCK_STEPS = 96
# So many tiles make the cost of packing or fetching their panel small.
_GRAIN = 24
# A tile of one vector has short steps, of which the loop itself would take a large share.
_NARROW_UNROLLED = 4
_BAND, _BANDED_BYTES = 4, 384 * 1024


def generate_contraction(entry: KernelEntry, kernel: Kernel) -> Work:
    product, _ = kernel.find(Product)
    if convolution := find_convolution(kernel, entry.fn.target, product, entry.constants):
        return WinogradKernel(entry, kernel, product, convolution).generate()
    return _Contraction(entry, kernel, product).generate()


class _Contraction:
    def __init__(self, entry: KernelEntry, kernel: Kernel, product: int) -> None:
        self._entry, self._fn, self._kernel = entry, entry.fn, kernel
        self._root, self._limits = LLVMScope(entry, kernel), TILE_LIMITS[entry.fn.target.name]
        self._product = product
        self._dtype = kernel.instructions[self._product].dtype
        self._tiling = tiling = choose_tiling(
            kernel, entry.fn.target, self._product, entry.constants
        )
        self._epilogue = Epilogue(kernel, tiling, product)
        strides = kernel.access(tiling.by_row).strides
        self._is_strided = bool(tiling.depth) and abs(strides[tiling.depth[-1].number]) >= 16
        self._blocks = self._depth_blocks()

        self._row_bytes = tiling.width * self._dtype.itemsize
        self._tile_bytes = tiling.height * self._row_bytes
        self._tiles_at_once = tiling.tiles_per_panel
        if self._blocks.items > 1:
            runs = ceil_div(tiling.tiles_per_panel * self._tile_bytes, _SUMS_BYTES)
            self._tiles_at_once = ceil_div(tiling.tiles_per_panel, runs)
        self._packs = tiling.is_packed and not tiling.is_prepacked
        self._panel = entry.reserve(self._blocks.steps * self._row_bytes * self._packs)
        self._panel_bytes = math.prod(loop.extent for loop in tiling.depth) * self._row_bytes
        self._lookahead = Lookahead(self._root, tiling, self._blocks, self._row_bytes)
        kept_tiles = self._tiles_at_once if self._blocks.items > 1 else 1
        self._sums = entry.reserve(kept_tiles * self._tile_bytes)

    def _depth_blocks(self) -> Division:
        tiling = self._tiling
        if not tiling.depth:
            return Division(())
        # What few tiles read in place comes from afar only for the first of them.
        is_fleeting = not tiling.is_packed and 1 < tiling.tiles_per_panel <= MAX_TILES_UNPACKED
        block_bytes = CACHED_BYTES if is_fleeting else self._limits.block_bytes
        steps = min(_MAX_BLOCK_STEPS, block_bytes // (tiling.width * self._dtype.itemsize))
        if self._is_strided:
            steps = min(steps, _STRIDED_BLOCK_STEPS)
        blocks = Division.of(tiling.depth, steps)
        if blocks.chunk is None or (
            blocks.cut < len(tiling.depth) - 1 and blocks.chunk < 2 * SQUARE
        ):
            return blocks
        # Packing may transpose whole squares.
        return blocks._replace(chunk=ceil_div(blocks.chunk, SQUARE) * SQUARE)

    def generate(self) -> Work:
        fn, tiling, end = self._fn, self._tiling, self._entry.end
        self._root.hoist(self._epilogue.numbers)
        tiles = tiling.tiles_per_panel
        item = fn.variable(self._entry.begin)
        with fn.repeat() as again:
            panel, first, left = self._locate(item.value)
            count = (end - item.value).at_most(left).at_most(self._tiles_at_once)
            packed = self._prepacked(self._entry, panel) if tiling.is_prepacked else self._panel
            for scope, start, columns in self._in_panel(self._root, panel):
                self._do_panel(scope, start, columns, packed, first, count)
            item.value += count
            again.append(item.value < end)
        if tiling.is_prepacked:
            self._generate_prepacking()
        items, vectors = tiling.panels * tiles, tiling.height * tiling.width / tiling.lanes
        cycles = tiling.cycles + items * vectors * self._epilogue.cycles
        is_costly_to_enter = tiling.is_packed or self._blocks.items > 1
        grain = min(tiles, _GRAIN) if is_costly_to_enter and self._band() >= tiles else 1
        prepacked_bytes = tiling.panels * self._panel_bytes * tiling.is_prepacked
        return Work(items, cycles, self._entry.scratch_bytes, grain, prepacked_bytes)

    def _locate(self, item: Value) -> tuple[Value, Value, Value]:
        """An item's panel and tile, and how many tiles run on from there in that panel."""
        tiles, band = self._tiling.tiles_per_panel, self._band()
        if band >= tiles:
            return item / tiles, item % tiles, tiles - item % tiles
        across = ceil_div(self._tiling.column.extent, self._tiling.width)
        batch, item = item / (tiles * across), item % (tiles * across)
        top = item / (band * across) * band
        height, within = (tiles - top).at_most(band), item - top * across
        return batch * across + within / height, top + within % height, height - within % height

    def _band(self) -> int:
        """How many tiles of one panel are done before the next panel's.

        Panels that are few and ready are crossed band by band. Then each row is read and written
        while it is in the cache, and a thread keeps its rows from one kernel to the next.
        """
        tiling = self._tiling
        across = ceil_div(tiling.column.extent, tiling.width)
        rows = tiling.tiles_per_panel * tiling.height
        is_small = across * self._panel_bytes <= _BANDED_BYTES and rows >= tiling.column.extent
        return _BAND if is_small and across > 1 and not self._packs else tiling.tiles_per_panel

    def _prepacked(self, entry: KernelEntry, panel: Position) -> Value:
        return entry.operand(self._root.operand_count).offset(panel * self._panel_bytes)

    def _generate_prepacking(self) -> None:
        entry, tiling = KernelEntry(self._fn.module, PREPACK), self._tiling
        root = LLVMScope(entry, self._kernel)
        with entry.fn.loop(0, tiling.panels) as panel:
            for scope, start, columns in self._in_panel(root, entry.fn.index(panel)):
                scope, whole = scope.at(tiling.column.number, start), Division(tiling.depth)
                pack(scope, tiling, whole, 0, columns, self._prepacked(entry, panel))

    def _in_panel(self, root: LLVMScope, panel: Value) -> Iterator[tuple[LLVMScope, Value, int]]:
        """With its first column and its width. A narrower last panel has code of its own."""
        extent, width = self._tiling.column.extent, self._tiling.width
        across = ceil_div(extent, width)
        scope = decoded(root, self._tiling.other_panels, panel / across)
        start = panel % across * width
        if extent <= width or extent % width == 0:
            yield scope, start, min(extent, width)
            return
        with root.fn.when(start + width <= extent):
            yield scope, start, width
        with root.fn.when(start + width > extent):
            yield scope, start, extent % width

    def _do_panel(
        self,
        scope: LLVMScope,
        start: Value,
        columns: int,
        packed: Value,
        first: Value,
        count: Value,
    ) -> None:
        fn, tiling, blocks = self._fn, self._tiling, self._blocks
        down = ceil_div(tiling.row.extent, tiling.height)
        at_start = scope.at(tiling.column.number, start)
        cursor = fn.variable(packed)
        with fn.loop(0, blocks.items) as block:
            block_start = cursor.value if tiling.is_prepacked else packed
            if self._packs:
                pack(at_start, tiling, blocks, block, columns, packed)
            with fn.loop(0, count) as done:
                tile = first + done
                rows = decoded(scope, tiling.other_rows, tile / down)
                # The last tile moves back to fit, and its first rows are then not stored again.
                wanted = tile % down * tiling.height
                top = wanted.at_most(tiling.row.extent - tiling.height)
                corner = tiling.at_row(rows, top).at(tiling.column.number, start)
                sums = self._sums.offset(done * self._tile_bytes if blocks.items > 1 else 0)
                ahead = None
                if self._lookahead.is_useful and tiling.is_prepacked:
                    ahead = self._lookahead.in_prepacked(block_start, done, count)
                elif self._lookahead.is_useful:
                    origin = at_start.address(tiling.by_column)
                    ahead = self._lookahead.in_place(origin, block, done, count)
                with fn.when(block >= blocks.items - 1):
                    prefetch_tile(corner, tiling, self._epilogue.numbers, columns)
                cursor.value = block_start
                totals = self._multiply(corner, block, columns, cursor, ahead)
                place = top, wanted - top, start, columns
                if blocks.items == 1 and self._epilogue.suits_registers(blocks.steps):
                    self._epilogue.from_registers(rows, totals, *place)
                else:
                    self._keep(totals, sums, block)
                    with fn.when(block >= blocks.items - 1):
                        self._epilogue.from_memory(rows, sums, *place)
        fn.finish(cursor)

    def _multiply(
        self,
        corner: LLVMScope,
        block: Position,
        columns: int,
        cursor: Variable,
        ahead: tuple[Value, Value] | None,
    ) -> list[list[Value]]:
        fn, tiling, blocks = self._fn, self._tiling, self._blocks
        # Some processors multiply half a vector in half the time.
        is_half_full = 0 < columns % tiling.lanes <= tiling.lanes // 2
        widths = [tiling.lanes] * (ceil_div(columns, tiling.lanes) - 1)
        zeros = [fn.constant(0, self._dtype, n) for n in (*widths, tiling.lanes >> is_half_full)]
        sums = [list(map(fn.variable, zeros)) for _ in range(tiling.height)]
        fetched = fn.variable(ahead[0] if ahead else 0)
        if blocks.loops:
            unrolled = self._limits.unrolled if len(zeros) > 1 else _NARROW_UNROLLED
            last = blocks.loops[-1]._replace(lanes=unrolled)
            blocks = blocks._replace(loops=(*blocks.loops[:-1], last))
        for point in blocks.over(corner, block):
            rows_at, columns_at = map(point.address, (tiling.by_row, tiling.by_column))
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

    def _step_bytes(self, load: int) -> int:
        read, depth = self._kernel.access(load), self._tiling.depth
        return read.strides[depth[-1].number] * read.dtype.itemsize if depth else 0

    def _factors(
        self, point: LLVMScope, source: Value, cursor: Variable, columns: int
    ) -> list[Value]:
        """The columns' numbers for one step: from the panel at `cursor`, or else from `source`."""
        tiling, vector_bytes = self._tiling, self._tiling.lanes * self._dtype.itemsize
        if not tiling.is_packed:
            return list(vectors_at(source, point, tiling, columns))
        starts = [
            cursor.value.offset(n * vector_bytes) for n in range(ceil_div(columns, tiling.lanes))
        ]
        if self._blocks.steps * self._row_bytes > CACHED_BYTES:
            prefetch_panel(cursor.value, len(starts) * vector_bytes)
        cursor.value = cursor.value.offset(len(starts) * vector_bytes)
        return [self._fn.load(at, self._dtype, tiling.lanes) for at in starts]

    def _step(self, source: Value, factors: list[Value], sums: list[list[Variable]]) -> None:
        load, row = self._kernel.access(self._tiling.by_row), self._tiling.row
        dtype = load.dtype
        stride = load.strides[row.number] * dtype.itemsize if row.extent > 1 else 0
        if self._is_strided:
            prefetch_strided(source, self._step_bytes(self._tiling.by_row))
        for number, totals in enumerate(sums):
            x = access.load(source.offset(number * stride), dtype, 0, Lanes())
            for total, y in zip(totals, factors, strict=True):
                total.value = elementwise.multiply_add(x, y, total.value)

    def _keep(self, tile: list[list[Value]], sums: Value, block: Position) -> None:
        fn, vector_bytes = self._fn, self._tiling.lanes * self._dtype.itemsize
        cells = [
            (sums.offset(row * self._row_bytes + column * vector_bytes), value)
            for row, values in enumerate(tile)
            for column, value in enumerate(values)
        ]
        with fn.when(block <= 0):
            for at, value in cells:
                fn.store(at, value)
        if self._blocks.items > 1:
            with fn.when(block > 0):
                for at, value in cells:
                    fn.store(at, value + fn.load(at, value.dtype, value.lanes))
