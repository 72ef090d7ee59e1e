"""Tells a 3x3 convolution from a contraction's strides, and whether the method pays for it."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import permutations

from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    unit_of,
)
from ngraph_ir.transformers.cpu.nests import Loop, points
from ngraph_ir.transformers.cpu.targets import Target
from ngraph_ir.transformers.cpu.tiling import TILE_LIMITS, step_cycles
from ngraph_ir.transformers.cpu.winograd.transforms import PATCH, SIDE, TAPS
from ngraph_ir.transformers.loops.instructions import Load
from ngraph_ir.transformers.loops.kernels import Kernel

# Two more sums over the channels come before those of the transforms: see `bounds`.
REACH, FLOOR, FIRST_POINT = range(3)
POINTS = FIRST_POINT + SIDE * SIDE
_MIN_PRODUCTS, _MIN_CHANNELS, _MAX_CHANNELS = 10**7, 16, 1024
# It must save at least this share of the direct method's time to be worth its rounding.
_MIN_SAVING = 0.25
# Along a free length, so many of a patch's rows are taken to be used; and the counts to try.
_FILLED, _PATCH_COUNTS = 3.5, [2**power for power in range(1, 11)]
_TRANSFORM_CYCLES, _MEMORY_BYTES_PER_CYCLE = 250, 4
# A block's transformed input stays in the second-level cache.
_BLOCK_BYTES, _MAX_BLOCK = 340 * 1024, 32
_CACHED_FILTER_BYTES = 4 * 2**20
# Filters that change are transformed by each thread, into its scratch, for this many patches.
PATCHES_PER_FILTER_TRANSFORM, _MAX_SCRATCH_FILTER_BYTES = 128, 4352 * 1024


@dataclass(frozen=True)
class Convolution:
    """`image` and `filters` are the two loads; `filter_strides` go down, across and by channel.

    `block` patches are multiplied at once, in tiles of `height` patches by `vectors` vectors.
    """

    image: int
    filters: int
    is_constant: bool
    samples: tuple[Loop, ...]
    down: Loop
    across: Loop
    column: Loop
    channels: int
    filter_strides: tuple[Length, Length, Length]
    height: int = 0
    vectors: int = 0
    block: int = 0

    @property
    def patches(self) -> Length:
        sides = (ceil_div(loop.extent, PATCH) for loop in (self.down, self.across))
        return points(self.samples) * math.prod(sides)

    @property
    def panels(self) -> int:
        return ceil_div(self.column.steps, self.vectors)

    @property
    def panel_bytes(self) -> int:
        return POINTS * self.channels * self.vectors * self.column.lanes * FLOAT32.itemsize

    def cycles(self, patches: int) -> float:
        blocks, lanes = ceil_div(patches, self.block), self.column.lanes
        tiles = ceil_div(patches, self.height) * self.panels * POINTS
        step = step_cycles(self.height, self.vectors)
        products = tiles * (self.channels * step + 2 * self.height * self.vectors)
        fetching = blocks * self.panels * self.panel_bytes / _MEMORY_BYTES_PER_CYCLE
        transforms = patches * (ceil_div(self.channels, lanes) + int(self.column.steps))
        return max(products, fetching) + transforms * _TRANSFORM_CYCLES


def find_convolution(
    kernel: Kernel, target: Target, product: int, constants: Container[int]
) -> Convolution | None:
    loads = kernel.instructions[product].args
    factors = [kernel.instructions[number] for number in loads]
    is_single = all(isinstance(x, Load) and x.dtype == FLOAT32 and not x.scales for x in factors)
    if not (target.winograd and is_single):
        return None
    for image, filters in permutations(loads):
        for found in _matches(kernel, target, image, filters, constants):
            return (
                _if_it_pays(found, target)
                if found.down.extent >= PATCH <= found.across.extent
                else None
            )
    return None


def _if_it_pays(found: Convolution, target: Target) -> Convolution | None:
    """For free lengths, a guard asks whether there are enough patches."""
    pixels = points((*found.samples, found.down, found.across))
    if isinstance(pixels, int):
        return _best(found, target, int(found.patches), pixels)
    sides = (loop.extent for loop in (found.down, found.across))
    filled = math.prod(n / ceil_div(n, PATCH) if isinstance(n, int) else _FILLED for n in sides)
    for patches in _PATCH_COUNTS:
        if _best(found, target, patches, patches * filled):
            most = max(patches, _MAX_BLOCK)
            return _best(found, target, most, math.inf) if found.patches >= patches else None
    return None


def _best(found: Convolution, target: Target, patches: int, pixels: float) -> Convolution | None:
    products = pixels * TAPS * TAPS * found.channels * int(found.column.extent)
    options = _tilings(found, target, patches) if products >= _MIN_PRODUCTS else ()
    best = min(options, key=lambda option: option.cycles(patches), default=None)
    is_saving = best and best.cycles(patches) < (1 - _MIN_SAVING) * products / found.column.lanes
    return best if is_saving else None


def _matches(
    kernel: Kernel, target: Target, image: int, filters: int, constants: Container[int]
) -> Iterator[Convolution]:
    left, right = (kernel.access(load) for load in (image, filters))
    outer = [Loop(number, extent) for number, extent in enumerate(kernel.outer)]
    columns = [loop for loop in outer if right.strides[loop.number]]
    if len(columns) != 1 or columns[0].is_free or left.strides[columns[0].number]:
        return
    column = columns[0]._replace(lanes=target.vector_bytes // FLOAT32.itemsize)
    rows = [loop for loop in outer if loop not in columns]
    if not all(isinstance(n, int) for n in kernel.inner):
        return
    inner = zip(
        map(int, kernel.inner), left.strides[len(outer) :], right.strides[len(outer) :], strict=True
    )
    steps = sorted(inner, key=lambda step: (isinstance(step[1], int), -unit_of(step[1])[0]))
    if len(steps) == 2 and steps[1][0] % TAPS == 0:
        # The taps across and the channels have become one loop.
        length, in_image, in_filters = steps.pop()
        count = length // TAPS
        steps += [(TAPS, count * in_image, count * in_filters), (count, in_image, in_filters)]
    if len(steps) != 3:
        return
    (tall, wide, channels), (down, across, by_channel), in_filter = zip(*steps, strict=True)
    if (tall, wide, by_channel) != (
        TAPS,
        TAPS,
        1,
    ) or not _MIN_CHANNELS <= channels <= _MAX_CHANNELS:
        return
    for a, b in permutations(rows, 2):
        slides = (left.strides[a.number], left.strides[b.number]) == (down, across)
        if slides:
            samples = tuple(loop for loop in rows if loop not in (a, b))
            is_constant = right.operand in constants
            yield Convolution(
                image, filters, is_constant, samples, a, b, column, channels, in_filter
            )


def _tilings(found: Convolution, target: Target, patches: int) -> Iterator[Convolution]:
    limits = TILE_LIMITS[target.name]
    most = min(_BLOCK_BYTES // (POINTS * found.channels * FLOAT32.itemsize), _MAX_BLOCK)
    # Large filters cost more to fetch for each block than the input does for each panel.
    is_large = (
        POINTS * found.channels * int(found.column.extent) * FLOAT32.itemsize > _CACHED_FILTER_BYTES
    )
    most = min(patches, _MAX_BLOCK) if is_large or patches <= 2 * most else most
    for vectors in range(1, limits.vectors + 2):
        for height in range(1, min((target.registers - vectors - 1) // vectors, limits.rows) + 1):
            tiled = replace(
                found, height=height, vectors=vectors, block=ceil_div(most, height) * height
            )
            fits = tiled.panels * tiled.panel_bytes <= _MAX_SCRATCH_FILTER_BYTES
            if found.is_constant or (fits and patches >= 2 * PATCHES_PER_FILTER_TRANSFORM):
                yield tiled
