"""Code for a CSR matrix, or its transpose, times a dense one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ngraph_ir.op_graph.dtypes import INT64
from ngraph_ir.op_graph.ops.sparse import column_dtype
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.elementwise import multiply_add
from ngraph_ir.transformers.cpu.entry import Entry, Work
from ngraph_ir.transformers.cpu.nests import ceil_div
from ngraph_ir.transformers.cpu.scope import Scope
from ngraph_ir.transformers.cpu.values import POINTER, Position, Value
from ngraph_ir.transformers.loops.kernels import Kernel

# The count of elements is not known while compiling; this guess only decides about threads.
_TYPICAL_ROW = 16
_SUMS_IN_REGISTERS = 8


def generate_sparse(entry: Entry, kernel: Kernel) -> Work:
    return _SparseProduct(entry, kernel).generate()


class _SparseProduct:
    def __init__(self, entry: Entry, kernel: Kernel) -> None:
        self._entry, self._fn, scope = entry, entry.fn, Scope(entry, kernel)
        product = next(each for each in kernel.instructions if each.name == "sparse_product")
        self._dtype, self._shape = product.dtype, product.detail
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
            return Work(vectors, cycles, 0, grain=vectors)
        self._gather_rows()
        return Work(self._shape.rows, cycles, 0)

    def _gather_rows(self) -> None:
        """An item is a row of the result, summed in registers."""
        fn = self._fn
        with fn.loop(self._entry.begin, self._entry.end) as row:
            width = _SUMS_IN_REGISTERS * self._lanes
            for first, lanes in self._pieces(0, self._shape.features, width):
                total = fn.variable(fn.constant(0, self._dtype, lanes.width))
                with self._elements(row) as (column, factor):
                    term = self._load(self._dense, column, first, lanes)
                    total.value = multiply_add(factor, term, total.value)
                self._store(row, first, fn.finish(total), lanes)

    def _scatter_rows(self) -> None:
        """An item is one vector of features, so that threads never add to the same element."""
        fn, shape, width = self._fn, self._shape, self._lanes
        start, stop = self._entry.begin * width, self._entry.end * width
        with fn.loop(0, shape.columns) as column:
            for first, lanes in self._pieces(start, stop, width):
                self._store(column, first, fn.constant(0, self._dtype), lanes)
        with fn.loop(0, shape.rows) as row, self._elements(row) as (column, factor):
            for first, lanes in self._pieces(start, stop, width):
                term = self._load(self._dense, row, first, lanes)
                total = self._load(self._result, column, first, lanes)
                self._store(column, first, multiply_add(factor, term, total), lanes)

    def _pieces(
        self, start: Position, stop: Position, width: int
    ) -> Iterator[tuple[Position, Lanes]]:
        """Covers the features from `start` to `stop`: in whole vectors, then the rest."""
        fn, features = self._fn, self._shape.features
        rest = features % width
        if features <= width:
            yield 0, Lanes.holding(features)
            return
        with fn.loop(start, fn.index(stop).at_most(features - rest), width) as first:
            yield first, Lanes(width, width)
        if rest:
            with fn.when(stop >= features):
                yield features - rest, Lanes.holding(rest)

    @contextmanager
    def _elements(self, row: Position) -> Iterator[tuple[Value, Value]]:
        """A loop over a row's stored elements: their column and their value."""
        fn, index, stored = self._fn, column_dtype(self._shape.columns), self._shape.stored
        with fn.loop(fn.word(self._starts, row), fn.word(self._starts, row + 1)) as at:
            column = fn.load(self._columns.offset(at * index.itemsize), index)
            value = access.load(self._values.offset(at * stored.itemsize), stored, 0, Lanes())
            yield convert(column, INT64), convert(value, self._dtype)

    def _at(self, matrix: Value, row: Position, feature: Position) -> Value:
        return matrix.offset((row * self._shape.features + feature) * self._dtype.itemsize)

    def _load(self, matrix: Value, row: Position, first: Position, lanes: Lanes) -> Value:
        return access.load(self._at(matrix, row, first), self._dtype, 1, lanes)

    def _store(self, row: Position, first: Position, value: Value, lanes: Lanes) -> None:
        access.store(self._at(self._result, row, first), value, self._dtype, 1, lanes)
