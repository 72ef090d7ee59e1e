"""Code for the convolution. An item is one block of patches and one panel of output channels."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ngraph_ir.op_graph.dtypes import FLOAT32
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.entry import PREPACK, Entry, Work
from ngraph_ir.transformers.cpu.nests import Loop, ceil_div, decoded, nested
from ngraph_ir.transformers.cpu.prefetching import prefetch
from ngraph_ir.transformers.cpu.scope import Scope
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.cpu.vector_math import any_lane
from ngraph_ir.transformers.cpu.winograd import transforms
from ngraph_ir.transformers.cpu.winograd.matching import (
    PATCHES_PER_FILTER_TRANSFORM,
    POINTS,
    Convolution,
)
from ngraph_ir.transformers.cpu.winograd.transforms import PATCH, SIDE, transform
from ngraph_ir.transformers.loops.kernels import Kernel
from ngraph_ir.transformers.memory import ALIGNMENT

_SIZE = FLOAT32.itemsize


class WinogradKernel:
    """Transformed, the input is [patch, point, channel], the filters are [panel, point, channel,
    column] and their products are [patch, point, column]."""

    def __init__(self, entry: Entry, kernel: Kernel, product: int, conv: Convolution) -> None:
        self._entry, self._fn, self._kernel = entry, entry.fn, kernel
        self._product, self._conv, self._root = product, conv, Scope(entry, kernel)
        self._epilogue = [n for n in kernel.needed_by(kernel.sweeps[0]) if n != product]
        self._lanes = conv.column.lanes
        self._vector_bytes = self._lanes * _SIZE
        self._row_bytes = conv.vectors * self._vector_bytes
        self._channel_bytes = ceil_div(conv.channels, self._lanes) * self._vector_bytes
        # The extra line keeps the patches of a tile in different cache sets.
        self._patch_bytes = POINTS * self._channel_bytes + ALIGNMENT
        self._inputs = entry.reserve(conv.block * self._patch_bytes)
        self._sums = entry.reserve(conv.block * POINTS * self._row_bytes)
        self._spare = entry.fn.stack_slot(POINTS * self._vector_bytes)
        self._results = entry.reserve(PATCH * PATCH * self._vector_bytes)

    def generate(self) -> Work:
        entry, fn, conv = self._entry, self._fn, self._conv
        filter_bytes = conv.panels * conv.panel_bytes
        if conv.is_constant:
            prepack = Entry(fn.module, PREPACK)
            filters, target = (e.operand(self._root.operand_count) for e in (entry, prepack))
            self._transform_filters(Scope(prepack, self._kernel), target)
        else:
            filters = entry.reserve(filter_bytes)
            self._transform_filters(self._root, filters)
        self._root.hoist(self._epilogue)
        with fn.loop(entry.begin, entry.end) as position:
            item = fn.index(position)
            first, panel = item / conv.panels * conv.block, item % conv.panels
            count = (conv.patches - first).at_most(conv.block)
            with fn.when(panel.equals(0) | item.equals(entry.begin)):
                self._transform_inputs(first, count)
            self._multiply(filters.offset(panel * conv.panel_bytes), count)
            self._finish(first, count, panel * conv.vectors * self._lanes)
        items = ceil_div(conv.patches, conv.block) * conv.panels
        if conv.is_constant:
            return Work(items, conv.cycles, entry.scratch_bytes, 2, filter_bytes)
        grain = ceil_div(PATCHES_PER_FILTER_TRANSFORM, conv.block) * conv.panels
        return Work(items, conv.cycles, entry.scratch_bytes, grain)

    def _transform_filters(self, root: Scope, target: Value) -> None:
        fn, conv, width = root.fn, self._conv, self._conv.vectors * self._lanes
        down, across, by_channel = conv.filter_strides
        stride = self._kernel.instructions[conv.filters].detail.strides[conv.column.number]
        spare = fn.stack_slot(POINTS * self._vector_bytes)

        def one(scope: Scope, source: Value, result: Value) -> None:
            def read(row: int, column: Position) -> Value:
                at = source.offset((column * across + row * down) * _SIZE)
                return self._filled(access.load(at, FLOAT32, stride, scope.lanes))

            def write(row: Position, column: int, value: Value) -> None:
                point = row * SIDE + column
                fn.store(result.offset(point * conv.channels * self._row_bytes), value)

            transform(transforms.OF_FILTER, read, write, spare, self._lanes)

        for scope in conv.column.over(root):
            column = fn.index(scope.indices[conv.column.number])
            start = target.offset(column / width * conv.panel_bytes + column % width * _SIZE)
            with fn.loop(0, conv.channels) as channel:
                source = scope.address(conv.filters).offset(channel * by_channel * _SIZE)
                one(scope, source, start.offset(channel * self._row_bytes))

    def _filled(self, value: Value) -> Value:
        if value.lanes == self._lanes:
            return value
        return value.shuffle([lane % value.lanes for lane in range(self._lanes)])

    @contextmanager
    def _patches(self, first: Value, count: Value) -> Iterator[tuple[Position, Scope, list[Value]]]:
        """A loop that gives a patch's number in its block, its sample, and its corner."""
        conv = self._conv
        tall, wide = (ceil_div(loop.extent, PATCH) for loop in (conv.down, conv.across))
        with self._fn.loop(0, count) as number:
            patch = first + number
            corner = [patch / wide % tall * PATCH, patch % wide * PATCH]
            yield number, decoded(self._root, conv.samples, patch / (tall * wide)), corner

    def _inside(self, corner: list[Value]) -> list[Value]:
        """A last patch moves back to fit; what it shares with its neighbour is not stored again."""
        loops = self._conv.down, self._conv.across
        return [at.at_most(loop.extent - PATCH) for at, loop in zip(corner, loops, strict=True)]

    def _transform_inputs(self, first: Value, count: Value) -> None:
        conv = self._conv
        strides = self._kernel.instructions[conv.image].detail.strides
        down, across = strides[conv.down.number], strides[conv.across.number]
        # It is no loop of the kernel, so it takes a number that none has.
        channels = Loop(len(strides), conv.channels, self._lanes)

        def one(scope: Scope, source: Value, result: Value) -> None:
            def read(row: int, column: Position) -> Value:
                at = source.offset((column * across + row * down) * _SIZE)
                return self._filled(access.load(at, FLOAT32, 1, scope.lanes))

            def write(row: Position, column: int, value: Value) -> None:
                self._fn.store(result.offset((row * SIDE + column) * self._channel_bytes), value)

            transform(transforms.OF_INPUT, read, write, self._spare, self._lanes)

        with self._patches(first, count) as (number, sample, corner):
            top, left = self._inside(corner)
            source = (
                sample.at(conv.down.number, top).at(conv.across.number, left).address(conv.image)
            )
            result = self._inputs.offset(number * self._patch_bytes)
            for scope in channels.over(sample):
                at = scope.indices[channels.number] * _SIZE
                one(scope, source.offset(at), result.offset(at))

    def _multiply(self, panel: Value, count: Value) -> None:
        fn, conv = self._fn, self._conv
        point_bytes, zero = conv.channels * self._row_bytes, fn.constant(0, FLOAT32, self._lanes)
        # The next point's filters are fetched evenly over this one's tiles.
        pace = min(ALIGNMENT, ceil_div(self._row_bytes, conv.block // conv.height))
        with fn.loop(0, POINTS) as point:
            filters = panel.offset(point * point_bytes)
            ahead = fn.variable(filters.offset(point_bytes))
            with fn.loop(0, count, conv.height) as top:
                inputs = self._inputs.offset(top * self._patch_bytes + point * self._channel_bytes)
                sums = [
                    [fn.variable(zero) for _ in range(conv.vectors)] for _ in range(conv.height)
                ]
                with fn.loop(0, conv.channels) as channel:
                    prefetch(ahead.value)
                    ahead.value = ahead.value.offset(pace)
                    row = filters.offset(channel * self._row_bytes)
                    starts = [row.offset(n * self._vector_bytes) for n in range(conv.vectors)]
                    factors = [fn.load(at, FLOAT32, self._lanes) for at in starts]
                    for patch, totals in enumerate(sums):
                        x = fn.load(
                            inputs.offset(channel * _SIZE + patch * self._patch_bytes), FLOAT32
                        )
                        for total, y in zip(totals, factors, strict=True):
                            total.value = multiply_add(x, y, total.value)
                for patch, totals in enumerate(sums):
                    at = self._sums.offset(((top + patch) * POINTS + point) * self._row_bytes)
                    for number, total in enumerate(totals):
                        fn.store(at.offset(number * self._vector_bytes), total.value)

    def _finish(self, first: Value, count: Value, start: Value) -> None:
        fn, conv = self._fn, self._conv

        def result(row: Position, column: Position) -> Value:
            return self._results.offset((row * PATCH + column) * self._vector_bytes)

        def untransform(sums: Value) -> None:
            def read(row: int, column: Position) -> Value:
                at = sums.offset((column + row * SIDE) * self._row_bytes)
                return fn.load(at, FLOAT32, self._lanes)

            def write(row: Position, column: int, value: Value) -> None:
                fn.store(result(row, column), value)

            transform(transforms.TO_RESULT, read, write, self._spare, self._lanes)

        with self._patches(first, count) as (number, sample, corner):
            top, left = self._inside(corner)
            sums = self._sums.offset(number * POINTS * self._row_bytes)
            for scope in conv.column.over_chunk(sample, start, conv.vectors * self._lanes):
                untransform(sums.offset((scope.indices[conv.column.number] - start) * _SIZE))
                scope.hoist(self._epilogue)
                with (
                    fn.loop(corner[0] - top, PATCH) as row,
                    fn.loop(corner[1] - left, PATCH) as column,
                ):
                    pixel = scope.at(conv.down.number, top + row).at(
                        conv.across.number, left + column
                    )
                    value = access.load(result(row, column), FLOAT32, 1, scope.lanes)
                    pixel.values[self._product] = self._finite_or_direct(pixel, value)
                    for instruction in self._epilogue:
                        if instruction not in pixel.values:
                            pixel.evaluate(instruction)

    def _finite_or_direct(self, pixel: Scope, value: Value) -> Value:
        """The transforms would spread a NaN over its patch, and turn infinities into NaNs."""
        fn, kernel, result = self._fn, self._kernel, self._fn.variable(value)
        with fn.when(any_lane(~(abs(value) < math.inf))):
            result.value = fn.constant(0, FLOAT32, value.lanes)
            depth = [Loop(n, extent) for n, extent in enumerate(kernel.extents)][
                len(kernel.outer) :
            ]
            for term in nested(pixel, depth):
                x, y = term.load(self._conv.image), term.load(self._conv.filters)
                result.value = multiply_add(x, y, result.value)
        return fn.finish(result)
