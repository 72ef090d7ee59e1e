"""Chooses how a contraction is cut into register tiles.

A tile is some rows by some vectors of columns. At each step of the sum, one operand gives a
number for each row, and the other a number for each column; the latter is read from a panel.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import FLOAT32, DType
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    hint,
    unit_of,
)
from ngraph_ir.transformers.cpu.access import access_cycles
from ngraph_ir.transformers.cpu.codings import Coding, coding_of
from ngraph_ir.transformers.cpu.dot_instructions import DotInstruction, dot_instruction
from ngraph_ir.transformers.cpu.nests import Loop, points
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.values import Position
from ngraph_ir.transformers.loops.factors import Factor, factors_of
from ngraph_ir.transformers.loops.instructions import Store, Strided
from ngraph_ir.transformers.loops.kernels import Kernel


class TileLimits(NamedTuple):
    """A tile's most `vectors` and `rows`, the bytes in a block of its panel, and how many steps of
    the sum are written out in a row."""

    vectors: int
    rows: int
    block_bytes: int
    unrolled: int


# A block takes at most half of the second-level cache that such processors have.
TILE_LIMITS = {
    "avx512": TileLimits(4, 16, 256 * 1024, 1),
    "avx2": TileLimits(3, 12, 128 * 1024, 2),
    "neon": TileLimits(4, 16, 128 * 1024, 2),
    "baseline": TileLimits(2, 12, 64 * 1024, 2),
}
# Fewer independent sums than this leave the multipliers idle.
_FMA_LATENCY = 8
# With more tiles than this to a panel, a compact copy pays, unless the whole operand is small.
MAX_TILES_UNPACKED, CACHED_BYTES = 3, 16 * 1024
# Rows from different images share no cache lines, as neighbouring windows do, and cost this more.
_PAGE_BYTES, _SCATTERED_ROWS = 4096, 1.1
# With more rows than this in one cache set, they evict each other at every step.
_WAYS, _CROWDED = 7, 1.8


_FREE_ROWS, _FREE_COLUMNS = 1.15, 1.2
# Along a free length there is a micro-kernel for each height up to the tile's.
_MAX_FREE_HEIGHT = 6


@dataclass(frozen=True)
class Tiling:
    """`by_row` is one load, and `factor` gives the columns. `other_rows` are the further loops that
    share a panel, and `other_panels` those that do not. A constant is packed once, beforehand."""

    by_row: int
    factor: Factor
    row: Loop
    column: Loop
    other_rows: tuple[Loop, ...]
    other_panels: tuple[Loop, ...]
    depth: tuple[Loop, ...]
    height: int
    width: int
    lanes: int
    is_packed: bool
    is_prepacked: bool
    # Whether each step of the sum finds the rows' numbers on a new cache line.
    is_strided: bool
    cycles: float
    # The panels are narrow, if one instruction takes several steps or the constant has a coding.
    dot: DotInstruction | None
    coding: Coding | None

    @property
    def by_column(self) -> int:
        return self.factor.load

    @property
    def tiles_per_panel(self) -> Length:
        return points(self.other_rows) * ceil_div(self.row.extent, self.height)

    @property
    def panels(self) -> Length:
        return points(self.other_panels) * ceil_div(self.column.extent, self.width)

    def at_row(self, scope: LLVMScope, index: Position) -> LLVMScope:
        return scope.at(self.row.number, index) if self.row.extent != 1 else scope.child()


def choose_tiling(
    kernel: Kernel, target: Target, product: int, constants: Container[int]
) -> Tiling:
    """`constants` are the operands that never change."""
    dtype, factors = kernel.instructions[product].dtype, factors_of(kernel)
    options = [
        tiling
        for by_row, by_column in (factors, factors[::-1])
        for column in reversed(range(len(kernel.outer)))
        if not (by_row.is_decoded or by_row.strides[column])
        for tiling in _tilings(kernel, target, dtype, by_row.load, by_column, column, constants)
    ]
    return min(options, key=lambda tiling: tiling.cycles)


def _points(loops: tuple[Loop, ...]) -> int:
    return hint(points(loops))


def _tilings(
    kernel: Kernel,
    target: Target,
    dtype: DType,
    by_row: int,
    factor: Factor,
    column_number: int,
    constants: Container[int],
) -> Iterator[Tiling]:
    limits, left, right = TILE_LIMITS[target.name], kernel.access(by_row).strides, factor.strides
    is_constant = all(operand in constants for operand in factor.operands(kernel))
    row_dtype, stored = (kernel.instructions[load].dtype for load in (by_row, factor.load))
    loops = [Loop(number, extent) for number, extent in enumerate(kernel.extents)]
    outer, column = loops[: len(kernel.outer)], loops[column_number]
    rows = [loop for loop in outer if loop != column and not right[loop.number]]
    panels = tuple(loop for loop in outer if loop != column and right[loop.number])
    columns, lanes = hint(column.extent), target.vector_bytes // max(dtype.itemsize, 4)
    lanes = min(lanes, max(4, 1 << (columns - 1).bit_length()))
    stride = right[column.number]
    depth = tuple(loops[len(outer) :])
    has_runs = any(left[loop.number] == 1 for loop in depth) and not factor.is_decoded
    dot = dot_instruction(target, row_dtype, stored) if has_runs else None
    if dot:
        depth = tuple(
            sorted(depth, key=lambda loop: (left[loop.number] == 1, -hint(left[loop.number])))
        )
    elif is_constant:
        depth = tuple(sorted(depth, key=lambda loop: -hint(left[loop.number])))
    elif stride not in (0, 1):
        depth = tuple(sorted(depth, key=lambda loop: right[loop.number] == 1))
    is_strided = bool(depth) and hint(left[depth[-1].number]) >= 16
    pitch = right[depth[-1].number] if depth else None
    is_transposed = pitch == 1 and stride not in (0, 1)
    steps, vectors = _points(depth), ceil_div(columns, lanes)
    is_narrow = stored != dtype or factor.is_decoded
    reading = 10 if is_transposed else access_cycles(stride, lanes, False) - 1
    packing = reading + 2 + len(factor.numbers) + 2 * bool(dot)
    span = factor.span(kernel)
    # Packed windows or broadcasts would take far more memory than the constant does.
    is_kept = is_constant and _points(panels) * columns * steps <= span
    coding = None
    if is_kept and is_narrow and not dot:
        if dtype == FLOAT32 and depth:
            coding = coding_of(kernel, factor.numbers[-1], depth[-1].number)
        is_kept = coding is not None
    registers, pace = (
        (target.registers - dot.spare, 1 / dot.steps) if dot else (target.registers, 1)
    )
    # A number that must be widened before it is broadcast takes from the multiplications.
    widening = 2 if row_dtype != dtype and not dot else 0
    finishing = sum(
        access_cycles(each.strides[column.number], lanes, isinstance(each, Store)) + 1
        for number, each in enumerate(kernel.instructions)
        if isinstance(each, Strided) and number not in (by_row, *factor.numbers)
    )

    # One vector more is better than a second, narrow panel.
    widest = vectors if vectors <= limits.vectors + 1 and not column.is_free else limits.vectors
    for row in reversed(rows or [Loop(len(loops), 1)]):
        others = tuple(loop for loop in rows if loop != row)
        row_stride, down = left[row.number] if row.extent != 1 else 0, hint(row.extent)
        row_bytes = abs(unit_of(row_stride)[0]) * row_dtype.itemsize
        is_scattered = bool(others) and hint(row_stride) * row_dtype.itemsize > _PAGE_BYTES
        # A free length may turn out too short to fill a tile, the more likely if it is outermost.
        doubt = _FREE_COLUMNS**column.is_free * _FREE_ROWS ** (
            row.is_free * (1 + 3 * (row != rows[-1])) if rows else 0
        )
        for wide in range(widest, 0, -1):
            tallest = min((registers - wide - 1) // wide, limits.rows, down)
            for height in _heights(row.extent, tallest, row_bytes):
                tiles = _points(others) * ceil_div(down, height)
                whole, rest = (
                    (_free_panels(vectors, wide), 0) if column.is_free else divmod(vectors, wide)
                )
                step = whole * step_cycles(height, wide) + bool(rest) * step_cycles(height, rest)
                step = (step + (whole + bool(rest)) * height * widening) * pace
                step *= _CROWDED if _rows_per_cache_set(height, row_bytes) > _WAYS else 1
                is_compact = isinstance(pitch, int) and 0 <= pitch <= wide * lanes
                is_packed = stride != 1 or is_narrow or column.is_free
                is_reused = tiles > MAX_TILES_UNPACKED and span * dtype.itemsize > CACHED_BYTES
                is_packed |= (is_constant or is_reused) and not is_compact
                is_prepacked = is_packed and is_kept
                cycles = steps * (
                    tiles * step + vectors * packing * (is_packed and not is_prepacked)
                )
                cycles += tiles * vectors * height * finishing
                cycles *= doubt * (_SCATTERED_ROWS if is_scattered else 1)
                shape = others, panels, depth, height, wide * lanes, lanes, is_packed, is_prepacked
                cycles *= _points(panels)
                yield Tiling(by_row, factor, row, column, *shape, is_strided, cycles, dot, coding)


def _free_panels(vectors: int, wide: int) -> float:
    """The last one is multiplied whole, though on average it is half empty."""
    return vectors / wide + 0.5


def _heights(extent: Length, tallest: int, row_bytes: int) -> list[int]:
    """Those that divide the rows evenly into few tiles, or into tiles that are not crowded."""
    if isinstance(extent, Symbolic):
        return [min(tallest, _MAX_FREE_HEIGHT)]
    roomy = max(h for h in range(1, tallest + 1) if _rows_per_cache_set(h, row_bytes) <= _WAYS)
    fewest = ceil_div(extent, tallest)
    counts = dict.fromkeys([fewest, fewest + 1, fewest + 2, ceil_div(extent, roomy)])
    return [ceil_div(extent, count) for count in counts]


def _rows_per_cache_set(height: int, row_bytes: int) -> float:
    """Addresses that are whole pages apart compete for one set of the first-level cache."""
    return height * math.gcd(row_bytes, _PAGE_BYTES) / _PAGE_BYTES if row_bytes else 0


def step_cycles(height: int, vectors: int) -> float:
    """Multiplications set the pace; each load takes a little from them."""
    return max(height * vectors, _FMA_LATENCY) + 0.15 * (height + vectors) + 0.5
