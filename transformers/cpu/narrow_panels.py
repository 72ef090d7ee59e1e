"""Panels that hold their numbers in 16, 8 or 4 bits.

Each lane of a grouped panel has several steps of the sum, for one instruction to take.
A coded panel is in runs of steps: the columns' zero points and scales, and then their codes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_

from ngraph_ir.op_graph.dtypes import FLOAT32, INT32, DType
from ngraph_ir.op_graph.symbolic import Length, ceil_div
from ngraph_ir.transformers.cpu import access
from ngraph_ir.transformers.cpu.access import Lanes
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.codings import NIBBLE_ZERO, Coding
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.nests import Division, points
from ngraph_ir.transformers.cpu.packing import Columns, across_columns
from ngraph_ir.transformers.cpu.prefetching import prefetch_codes
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.tiling import Tiling
from ngraph_ir.transformers.cpu.values import Position, Value
from ngraph_ir.transformers.loops.instructions import Product
from ngraph_ir.transformers.loops.kernels import Kernel

_WORD_BYTES, _NIBBLES = 4, 8
# So many steps of plain codes are written out in a row.
_UNROLLED = 2


def panel_bytes(kernel: Kernel, tiling: Tiling) -> Length:
    if tiling.dot is None and tiling.coding is None:
        return points(tiling.depth) * tiling.width * kernel.find(Product)[1].dtype.itemsize
    *outer, last = tiling.depth
    if tiling.dot is not None:
        return (
            points(outer)
            * ceil_div(last.extent, tiling.dot.steps)
            * tiling.width
            * tiling.dot.word.itemsize
        )
    coding = tiling.coding
    assert coding is not None

    def run_bytes(steps: int) -> int:
        heading = sum(kernel.instructions[number].dtype.itemsize for number in coding.heading)
        if coding.is_packed:
            return heading + ceil_div(steps, _NIBBLES) * _WORD_BYTES
        return heading + steps * kernel.instructions[coding.codes].dtype.itemsize

    whole, rest = divmod(int(last.extent), coding.run)
    column = whole * run_bytes(coding.run) + (run_bytes(rest) if rest else 0)
    return points(outer) * column * tiling.width


class _Rows:
    """Reads or writes a panel, one row of vectors after another."""

    def __init__(self, cursor: Variable, tiling: Tiling, columns: Columns) -> None:
        self.cursor, self._lanes = cursor, Lanes(tiling.lanes, tiling.lanes)
        self._vectors = ceil_div(columns.width, tiling.lanes)

    def _next(self, dtype: DType, rows: Position = 1) -> list[Value]:
        start, size = self.cursor.value, self._lanes.width * dtype.itemsize
        self.cursor.value = start.offset(rows * (self._vectors * size))
        return [start.offset(number * size) for number in range(self._vectors)]

    def read(self, dtype: DType, rows: Position = 1) -> list[Value]:
        return [access.load(at, dtype, 1, self._lanes) for at in self._next(dtype, rows)]

    def write(self, values: Sequence[Value], dtype: DType) -> None:
        for at, value in zip(self._next(dtype), values, strict=True):
            access.store(at, value, dtype, 1, self._lanes)


def _words(rows: Sequence[Sequence[Value]], bits: int) -> list[Value]:
    """Each column's integers side by side, the first row's lowest."""
    return [
        reduce(or_, [(x & (2**bits - 1)) << (bits * place) for place, x in enumerate(column)])
        for column in zip(*rows, strict=True)
    ]


def group(
    scope: LLVMScope,
    tiling: Tiling,
    blocks: Division,
    block: Position,
    columns: Columns,
    source: Value,
    target: Variable,
) -> None:
    """From the wide panel of a block. Steps beyond the end of the last loop are zeros."""
    fn, dtype = scope.fn, scope.kernel.instructions[tiling.by_column].dtype
    assert tiling.dot is not None
    wide, out = _Rows(fn.variable(source), tiling, columns), _Rows(target, tiling, columns)
    for point in blocks.in_steps_of(tiling.dot.steps).over(scope, block):
        active, rows = point.lanes.active, []
        for step in range(active if isinstance(active, int) else tiling.dot.steps):
            if isinstance(active, int):
                row = wide.read(INT32)
            else:
                is_there = active > step
                read = wide.read(INT32, convert(is_there, active.dtype))
                row = [is_there.select(x, 0) for x in read]
            rows.append([x >> 16 for x in row] if dtype.itemsize == 2 else row)
        word = tiling.dot.word
        out.write([convert(x, word) for x in _words(rows, 8 * dtype.itemsize)], word)
    fn.finish(wide.cursor)


class CodedPanel:
    """One block of a panel, at `cursor`, which moves on as it is written or read."""

    def __init__(
        self, tiling: Tiling, blocks: Division, block: Position, columns: Columns, cursor: Variable
    ) -> None:
        assert tiling.coding is not None
        self._tiling, self._columns, self._fn = tiling, columns, cursor.value.fn
        self.coding: Coding = tiling.coding
        self._runs, self._block = blocks.in_steps_of(self.coding.run), block
        self._rows = _Rows(cursor, tiling, columns)

    def write(self, scope: LLVMScope, source: Value) -> None:
        """`source` is a wide panel of the codes."""
        fn, coding, instructions = self._fn, self.coding, scope.kernel.instructions
        wide = _Rows(fn.variable(source), self._tiling, self._columns)
        for run in self._runs.over(scope, self._block):
            for number in coding.heading:
                values = across_columns(run, self._tiling, self._columns, number)
                self._rows.write(list(values), instructions[number].dtype)
            dtype = instructions[coding.codes].dtype
            for _, count in self._pieces(run, _NIBBLES if coding.is_packed else 1):
                rows = [wide.read(FLOAT32) for _ in range(count)]
                if dtype.kind in "iu":
                    rows = [[x.changed("fptosi", INT32) for x in row] for row in rows]
                if coding.is_packed:
                    signed = [[x - NIBBLE_ZERO for x in row] for row in rows]
                    self._rows.write(_words(signed, 4), INT32)
                else:
                    narrow = (
                        rows[0] if dtype.itemsize == 2 else [convert(x, dtype) for x in rows[0]]
                    )
                    self._rows.write(narrow, dtype)
        fn.finish(wide.cursor)

    def widen(self, scope: LLVMScope, target: Value) -> None:
        wide = _Rows(self._fn.variable(target), self._tiling, self._columns)
        for run, zeros, scales in self.runs(scope):
            for _, row in self.steps(run, zeros):
                wide.write(
                    [x * s for x, s in zip(row, scales, strict=True)] if scales else row, FLOAT32
                )
        self._fn.finish(wide.cursor)

    def runs(self, scope: LLVMScope) -> Iterator[tuple[LLVMScope, list[Value], list[Value]]]:
        """With their zero points and their scales, or none."""
        coding = self.coding
        for run in self._runs.over(scope, self._block):
            zeros, scales = self._parameter(run, coding.zero), self._parameter(run, coding.scale)
            if coding.is_packed and not coding.is_centred:
                nothing = [self._fn.constant(0, FLOAT32)] * self._vectors
                zeros = [zero - NIBBLE_ZERO for zero in zeros or nothing]
            yield run, zeros, scales

    @property
    def _vectors(self) -> int:
        return ceil_div(self._columns.width, self._tiling.lanes)

    def _parameter(self, run: LLVMScope, number: int | None) -> list[Value]:
        if number is None:
            return []
        if number in self.coding.heading:
            values = self._rows.read(run.kernel.instructions[number].dtype)
        else:
            values = [run.child().value(number)] * self._vectors
        return [convert(value, FLOAT32) for value in values]

    def steps(self, run: LLVMScope, zeros: list[Value]) -> Iterator[tuple[Position, list[Value]]]:
        """Each step's place in the run, and its codes less their zero points."""
        coding = self.coding
        dtype = run.kernel.instructions[coding.codes].dtype
        for first, count in self._pieces(run, _NIBBLES if coding.is_packed else _UNROLLED):
            size = _WORD_BYTES if coding.is_packed else count * dtype.itemsize
            prefetch_codes(self._rows.cursor.value, size * self._vectors * self._tiling.lanes)
            words = self._rows.read(INT32) if coding.is_packed else []
            for step in range(count):
                if coding.is_packed:
                    row = [_signed_nibble(word, step) for word in words]
                else:
                    row = [_as_float(x) for x in self._rows.read(dtype)]
                yield (
                    first + step,
                    [x - z for x, z in zip(row, zeros, strict=True)] if zeros else row,
                )

    def _pieces(self, run: LLVMScope, size: int) -> Iterator[tuple[Position, int]]:
        """Where each begins, and its count of steps."""
        steps = run.lanes.active
        assert isinstance(steps, int)
        if steps >= size:
            with self._fn.loop(0, steps - steps % size, size) as first:
                yield first, size
        if steps % size:
            yield steps - steps % size, steps % size


def _as_float(x: Value) -> Value:
    return x if x.is_float else convert(convert(x, INT32), FLOAT32)


def _signed_nibble(words: Value, place: int) -> Value:
    fn = words.fn
    if fn.target.name == "avx512" and words.lanes == 16:
        # A permutation reads only the low four bits of each lane, so it is a table of their values.
        table = convert(fn.vector([(n ^ 8) - 8 for n in range(16)], INT32), FLOAT32)
        name = "llvm.x86.avx512.permvar.sf.512"
        return fn.call(name, FLOAT32, 16, table, words >> (4 * place))
    return convert((words << (28 - 4 * place)) >> 28, FLOAT32)
