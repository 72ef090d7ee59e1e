"""Copies a contraction's columns into a panel: for each step of the sum, one row of vectors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import widened
from ngraph_ir.op_graph.symbolic import (
    Length,
    ceil_div,
)
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.nests import Division
from ngraph_ir.transformers.cpu.prefetching import prefetch_for_packing
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.transposing import line_starts, transposed
from ngraph_ir.transformers.cpu.values import Position, Value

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


def _load(
    start: Value, scope: LLVMScope, tiling: Tiling, stride: Length, active: int | Value
) -> Value:
    dtype = scope.kernel.instructions[tiling.by_column].dtype
    value = access.load(start, dtype, stride, Lanes(tiling.lanes, active))
    if 1 < value.lanes < tiling.lanes:
        return value.shuffle([min(lane, value.lanes - 1) for lane in range(tiling.lanes)])
    return value.spread(tiling.lanes)


def pack(
    scope: LLVMScope,
    tiling: Tiling,
    blocks: Division,
    block: Position,
    columns: Columns,
    panel: Value,
) -> None:
    fn = scope.fn
    load = scope.kernel.access(tiling.by_column)
    vector_bytes = tiling.lanes * widened(load.dtype).itemsize
    row_bytes = ceil_div(columns.width, tiling.lanes) * vector_bytes
    stride = load.strides[tiling.column.number]
    cursor = fn.variable(panel)
    if stride in (0, 1) or not blocks.loops or load.strides[blocks.loops[-1].number] != 1:
        for point in blocks.over(scope, block):
            prefetch_for_packing(point, tiling, columns.width)
            start = point.address(tiling.by_column)
            for number, vector in enumerate(vectors_at(start, scope, tiling, columns)):
                fn.store(cursor.value.offset(number * vector_bytes), vector)
            cursor.value = cursor.value.offset(row_bytes)
        fn.finish(cursor)
        return

    def transpose(start: Value, steps: int | Value, vector: Position, count: int | Value) -> None:
        pitch = stride * load.dtype.itemsize
        starts = line_starts(
            start.offset(vector * tiling.lanes * pitch), pitch, Lanes(tiling.lanes, count)
        )
        rows = transposed([_load(at, scope, tiling, 1, steps) for at in starts], tiling.lanes)
        target = cursor.value.offset(vector * vector_bytes)
        for step, row in enumerate(rows[:steps] if isinstance(steps, int) else rows):
            fn.store(target.offset(step * row_bytes), row)

    blocks = _as_one_run(blocks, load.strides)
    in_squares = (*blocks.loops[:-1], blocks.loops[-1]._replace(lanes=tiling.lanes))
    whole, rest = divmod(columns.width, tiling.lanes)
    for point in blocks._replace(loops=in_squares).over(scope, block):
        start, steps = point.address(tiling.by_column), point.lanes.active
        if whole:
            with fn.loop(0, whole) as square:
                count = columns.active(square * tiling.lanes, tiling.lanes)
                transpose(start, steps, square, count)
        if rest:
            transpose(start, steps, whole, rest)
        cursor.value = cursor.value.offset(steps * row_bytes)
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
