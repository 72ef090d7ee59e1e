"""Copies a contraction's columns into a panel: for each step of the sum, one row of vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
)
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.nests import Division
from ngraph_ir.transformers.cpu.prefetching import prefetch_for_packing
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.transposing import line_starts, transposed
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.loops.instructions import Product

# A multiple of the side of every square that is transposed.
SQUARE = 16


class Columns(NamedTuple):
    """Those of one panel. Of a free length all `width` are computed, and so many are `used`."""

    start: Value
    width: int
    used: Value | None = None

    def active(self, first: Position, lanes: int) -> int | Value:
        """How many lanes are in use from a column on. It is 0 or less beyond the last."""
        if self.used is not None:
            return (self.used - first).at_most(lanes)
        return min(lanes, self.width - first) if isinstance(first, int) else lanes


def vectors_at(start: Value, scope: LLVMScope, tiling: Tiling, columns: Columns) -> Iterator[Value]:
    """The operand's next `columns` elements, where they lie."""
    load = scope.kernel.access(tiling.by_column)
    stride = load.strides[tiling.column.number]
    for first in range(0, columns.width, tiling.lanes):
        at = start.offset(first * stride * load.dtype.itemsize)
        yield _load(at, scope, tiling, stride, columns.active(first, tiling.lanes))


def across_columns(
    scope: LLVMScope, tiling: Tiling, columns: Columns, number: int
) -> Iterator[Value]:
    """The values of an instruction for the next `columns`."""
    for first in range(0, columns.width, tiling.lanes):
        active = columns.active(first, tiling.lanes)
        lanes = Lanes.holding(active) if isinstance(active, int) else Lanes(tiling.lanes, active)
        point = scope.at(tiling.column.number, columns.start + first, lanes)
        yield _filled(point.value(number), tiling.lanes)


def _load(
    start: Value, scope: LLVMScope, tiling: Tiling, stride: Length, active: int | Value
) -> Value:
    dtype = scope.kernel.instructions[tiling.by_column].dtype
    return _filled(access.load(start, dtype, stride, Lanes(tiling.lanes, active)), tiling.lanes)


def _filled(value: Value, lanes: int) -> Value:
    if 1 < value.lanes < lanes:
        return value.shuffle([min(lane, value.lanes - 1) for lane in range(lanes)])
    return value.spread(lanes)


def pack(
    scope: LLVMScope,
    tiling: Tiling,
    blocks: Division,
    block: Position,
    columns: Columns,
    panel: Value,
) -> None:
    """The panel has the product's own type. For a coding, it gets the codes alone."""
    fn, factor, dtype = scope.fn, tiling.factor, scope.kernel.find(Product)[1].dtype
    number = tiling.coding.codes if tiling.coding else factor.numbers[-1]
    is_plain = number == factor.load and not scope.kernel.access(number).scales
    vector_bytes = tiling.lanes * dtype.itemsize
    row_bytes = ceil_div(columns.width, tiling.lanes) * vector_bytes
    stride = factor.strides[tiling.column.number]
    cursor = fn.variable(panel)
    if stride in (0, 1) or not blocks.loops or factor.strides[blocks.loops[-1].number] != 1:
        for point in blocks.over(scope, block):
            prefetch_for_packing(point, tiling, columns.width)
            if is_plain:
                vectors = vectors_at(point.address(number), point, tiling, columns)
            else:
                vectors = across_columns(point, tiling, columns, number)
            for place, vector in enumerate(vectors):
                fn.store(cursor.value.offset(place * vector_bytes), convert(vector, dtype))
            cursor.value = cursor.value.offset(row_bytes)
        fn.finish(cursor)
        return

    def lines(point: LLVMScope, first: Position, count: int | Value) -> list[Value]:
        lanes = Lanes(tiling.lanes, count)
        if is_plain:
            pitch = stride * scope.kernel.instructions[number].dtype.itemsize
            starts = line_starts(point.address(number).offset(first * pitch), pitch, lanes)
            return [_load(at, scope, tiling, 1, point.lanes.active) for at in starts]
        last = tiling.column.extent - 1
        places = [
            columns.start + first + n
            for n in range(count if isinstance(count, int) else lanes.width)
        ]
        places = places if isinstance(count, int) else [place.at_most(last) for place in places]
        values = [point.at(tiling.column.number, place).value(number) for place in places]
        return [_filled(value, tiling.lanes) for value in values]

    def transpose(point: LLVMScope, vector: Position, count: int | Value) -> None:
        read = [convert(line, dtype) for line in lines(point, vector * tiling.lanes, count)]
        rows, steps = transposed(read, tiling.lanes), point.lanes.active
        target = cursor.value.offset(vector * vector_bytes)
        for step, row in enumerate(rows[:steps] if isinstance(steps, int) else rows):
            fn.store(target.offset(step * row_bytes), row)

    blocks = _as_one_run(blocks, factor.strides) if is_plain else blocks
    whole, rest = divmod(columns.width, tiling.lanes)
    for point in blocks.in_steps_of(tiling.lanes).over(scope, block):
        if whole:
            with fn.loop(0, whole) as square:
                transpose(point, square, columns.active(square * tiling.lanes, tiling.lanes))
        if rest:
            transpose(point, whole, rest)
        cursor.value = cursor.value.offset(point.lanes.active * row_bytes)
    fn.finish(cursor)


def _as_one_run(blocks: Division, strides: tuple[Length, ...]) -> Division:
    """Joins the last loops where the operand runs straight through them, to fill whole squares."""
    *outer, last = blocks.loops
    chunk, cut = blocks.chunk, blocks.cut
    while outer and strides[outer[-1].number] == last.extent and (not chunk or len(outer) > cut):
        if chunk and len(outer) - 1 == cut:
            if chunk * last.extent % SQUARE:
                break
            chunk *= last.extent
        last = last._replace(extent=last.extent * outer.pop().extent)
    return Division((*outer, last), cut, chunk)
