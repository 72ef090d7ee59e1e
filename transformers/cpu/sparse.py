"""Code for a CSR matrix, or its transpose, times a dense one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, INT64
from ngraph_ir.op_graph.ops.sparse import column_dtype
from ngraph_ir.op_graph.summing import SHORT_PRODUCT, SHORT_SUM
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
    ceil_div,
    is_at_most,
)
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work
from ngraph_ir.transformers.cpu.nests import Loop
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value
from ngraph_ir.transformers.loops.instructions import SparseProduct
from ngraph_ir.transformers.loops.kernels import Kernel

# The count of elements is not known while compiling; this guess only decides about threads.
_TYPICAL_ROW = 16
_SUMS_IN_REGISTERS = 8
# Columns with many elements are summed again in float64, in at most this many passes.
_BUSY_PASSES = 8


def generate_sparse(entry: KernelEntry, kernel: Kernel) -> Work:
    return _SparseProduct(entry, kernel).generate()


class _SparseProduct:
    def __init__(self, entry: KernelEntry, kernel: Kernel) -> None:
        self._entry, self._fn = entry, entry.fn
        self._root = scope = LLVMScope(entry, kernel)
        _, product = kernel.find(SparseProduct)
        self._dtype, self._shape = product.dtype, product.shape
        addresses, self._dense = map(scope.address, product.args)
        self._result = scope.address(kernel.sweeps[0][0])
        self._starts, self._columns, self._values = (
            self._fn.word(addresses, number, POINTER) for number in range(3)
        )
        self._lanes = entry.fn.target.vector_bytes // self._dtype.itemsize

    def generate(self) -> Work:
        vectors = ceil_div(self._shape.features, self._lanes)
        cycles = self._shape.rows * _TYPICAL_ROW * (2 + 2 * vectors)
        if self._shape.is_transposed:
            self._scatter_rows()
            return Work(vectors, cycles, self._entry.scratch_bytes, grain=vectors)
        self._gather_rows()
        return Work(self._shape.rows, cycles, 0)

    def _gather_rows(self) -> None:
        """An item is a row of the result, summed in registers."""
        fn = self._fn
        with fn.loop(self._entry.begin, self._entry.end) as row:
            start, stop = self._span(row)
            is_long = self._may_be_long(self._shape.columns) and stop - start > SHORT_PRODUCT
            width = _SUMS_IN_REGISTERS * self._lanes
            for first, lanes in self._pieces(0, self._shape.features, width):
                if is_long is not False:
                    with fn.when(is_long):
                        self._store(row, first, self._long_sum(start, stop, first, lanes), lanes)
                with fn.when(is_long is False or ~is_long):
                    self._store(row, first, self._sum(start, stop, first, lanes), lanes)

    def _may_be_long(self, terms: Length) -> bool:
        return self._dtype == FLOAT32 and not is_at_most(terms, SHORT_PRODUCT)

    def _sum(self, start: Value, stop: Value, first: Position, lanes: Lanes) -> Value:
        total = self._fn.variable(self._fn.constant(0, self._dtype, lanes.width))
        with self._elements(start, stop) as (column, factor):
            term = self._load(self._dense, column, first, lanes)
            total.value = multiply_add(factor, term, total.value)
        return self._fn.finish(total)

    def _long_sum(self, start: Value, stop: Value, first: Position, lanes: Lanes) -> Value:
        fn = self._fn
        total = fn.variable(fn.constant(0, FLOAT64, lanes.width))
        with fn.loop(start, stop, SHORT_SUM) as at:
            block = self._sum(fn.index(at), stop.at_most(at + SHORT_SUM), first, lanes)
            total.value += convert(block, FLOAT64)
        return convert(fn.finish(total), self._dtype)

    def _scatter_rows(self) -> None:
        """An item is one vector of features, so that threads never add to the same element."""
        fn, shape, width = self._fn, self._shape, self._lanes
        start, stop = self._entry.begin * width, self._entry.end * width
        counts = self._entry.reserve(8 * shape.columns) if self._may_be_long(shape.rows) else None
        with fn.loop(0, shape.columns) as column:
            if counts is not None:
                fn.store(counts.offset(column * 8), fn.index(0))
            for first, lanes in self._pieces(start, stop, width):
                self._store(column, first, fn.constant(0, self._dtype), lanes)
        with fn.loop(0, shape.rows) as row, self._elements(*self._span(row)) as (column, factor):
            if counts is not None:
                fn.store(counts.offset(column * 8), fn.word(counts, column) + 1)
            for first, lanes in self._pieces(start, stop, width):
                term = self._load(self._dense, row, first, lanes)
                total = self._load(self._result, column, first, lanes)
                self._store(column, first, multiply_add(factor, term, total), lanes)
        if counts is not None:
            self._redo_busy_columns(counts, start, stop)

    def _redo_busy_columns(self, counts: Value, start: Value, stop: Value) -> None:
        """Each column's count becomes its number among the busy ones, or -1."""
        fn, shape, width = self._fn, self._shape, self._lanes
        busy = fn.variable(0)
        with fn.loop(0, shape.columns) as column:
            is_busy = fn.word(counts, column) > SHORT_PRODUCT
            fn.store(counts.offset(column * 8), is_busy.select(busy.value, -1))
            busy.value += convert(is_busy, INT64)
        slots = ceil_div(shape.columns, _BUSY_PASSES)
        totals = self._entry.reserve(8 * slots * shape.features)

        @contextmanager
        def if_in_pass(column: Position, lowest: Position) -> Iterator[Value]:
            slot = fn.word(counts, column) - lowest
            with fn.when((slot >= 0) & (slot < slots)):
                yield totals.offset(slot * shape.features * 8)

        with fn.loop(0, fn.finish(busy), slots) as lowest:
            with fn.loop(0, shape.columns) as column, if_in_pass(column, lowest) as sums:
                for first, lanes in self._pieces(start, stop, width):
                    access.store(sums.offset(first * 8), fn.constant(0, FLOAT64), FLOAT64, 1, lanes)
            with (
                fn.loop(0, shape.rows) as row,
                self._elements(*self._span(row)) as (column, factor),
                if_in_pass(column, lowest) as sums,
            ):
                for first, lanes in self._pieces(start, stop, width):
                    term = convert(self._load(self._dense, row, first, lanes), FLOAT64)
                    total = access.load(sums.offset(first * 8), FLOAT64, 1, lanes)
                    total = multiply_add(convert(factor, FLOAT64), term, total)
                    access.store(sums.offset(first * 8), total, FLOAT64, 1, lanes)
            with fn.loop(0, shape.columns) as column, if_in_pass(column, lowest) as sums:
                for first, lanes in self._pieces(start, stop, width):
                    total = access.load(sums.offset(first * 8), FLOAT64, 1, lanes)
                    self._store(column, first, convert(total, self._dtype), lanes)

    def _pieces(
        self, start: Position, stop: Position, width: int
    ) -> Iterator[tuple[Position, Lanes]]:
        """Covers the features from `start` to `stop`: in whole vectors, then the rest."""
        fn, features = self._fn, self._shape.features
        if isinstance(features, Symbolic):
            across = Loop(0, features, width)
            for point in across.between(self._root, start, fn.index(stop).at_most(features)):
                yield point.indices[0], point.lanes
            return
        rest = features % width
        if features <= width:
            yield 0, Lanes.holding(features)
            return
        with fn.loop(start, fn.index(stop).at_most(features - rest), width) as first:
            yield first, Lanes(width, width)
        if rest:
            with fn.when(fn.index(stop) >= features):
                yield features - rest, Lanes.holding(rest)

    def _span(self, row: Position) -> tuple[Value, Value]:
        return self._fn.word(self._starts, row), self._fn.word(self._starts, row + 1)

    @contextmanager
    def _elements(self, start: Value, stop: Value) -> Iterator[tuple[Value, Value]]:
        """A loop over some stored elements: their column and their value."""
        fn, index, stored = self._fn, column_dtype(self._shape.columns), self._shape.stored
        with fn.loop(start, stop) as at:
            column = fn.load(self._columns.offset(at * index.itemsize), index)
            value = access.load(self._values.offset(at * stored.itemsize), stored, 0, Lanes())
            yield convert(column, INT64), convert(value, self._dtype)

    def _at(self, matrix: Value, row: Position, feature: Position) -> Value:
        return matrix.offset((row * self._shape.features + feature) * self._dtype.itemsize)

    def _load(self, matrix: Value, row: Position, first: Position, lanes: Lanes) -> Value:
        return access.load(self._at(matrix, row, first), self._dtype, 1, lanes)

    def _store(self, row: Position, first: Position, value: Value, lanes: Lanes) -> None:
        access.store(self._at(self._result, row, first), value, self._dtype, 1, lanes)
