"""The driver of contractions: every matrix product and convolution, with what is fused after it.

An item is one register tile. The tiles that a call has in one panel share its packing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ngraph_ir.op_graph.dtypes import is_float
from ngraph_ir.op_graph.symbolic import Length, ceil_div, hint, least
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.entry import PREPACK_SCRATCH_BYTES, KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.epilogues import Epilogue, Rows
from ngraph_ir.transformers.cpu.microkernel import MicroKernel
from ngraph_ir.transformers.cpu.narrow_panels import CodedPanel, group, panel_bytes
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
# So few rows multiply narrow codes as they are read. More share a block that is widened first.
_DIRECT_ROWS = 2


def generate_contraction(entry: KernelEntry, kernel: Kernel) -> Work:
    product, _ = kernel.find(Product)
    if convolution := find_convolution(kernel, entry.fn.target, product, entry.constants):
        return WinogradKernel(entry, kernel, product, convolution).generate()
    return _Driver(entry, kernel, product).generate()


def generate_plain_contraction(entry: KernelEntry, kernel: Kernel) -> Work:
    return _Driver(entry, kernel, kernel.find(Product)[0]).generate()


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
        self._block_bytes = (blocks.steps + spare) * self._row_bytes
        self._is_direct = self._has_few_rows() if tiling.coding else False
        self._widens = tiling.coding is not None and self._is_direct is not True
        self._wide = entry.reserve(self._block_bytes * (self._packs or self._widens))
        is_grouped = self._packs and tiling.dot is not None
        self._panel = entry.reserve(self._block_bytes) if is_grouped else self._wide
        self._panel_bytes = panel_bytes(kernel, tiling)
        self._lookahead = Lookahead(self._root, tiling, blocks, self._panel_bytes)
        kept_tiles = self._tiles_at_once if self._is_blocked else 1
        self._sums = entry.reserve(kept_tiles * self._tile_bytes)
        self._is_banded = self._suits_bands()

    def _has_few_rows(self) -> Value | bool:
        """Both ways read the same panels. As variants, each would pack its own first."""
        rows = points((*self._tiling.other_rows, self._tiling.row))
        return (
            rows <= _DIRECT_ROWS if isinstance(rows, int) else self._fn.index(rows) <= _DIRECT_ROWS
        )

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
        if tiling.dot and tiling.is_prepacked and not is_float(self._kernel.find(Product)[1].dtype):
            steps *= tiling.dot.steps
        blocks = Division.of(tiling.depth, steps, joins_free=True)
        chunk, is_last = blocks.chunk, blocks.cut == len(tiling.depth) - 1
        if not isinstance(chunk, int) or (not is_last and chunk < 2 * SQUARE):
            return blocks
        # Packing may transpose whole squares.
        unit = math.lcm(SQUARE, tiling.coding.run) if tiling.coding and is_last else SQUARE
        return blocks._replace(chunk=ceil_div(chunk, unit) * unit)

    def _suits_bands(self) -> bool:
        """Panels that are few and ready are crossed band by band. Then each row is read and written
        while it is in the cache, and a thread keeps its rows from one kernel to the next."""
        tiling = self._tiling
        columns, tiles = hint(tiling.column.extent), hint(tiling.tiles_per_panel)
        across = ceil_div(columns, tiling.width)
        is_small = across * hint(self._panel_bytes) <= _BANDED_BYTES
        is_tall = tiles > _BAND and tiles * tiling.height >= columns
        return is_small and is_tall and across > 1 and not (self._packs or self._widens)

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
        fn, blocks, root = entry.fn, self._blocks, LLVMScope(entry, self._kernel).aligned()
        wide = entry.reserve(self._block_bytes)
        assert int(entry.scratch_bytes) <= PREPACK_SCRATCH_BYTES
        with fn.loop(0, tiling.panels) as panel:
            for scope, columns in self._in_panel(root, fn.index(panel)):
                scope = scope.at(tiling.column.number, columns.start)
                if not (tiling.dot or tiling.coding):
                    whole = Division(tiling.depth)
                    pack(scope, tiling, whole, 0, columns, self._prepacked(entry, panel))
                    continue
                cursor = fn.variable(self._prepacked(entry, panel))
                with fn.loop(0, blocks.items) as block:
                    pack(scope, tiling, blocks, block, columns, wide)
                    if tiling.dot:
                        group(scope, tiling, blocks, block, columns, wide, cursor)
                    else:
                        CodedPanel(tiling, blocks, block, columns, cursor).write(scope, wide)
                fn.finish(cursor)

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
                self._pack(at_start, block, columns)
            if self._widens:
                with fn.when(_negated(self._is_direct)):
                    CodedPanel(tiling, blocks, block, columns, cursor).widen(at_start, self._wide)
            with fn.loop(0, count) as done:
                ahead = None
                if self._lookahead.is_useful and tiling.is_prepacked:
                    ahead = self._lookahead.in_prepacked(block_start, done, count)
                elif self._lookahead.is_useful:
                    origin = at_start.address(tiling.by_column)
                    ahead = self._lookahead.in_place(origin, block, done, count)
                # With one block, every tile's sums go to the same place, which stays in the cache.
                apart = least(blocks.items - 1, 1) * self._tile_bytes
                sums = self._sums.offset(done * apart if self._is_blocked else 0)
                self._do_tile(
                    scope, first + done, columns, block, (block_start, cursor), ahead, sums
                )
        fn.finish(cursor)

    def _pack(self, scope: LLVMScope, block: Position, columns: Columns) -> None:
        tiling, blocks = self._tiling, self._blocks
        scope = scope.aligned() if not tiling.column.is_free else scope
        pack(scope, tiling, blocks, block, columns, self._wide)
        if tiling.dot:
            cursor = self._fn.variable(self._panel)
            group(scope, tiling, blocks, block, columns, self._wide, cursor)
            self._fn.finish(cursor)

    def _do_tile(
        self,
        scope: LLVMScope,
        tile: Value,
        columns: Columns,
        block: Position,
        panel: tuple[Value, Variable],
        ahead: tuple[Value, Value] | None,
        sums: Value,
    ) -> None:
        """`panel` is where the block begins, and a cursor that is to be left at its end."""
        fn, tiling, epilogue = self._fn, self._tiling, self._epilogue
        down = ceil_div(tiling.row.extent, tiling.height)
        scope = decoded(scope, tiling.other_rows, tile / down)
        rows = self._rows(tile % down if tiling.other_rows else tile, down)
        corner = tiling.at_row(scope, rows.top).at(tiling.column.number, columns.start)
        is_last = fn.index(block) >= self._blocks.items - 1 if self._is_blocked else True
        with fn.when(is_last):
            prefetch_tile(corner, tiling, epilogue.numbers, rows.height, columns.width)
        steps = ceil_div(self._blocks.steps, tiling.dot.steps if tiling.dot else 1)
        for totals in self._totals(corner, rows, columns, block, panel, ahead):
            if not (self._is_blocked or tiling.coding) and epilogue.suits_registers(steps):
                epilogue.from_registers(scope, totals, rows, columns)
                return
            self._micro.keep(totals, sums, block)
        with fn.when(is_last):
            epilogue.from_memory(scope, sums, rows, columns)

    def _totals(
        self,
        corner: LLVMScope,
        rows: Rows,
        columns: Columns,
        block: Position,
        panel: tuple[Value, Variable],
        ahead: tuple[Value, Value] | None,
    ) -> Iterator[list[list[Value]]]:
        """A tile's sums over one block, within the branch for each way to get them."""
        fn, tiling, (start, cursor) = self._fn, self._tiling, panel
        if not tiling.coding:
            cursor.value = start
            for height in self._heights(rows, tiling.height):
                yield self._micro.multiply(corner, block, height, columns, cursor, ahead)
            return
        if self._is_direct is not False:
            with fn.when(self._is_direct):
                cursor.value = start
                for height in self._heights(rows, _DIRECT_ROWS):
                    codes = CodedPanel(tiling, self._blocks, block, columns, cursor)
                    yield self._micro.multiply_codes(corner, height, columns, codes)
        if self._widens:
            with fn.when(_negated(self._is_direct)):
                wide = fn.variable(self._wide)
                for height in self._heights(rows, tiling.height):
                    yield self._micro.multiply(corner, block, height, columns, wide, ahead)
                fn.finish(wide)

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

    def _heights(self, rows: Rows, most: int) -> Iterator[int]:
        if isinstance(rows.height, int):
            yield from [rows.height] if rows.height <= most else []
            return
        for height in range(min(most, self._tiling.height), 0, -1):
            with self._fn.when(rows.height.equals(height)):
                yield height


def _negated(condition: Value | bool) -> Value | bool:
    return not condition if isinstance(condition, bool) else ~condition
