"""The driver of contractions: every matrix product and convolution, with what is fused after it.

An item is one register tile. The tiles that a call has in one panel share its packing.
"""

from __future__ import annotations

from collections.abc import Iterator

from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint, least
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.epilogues import Epilogue, Rows
from ngraph_ir.transformers.cpu.microkernel import MicroKernel
from ngraph_ir.transformers.cpu.nests import Division, decoded, points
from ngraph_ir.transformers.cpu.packing import SQUARE, Columns, pack
from ngraph_ir.transformers.cpu.prefetching import (
    Lookahead,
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
_BAND, _BANDED_BYTES = 4, 384 * 1024


def generate_contraction(entry: KernelEntry, kernel: Kernel) -> Work:
    product, _ = kernel.find(Product)
    if convolution := find_convolution(kernel, entry.fn.target, product, entry.constants):
        return WinogradKernel(entry, kernel, product, convolution).generate()
    return _Driver(entry, kernel, product).generate()


class _Driver:
    """Walks over panels, blocks of the sum and tiles, and packs what the micro-kernel reads."""

    def __init__(self, entry: KernelEntry, kernel: Kernel, product: int) -> None:
        self._entry, self._fn, self._kernel = entry, entry.fn, kernel
        self._root, self._limits = LLVMScope(entry, kernel), TILE_LIMITS[entry.fn.target.name]
        self._tiling = tiling = choose_tiling(kernel, entry.fn.target, product, entry.constants)
        self._epilogue = Epilogue(kernel, tiling, product)
        self._row_bytes = tiling.width * kernel.instructions[product].dtype.itemsize
        self._tile_bytes = tiling.height * self._row_bytes
        self._blocks = blocks = self._depth_blocks()
        self._micro = MicroKernel(self._root, tiling, blocks)
        self._is_blocked = blocks.items != 1
        self._tiles_at_once = tiles = tiling.tiles_per_panel
        if self._is_blocked:
            self._tiles_at_once = ceil_div(tiles, ceil_div(tiles * self._tile_bytes, _SUMS_BYTES))
        self._packs = tiling.is_packed and not tiling.is_prepacked
        # Packing writes whole squares, where the length of the sum is free.
        spare = 0 if isinstance(points(tiling.depth), int) else SQUARE
        self._panel = entry.reserve((blocks.steps + spare) * self._row_bytes * self._packs)
        self._panel_bytes = points(tiling.depth) * self._row_bytes
        self._lookahead = Lookahead(self._root, tiling, blocks, self._row_bytes)
        kept_tiles = self._tiles_at_once if self._is_blocked else 1
        self._sums = entry.reserve(kept_tiles * self._tile_bytes)
        self._is_banded = self._suits_bands()

    def _depth_blocks(self) -> Division:
        tiling = self._tiling
        if not tiling.depth:
            return Division(())
        # With few tiles and no packing, only the first tile pays for the cache misses.
        tiles = hint(tiling.tiles_per_panel)
        is_fleeting = not tiling.is_packed and 1 < tiles <= MAX_TILES_UNPACKED
        block_bytes = CACHED_BYTES if is_fleeting else self._limits.block_bytes
        steps = min(_MAX_BLOCK_STEPS, block_bytes // self._row_bytes)
        if tiling.is_strided:
            steps = min(steps, _STRIDED_BLOCK_STEPS)
        blocks = Division.of(tiling.depth, steps, joins_free=True)
        chunk, is_last = blocks.chunk, blocks.cut == len(tiling.depth) - 1
        if not isinstance(chunk, int) or (not is_last and chunk < 2 * SQUARE):
            return blocks
        # Packing may transpose whole squares.
        return blocks._replace(chunk=ceil_div(chunk, SQUARE) * SQUARE)

    def _suits_bands(self) -> bool:
        """Panels that are few and ready are crossed band by band. Then each row is read and written
        while it is in the cache, and a thread keeps its rows from one kernel to the next."""
        tiling = self._tiling
        columns, tiles = hint(tiling.column.extent), hint(tiling.tiles_per_panel)
        across = ceil_div(columns, tiling.width)
        is_small = across * hint(self._panel_bytes) <= _BANDED_BYTES
        is_tall = tiles > _BAND and tiles * tiling.height >= columns
        return is_small and is_tall and across > 1 and not self._packs

    def generate(self) -> Work:
        fn, tiling, end = self._fn, self._tiling, self._entry.end
        self._root.hoist(self._epilogue.numbers)
        item = fn.variable(self._entry.begin)
        with fn.repeat() as again:
            panel, first, left = self._locate(item.value)
            count = (end - item.value).at_most(left).at_most(self._tiles_at_once)
            packed = self._prepacked(self._entry, panel) if tiling.is_prepacked else self._panel
            for scope, columns in self._in_panel(self._root, panel):
                self._do_panel(scope, columns, packed, first, count)
            item.value += count
            again.append(item.value < end)
        if tiling.is_prepacked:
            self._generate_prepacking()
        return self._work()

    def _work(self) -> Work:
        tiling, tiles = self._tiling, self._tiling.tiles_per_panel
        items, vectors = tiling.panels * tiles, tiling.height * tiling.width / tiling.lanes
        typical = tiling.cycles + hint(items) * vectors * self._epilogue.cycles
        cycles = growing_with(items * points(tiling.depth), typical)
        is_costly_to_enter = tiling.is_packed or self._is_blocked
        grain = least(tiles, _GRAIN) if is_costly_to_enter and not self._is_banded else 1
        prepacked_bytes = int(tiling.panels * self._panel_bytes * tiling.is_prepacked)
        return Work(items, cycles, self._entry.scratch_bytes, grain, prepacked_bytes)

    def _locate(self, item: Value) -> tuple[Value, Value, Value]:
        """An item's panel and tile, and how many tiles run on from there in that panel."""
        tiles = self._tiling.tiles_per_panel
        if not self._is_banded:
            return item / tiles, item % tiles, tiles - item % tiles
        across = ceil_div(self._tiling.column.extent, self._tiling.width)
        batch, item = item / (tiles * across), item % (tiles * across)
        top = item / (_BAND * across) * _BAND
        height, within = (tiles - top).at_most(_BAND), item - top * across
        return batch * across + within / height, top + within % height, height - within % height

    def _prepacked(self, entry: KernelEntry, panel: Position) -> Value:
        return entry.prepacked().offset(panel * self._panel_bytes)

    def _generate_prepacking(self) -> None:
        entry, tiling = self._entry.for_prepacking(), self._tiling
        root = LLVMScope(entry, self._kernel)
        with entry.fn.loop(0, tiling.panels) as panel:
            for scope, columns in self._in_panel(root, entry.fn.index(panel)):
                scope, whole = scope.at(tiling.column.number, columns.start), Division(tiling.depth)
                pack(scope, tiling, whole, 0, columns, self._prepacked(entry, panel))

    def _in_panel(self, root: LLVMScope, panel: Value) -> Iterator[tuple[LLVMScope, Columns]]:
        """A last panel that is known to be narrower has code of its own."""
        extent, width = self._tiling.column.extent, self._tiling.width
        across = ceil_div(extent, width)
        scope = decoded(root, self._tiling.other_panels, panel / across)
        start = panel % across * width
        if not isinstance(extent, int):
            yield scope, Columns(start, width, (root.fn.index(extent) - start).at_most(width))
        elif extent <= width or extent % width == 0:
            yield scope, Columns(start, min(extent, width))
        else:
            with root.fn.when(start + width <= extent):
                yield scope, Columns(start, width)
            with root.fn.when(start + width > extent):
                yield scope, Columns(start, extent % width)

    def _do_panel(
        self, scope: LLVMScope, columns: Columns, packed: Value, first: Value, count: Value
    ) -> None:
        fn, tiling, blocks = self._fn, self._tiling, self._blocks
        at_start = scope.at(tiling.column.number, columns.start)
        cursor = fn.variable(packed)
        with fn.loop(0, blocks.items) as block:
            block_start = cursor.value if tiling.is_prepacked else packed
            if self._packs:
                pack(at_start, tiling, blocks, block, columns, packed)
            with fn.loop(0, count) as done:
                ahead = None
                if self._lookahead.is_useful and tiling.is_prepacked:
                    ahead = self._lookahead.in_prepacked(block_start, done, count)
                elif self._lookahead.is_useful:
                    origin = at_start.address(tiling.by_column)
                    ahead = self._lookahead.in_place(origin, block, done, count)
                # With one block, every tile's sums go to the same place, which stays in the cache.
                apart = least(blocks.items - 1, 1) * self._tile_bytes
                cursor.value = block_start
                sums = self._sums.offset(done * apart if self._is_blocked else 0)
                self._do_tile(scope, first + done, columns, block, cursor, ahead, sums)
        fn.finish(cursor)

    def _do_tile(
        self,
        scope: LLVMScope,
        tile: Value,
        columns: Columns,
        block: Position,
        cursor: Variable,
        ahead: tuple[Value, Value] | None,
        sums: Value,
    ) -> None:
        fn, tiling, epilogue = self._fn, self._tiling, self._epilogue
        down = ceil_div(tiling.row.extent, tiling.height)
        scope = decoded(scope, tiling.other_rows, tile / down)
        rows = self._rows(tile % down if tiling.other_rows else tile, down)
        corner = tiling.at_row(scope, rows.top).at(tiling.column.number, columns.start)
        is_last = fn.index(block) >= self._blocks.items - 1 if self._is_blocked else True
        with fn.when(is_last):
            prefetch_tile(corner, tiling, epilogue.numbers, rows.height, columns.width)
        for height in self._heights(rows):
            totals = self._micro.multiply(corner, block, height, columns, cursor, ahead)
            if not self._is_blocked and epilogue.suits_registers(self._blocks.steps):
                epilogue.from_registers(scope, totals, rows, columns)
                return
            self._micro.keep(totals, sums, block)
        with fn.when(is_last):
            epilogue.from_memory(scope, sums, rows, columns)

    def _rows(self, tile: Value, tiles: Length) -> Rows:
        """Known rows make tiles of one height, of which the last moves back to fit. Free rows are
        shared out evenly."""
        extent, height = self._tiling.row.extent, self._tiling.height
        if isinstance(extent, int):
            top = (tile * height).at_most(extent - height)
            return Rows(top, tile * height - top, height)
        lower = extent // tiles
        taller = extent - lower * tiles
        own = (tile < taller).select(self._fn.index(lower + 1), lower)
        return Rows(tile * lower + tile.at_most(taller), 0, own)

    def _heights(self, rows: Rows) -> Iterator[int]:
        if isinstance(rows.height, int):
            yield rows.height
            return
        for height in range(self._tiling.height, 0, -1):
            with self._fn.when(rows.height.equals(height)):
                yield height
