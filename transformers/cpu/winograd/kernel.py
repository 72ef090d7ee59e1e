"""Code for the convolution. An item is one block of patches and one panel of output channels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import product as grid
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import BOOL, FLOAT32
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
    hint,
)
from ngraph_ir.runtime.memory import ALIGNMENT
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import Loop, decoded
from ngraph_ir.transformers.cpu.prefetching import prefetch
from ngraph_ir.transformers.cpu.reducing import SHORT_SUM
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.winograd import bounds, transforms
from ngraph_ir.transformers.cpu.winograd.matching import (
    FIRST_POINT,
    FLOOR,
    PATCHES_PER_FILTER_TRANSFORM,
    POINTS,
    REACH,
    Convolution,
)
from ngraph_ir.transformers.cpu.winograd.transforms import PATCH, SIDE, TAPS, Read, transform
from ngraph_ir.transformers.loops.kernels import Kernel

_SIZE = FLOAT32.itemsize
_PIXELS = PATCH * PATCH


class _Patch(NamedTuple):
    """`number` counts within the block. A last patch moves back to fit, to `top` and `left`, and
    the rows and columns that it has `skipped` are its neighbour's to store."""

    number: Position
    sample: LLVMScope
    top: Value
    left: Value
    skipped: tuple[Value, Value]


