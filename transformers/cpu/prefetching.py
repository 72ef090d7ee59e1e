"""Fetches what a contraction will need next, while it multiplies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ngraph_ir.op_graph.dtypes import INT32
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    hint,
    product,
)
from ngraph_ir.runtime.memory import ALIGNMENT as LINE
from ngraph_ir.transformers.cpu.nests import Division, points
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.loops.instructions import Load, Store

# With more tiles to a panel, waiting for it hardly counts; a smaller operand is in the cache.
_MAX_TILES, _MIN_BYTES = 96, 128 * 1024
# How far ahead a panel is brought to the first-level cache, and rows are fetched while packing.
_PANEL_AHEAD_BYTES, _PACKING_AHEAD_STEPS = 512, 12
# Lines that are whole pages apart share a cache set, so few can wait there.
_STRIDED_AHEAD_STEPS = 4
# A processor's own prefetcher stops at the end of each page, which slows a long stream.
_STREAM_AHEAD_BYTES, _MIN_STREAM_BYTES = 2048, 2 * 2**20


def prefetch(address: Value, nbytes: int = 1, cache_level: int = 2) -> None:
    for_reading, locality, as_data = (
        address.fn.constant(n, INT32) for n in (0, 4 - cache_level, 1)
    )
    for line in range(0, nbytes, LINE):
        address.fn.invoke("llvm.prefetch.p0", address.offset(line), for_reading, locality, as_data)


def prefetch_panel(cursor: Value, row_bytes: int) -> None:
    prefetch(cursor.offset(_PANEL_AHEAD_BYTES), row_bytes, cache_level=1)


def prefetch_codes(cursor: Value, nbytes: int) -> None:
    """A panel that is read only once comes from memory, and has no other work to hide behind."""
    prefetch(cursor.offset(_STREAM_AHEAD_BYTES), nbytes, cache_level=1)


def prefetch_strided(source: Value, step_bytes: Length) -> None:
    """Rows with a new line at each step: for this tile's coming steps, and for later tiles."""
    prefetch(source.offset(_STRIDED_AHEAD_STEPS * step_bytes), cache_level=1)
    prefetch(source.offset(2 * LINE))


def prefetch_for_packing(point: LLVMScope, tiling: Tiling, columns: int) -> None:
    """Short pieces of long rows are too scattered for the processor to foresee."""
    load = point.kernel.access(tiling.by_column)
    is_large = point.kernel.span_bytes(tiling.by_column) >= _MIN_BYTES
    if is_large and tiling.depth and not load.scales and load.strides[tiling.column.number] == 1:
        ahead = _PACKING_AHEAD_STEPS * load.strides[tiling.depth[-1].number] * load.dtype.itemsize
        prefetch(
            point.address(tiling.by_column).offset(ahead), columns * load.dtype.itemsize + LINE - 1
        )


def prefetch_stream(point: LLVMScope, number: int) -> None:
    """If the instruction is a load that runs straight through a large operand."""
    load = point.kernel.instructions[number]
    if not isinstance(load, Load) or load.scales or point.vector is None:
        return
    if load.strides[point.vector] == 1 and point.kernel.span_bytes(number) >= _MIN_STREAM_BYTES:
        ahead = point.address(number).offset(_STREAM_AHEAD_BYTES)
        prefetch(
            ahead,
            (active if isinstance(active := point.lanes.active, int) else 1) * load.dtype.itemsize,
            cache_level=1,
        )


class Lookahead:
    """Each step of a tile's sum asks for one line. A wrong guess, or address, does no harm."""

    def __init__(self, scope: LLVMScope, tiling: Tiling, blocks: Division, nbytes: Length) -> None:
        """`nbytes` are those of a panel."""
        load, group = scope.kernel.access(tiling.by_column), tiling.dot.steps if tiling.dot else 1
        self._tiling, self._blocks, self._depth = tiling, blocks, points(tiling.depth)
        self._steps = ceil_div(blocks.steps, group)
        self._row_bytes = row_bytes = ceil_div(hint(nbytes) * group, max(hint(self._depth), 1))
        self._across = load.strides[tiling.column.number] * load.dtype.itemsize
        steps = [(load.strides[loop.number] * load.dtype.itemsize, loop) for loop in tiling.depth]
        self._down = steps[-1][0] if steps else 0
        is_even = all(step == inner * loop.extent for (step, _), (inner, loop) in pairwise(steps))
        self._by_rows = is_even and self._across == load.dtype.itemsize
        self._is_one_run = self._across == self._depth * load.dtype.itemsize
        is_large = hint(tiling.panels * self._depth) * row_bytes >= _MIN_BYTES * group
        is_known = tiling.is_prepacked or (
            group == 1 and not load.scales and (self._by_rows or self._is_one_run)
        )
        self.is_useful = is_known and is_large and hint(tiling.tiles_per_panel) <= _MAX_TILES

    def in_prepacked(self, block_start: Value, tile: Position, tiles: Value) -> tuple[Value, Value]:
        """Where a tile begins to fetch, and by how many bytes it moves at each step."""
        steps, stride = self._steps, self._spread(tiles)
        return block_start.offset(steps * self._row_bytes + tile * stride * steps), stride

    def in_place(
        self, panel_start: Value, block: Position, tile: Position, tiles: Value
    ) -> tuple[Value, Value]:
        """Likewise, for an operand that lies as its writer left it."""
        fn, steps = panel_start.fn, self._blocks.steps
        following = panel_start.offset(self._across * self._tiling.width)
        if not self._by_rows:
            stride = self._spread(tiles)
            return following.offset((block * tiles + tile) * stride * steps), stride
        is_last = fn.index(block) >= self._blocks.items - 1
        start = is_last.select(following, panel_start.offset((block + 1) * steps * self._down))
        lines = self._across * self._tiling.width // LINE
        stride = (fn.index(tile) <= lines).select(fn.index(self._down), 0)
        return start.offset(tile * LINE), stride

    def _spread(self, tiles: Value) -> Value:
        return ((tiles + (self._row_bytes - 1)) / tiles).at_most(LINE)


def prefetch_tile(
    corner: LLVMScope, tiling: Tiling, epilogue: Sequence[int], height: Position, columns: int
) -> None:
    """Asks for what the epilogue will read and write, before the tile's sums are begun."""
    if tiling.row.extent == 1 or hint(product(corner.kernel.outer)) * 4 < _MIN_BYTES:
        return
    streams = {}
    for number in epilogue:
        access = corner.kernel.instructions[number]
        if isinstance(access, Load | Store) and not access.scales:
            down, across = (access.strides[loop.number] for loop in (tiling.row, tiling.column))
            if down and across == 1:
                stream = corner.address(number), down, access.dtype.itemsize
                streams[access.operand, access.strides] = stream
    with corner.fn.loop(0, height) as row:
        for start, down, size in streams.values():
            prefetch(start.offset(row * (down * size)), columns * size)