class WinogradKernel:
    """Transformed, the input is [patch, point, channel], the filters are [panel, point, channel,
    column] and their products are [patch, point, column]. The filters as they were follow the
    transformed ones, as [panel, tap, channel, column]."""

    def __init__(self, entry: KernelEntry, kernel: Kernel, product: int, conv: Convolution) -> None:
        self._entry, self._fn, self._kernel = entry, entry.fn, kernel
        self._product, self._conv, self._root = product, conv, LLVMScope(entry, kernel)
        self._epilogue = [n for n in kernel.needed_by(kernel.sweeps[0]) if n != product]
        self._lanes = conv.column.lanes
        self._vector_bytes = self._lanes * _SIZE
        self._row_bytes = conv.vectors * self._vector_bytes
        self._point_bytes = conv.channels * self._row_bytes
        self._channel_bytes = ceil_div(conv.channels, self._lanes) * self._vector_bytes
        strides = kernel.access(conv.image).strides
        self._down, self._across = (strides[x.number] * _SIZE for x in (conv.down, conv.across))
        # The extra line keeps the patches of a tile in different cache sets.
        self._patch_bytes = (POINTS * self._channel_bytes // ALIGNMENT + 1 | 1) * ALIGNMENT
        self._inputs = entry.reserve(conv.block * self._patch_bytes)
        self._sums = entry.reserve(conv.block * POINTS * self._row_bytes)
        self._verdicts = entry.reserve(conv.block * conv.vectors)
        self._windows = entry.reserve(_PIXELS * self._channel_bytes)
        self._spare = entry.fn.stack_slot(SIDE * SIDE * self._vector_bytes)
        self._results = entry.reserve(_PIXELS * self._row_bytes)

    def generate(self) -> Work:
        entry, fn, conv = self._entry, self._fn, self._conv
        filter_bytes = conv.panels * (POINTS + TAPS * TAPS) * self._point_bytes
        if conv.is_constant:
            prepack = entry.for_prepacking()
            filters, target = entry.prepacked(), prepack.prepacked()
            self._transform_filters(LLVMScope(prepack, self._kernel), target)
        else:
            filters = entry.reserve(filter_bytes)
            self._transform_filters(self._root, filters)
        self._root.hoist(self._epilogue)
        with fn.loop(entry.begin, entry.end) as position:
            item = fn.index(position)
            first, panel = item / conv.panels * conv.block, item % conv.panels
            count = (conv.patches - first).at_most(conv.block)
            vectors = (conv.column.steps - panel * conv.vectors).at_most(conv.vectors)
            with fn.when(panel.equals(0) | item.equals(entry.begin)):
                self._transform_inputs(first, count)
            points, is_wanted = filters.offset(panel * conv.panel_bytes), fn.variable(self._true())
            with fn.loop(0, POINTS) as point:
                with fn.when(fn.index(point).equals(FIRST_POINT)):
                    is_wanted.value = self._judge(first, count, points, vectors)
                with fn.when(is_wanted.value):
                    self._multiply(points, point, count)
            fn.finish(is_wanted)
            with self._patches(first, count) as patch:
                self._find_results(patch, self._taps(filters, panel), vectors)
                self._finish(patch, panel * conv.vectors * self._lanes)
        items = ceil_div(conv.patches, conv.block) * conv.panels
        cycles = growing_with(conv.patches, conv.cycles(hint(conv.patches)))
        if conv.is_constant:
            return Work(items, cycles, entry.scratch_bytes, 2, filter_bytes)
        grain = ceil_div(PATCHES_PER_FILTER_TRANSFORM, conv.block) * conv.panels
        return Work(items, cycles, entry.scratch_bytes, grain)

    def _true(self) -> Value:
        return self._fn.constant(1, BOOL)

    def _taps(self, filters: Value, panel: Value) -> Value:
        return filters.offset(
            (panel * TAPS * TAPS + self._conv.panels * POINTS) * self._point_bytes
        )

    def _transform_filters(self, root: LLVMScope, target: Value) -> None:
        fn, conv, width = root.fn, self._conv, self._conv.vectors * self._lanes
        down, across, by_channel = conv.filter_strides
        stride = self._kernel.access(conv.filters).strides[conv.column.number]
        spare = fn.stack_slot(SIDE * SIDE * self._vector_bytes)

        def one(scope: LLVMScope, source: Value, taps: Value, points: Value) -> None:
            def read(row: int, column: Position) -> Value:
                at = taps.offset((column + row * TAPS) * self._point_bytes)
                return fn.load(at, FLOAT32, self._lanes)

            def write(row: Position, column: int, value: Value) -> None:
                point = row * SIDE + (column + FIRST_POINT)
                fn.store(points.offset(point * self._point_bytes), value)

            values = []
            for tap, (row, column) in enumerate(grid(range(TAPS), repeat=2)):
                at = source.offset((column * across + row * down) * _SIZE)
                values.append(self._filled(access.load(at, FLOAT32, stride, scope.lanes)))
                fn.store(taps.offset(tap * self._point_bytes), values[-1])
            for point, factor in zip((REACH, FLOOR), bounds.filter_factors(values), strict=True):
                fn.store(points.offset(point * self._point_bytes), factor)
            transform(transforms.OF_FILTER, read, write, spare, self._lanes)

        for scope in conv.column.over(root):
            column = fn.index(scope.indices[conv.column.number])
            start, panel = target.offset(column % width * _SIZE), column / width
            with fn.loop(0, conv.channels) as channel:
                source = scope.address(conv.filters).offset(channel * by_channel * _SIZE)
                row = start.offset(channel * self._row_bytes)
                one(scope, source, self._taps(row, panel), row.offset(panel * conv.panel_bytes))

    def _filled(self, value: Value) -> Value:
        if value.lanes == self._lanes:
            return value
        return value.shuffle([lane % value.lanes for lane in range(self._lanes)])

    @contextmanager
    def _patches(self, first: Value, count: Value) -> Iterator[_Patch]:
        down, across = self._conv.down.extent, self._conv.across.extent
        tall, wide = ceil_div(down, PATCH), ceil_div(across, PATCH)
        with self._fn.loop(0, count) as number:
            patch = first + number
            row, column = patch / wide % tall * PATCH, patch % wide * PATCH
            top, left = row.at_most(down - PATCH), column.at_most(across - PATCH)
            sample = decoded(self._root, self._conv.samples, patch / (tall * wide))
            yield _Patch(number, sample, top, left, (row - top, column - left))

    def _pixels(self, patch: _Patch) -> Value:
        conv = self._conv
        corner = patch.sample.at(conv.down.number, patch.top).at(conv.across.number, patch.left)
        return corner.address(conv.image)

    def _channels(self, patch: _Patch) -> Iterator[tuple[Position, Read]]:
        """For each vector of channels: its offset, and what reads its pixels."""
        # It is no loop of the kernel, so it takes a number that none has.
        channels = Loop(len(self._kernel.extents), self._conv.channels, self._lanes)

        def reader(source: Value, lanes: access.Lanes) -> Read:
            def read(row: int, column: Position) -> Value:
                at = source.offset(column * self._across + row * self._down)
                return self._filled(access.load(at, FLOAT32, 1, lanes))

            return read

        pixels = self._pixels(patch)
        for scope in channels.over(patch.sample):
            offset = scope.indices[channels.number] * _SIZE
            yield offset, reader(pixels.offset(offset), scope.lanes)

    def _writer(self, target: Value, side: int, step_bytes: int) -> transforms.Write:
        """What stores a square of vectors."""
        return lambda row, column, value: self._fn.store(
            target.offset((row * side + column) * step_bytes), value
        )

    def _transform_inputs(self, first: Value, count: Value) -> None:
        step = self._channel_bytes
        with self._patches(first, count) as patch:
            for offset, read in self._channels(patch):
                points = self._inputs.offset(patch.number * self._patch_bytes + offset)
                write = self._writer(points.offset(FIRST_POINT * step), SIDE, step)
                transform(transforms.OF_INPUT, read, write, self._spare, self._lanes)
                factors = bounds.patch_factors(read, self._spare, self._lanes)
                for point, factor in zip((REACH, FLOOR), factors, strict=True):
                    self._fn.store(points.offset(point * step), factor)

    def _multiply(self, panel: Value, point: Position, count: Value) -> None:
        """Channels are summed in short runs, so that the error does not grow with their number."""
        fn, conv, zero = self._fn, self._conv, self._fn.constant(0, FLOAT32, self._lanes)
        # The next point's filters are fetched evenly over this one's tiles.
        tiles = (count + (conv.height - 1)) / conv.height
        pace = ((tiles + (self._row_bytes - 1)) / tiles).at_most(ALIGNMENT)
        filters = panel.offset(point * self._point_bytes)
        ahead = fn.variable(filters.offset(self._point_bytes))
        run = ceil_div(conv.channels, ceil_div(conv.channels, SHORT_SUM))
        with fn.loop(0, count, conv.height) as top, fn.loop(0, conv.channels, run) as start:
            inputs = self._inputs.offset(top * self._patch_bytes + point * self._channel_bytes)
            sums = [[fn.variable(zero) for _ in range(conv.vectors)] for _ in range(conv.height)]
            with fn.loop(start, fn.index(start + run).at_most(conv.channels)) as channel:
                prefetch(ahead.value)
                ahead.value = ahead.value.offset(pace)
                row = filters.offset(channel * self._row_bytes)
                starts = [row.offset(n * self._vector_bytes) for n in range(conv.vectors)]
                factors = [fn.load(at, FLOAT32, self._lanes) for at in starts]
                for patch, totals in enumerate(sums):
                    x = fn.load(inputs.offset(channel * _SIZE + patch * self._patch_bytes), FLOAT32)
                    for total, y in zip(totals, factors, strict=True):
                        total.value = multiply_add(x, y, total.value)
            tile = self._sums.offset((top * POINTS + point) * self._row_bytes)
            cells = [
                (tile.offset((patch * POINTS * conv.vectors + number) * self._vector_bytes), total)
                for patch, totals in enumerate(sums)
                for number, total in enumerate(totals)
            ]
            if run < conv.channels:
                with fn.when(start > 0):
                    for at, total in cells:
                        total.value += fn.load(at, FLOAT32, self._lanes)
            for at, total in cells:
                fn.store(at, total.value)

    def _sum_at(self, patch: _Patch, point: Position, vector: Position) -> Value:
        place = (patch.number * POINTS + point) * self._conv.vectors + vector
        return self._fn.load(self._sums.offset(place * self._vector_bytes), FLOAT32, self._lanes)

    def _verdict(self, patch: _Patch, vector: Position) -> Value:
        return self._verdicts.offset(patch.number * self._conv.vectors + vector)

    def _judge(self, first: Value, count: Value, panel: Value, vectors: Value) -> Value:
        """Notes which vectors of which patches are trusted, and gives whether any is."""
        fn, step = self._fn, self._channel_bytes
        is_any_trusted = fn.variable(~self._true())
        with self._patches(first, count) as patch:
            lacks_windows = fn.variable(self._true())
            with fn.loop(0, vectors) as vector:
                reach, floor = (self._sum_at(patch, point, vector) for point in (REACH, FLOOR))
                verdict = fn.variable(bounds.is_trusted(reach, floor))
                # Sparse patches need each window's own floor, which is closer and costs more.
                with fn.when(~verdict.value):
                    with fn.when(lacks_windows.value):
                        for offset, read in self._channels(patch):
                            write = self._writer(self._windows.offset(offset), PATCH, step)
                            bounds.window_sums(read, write, self._spare, self._lanes)
                    lacks_windows.value = ~self._true()
                    factors = panel.offset(vector * self._vector_bytes + FLOOR * self._point_bytes)
                    floors = self._by_pixel(self._windows, PATCH * step, step, factors)
                    verdict.value = bounds.is_trusted(reach, reduce(Value.at_most, floors))
                fn.store(self._verdict(patch, vector), verdict.value)
                is_any_trusted.value |= verdict.value
        return fn.finish(is_any_trusted)

    def _by_pixel(
        self, source: Value, down: Length, across: Length, factors: Value
    ) -> Iterator[Value]:
        """For each pixel of a patch, the sum over channels of its numbers times `factors`."""
        fn, zero = self._fn, self._fn.constant(0, FLOAT32, self._lanes)
        offsets = [row * down + column * across for row, column in grid(range(PATCH), repeat=2)]
        at_once = min(_PIXELS, fn.target.registers // 2)
        for first in range(0, _PIXELS, at_once):
            sums = [fn.variable(zero) for _ in range(at_once)]
            with fn.loop(0, self._conv.channels) as channel:
                y = fn.load(factors.offset(channel * self._row_bytes), FLOAT32, self._lanes)
                numbers = source.offset(channel * _SIZE)
                for total, offset in zip(sums, offsets[first:], strict=False):
                    x = fn.load(numbers.offset(offset), FLOAT32)
                    total.value = multiply_add(x, y, total.value)
            yield from [fn.finish(total) for total in sums]

    def _find_results(self, patch: _Patch, taps: Value, vectors: Value) -> None:
        fn = self._fn
        with fn.loop(0, vectors) as vector:

            def read(row: int, column: Position) -> Value:
                return self._sum_at(patch, column + (row * SIDE + FIRST_POINT), vector)

            results = self._results.offset(vector * self._vector_bytes)
            is_trusted = fn.load(self._verdict(patch, vector), BOOL)
            with fn.when(is_trusted):
                write = self._writer(results, PATCH, self._row_bytes)
                transform(transforms.TO_RESULT, read, write, self._spare, self._lanes)
            with fn.when(~is_trusted):
                self._convolve_directly(patch, taps.offset(vector * self._vector_bytes), results)

    def _convolve_directly(self, patch: _Patch, taps: Value, results: Value) -> None:
        fn, pixels = self._fn, self._pixels(patch)
        cells = [results.offset(pixel * self._row_bytes) for pixel in range(_PIXELS)]
        for cell in cells:
            fn.store(cell, fn.constant(0, FLOAT32, self._lanes))
        with fn.loop(0, TAPS) as row, fn.loop(0, TAPS) as column:
            source = pixels.offset(row * self._down + column * self._across)
            factors = taps.offset((row * TAPS + column) * self._point_bytes)
            sums = self._by_pixel(source, self._down, self._across, factors)
            for cell, total in zip(cells, sums, strict=True):
                fn.store(cell, total + fn.load(cell, FLOAT32, self._lanes))

    def _finish(self, patch: _Patch, start: Value) -> None:
        fn, conv = self._fn, self._conv
        for scope in conv.column.over_chunk(patch.sample, start, conv.vectors * self._lanes):
            results = self._results.offset((scope.indices[conv.column.number] - start) * _SIZE)
            scope.hoist(self._epilogue)
            with (
                fn.loop(patch.skipped[0], PATCH) as row,
                fn.loop(patch.skipped[1], PATCH) as column,
            ):
                pixel = scope.at(conv.down.number, patch.top + row)
                pixel = pixel.at(conv.across.number, patch.left + column)
                at = results.offset((row * PATCH + column) * self._row_bytes)
                pixel.values[self._product] = access.load(at, FLOAT32, 1, scope.lanes)
                for instruction in self._epilogue:
                    if instruction not in pixel.values:
                        pixel.evaluate(instruction)
