"""Code for sorting: a stable merge sort of each row, on keys that compare as unsigned integers."""

from __future__ import annotations

import math

from ngraph_ir.op_graph.dtypes import FLOAT64, INT64, UINT64
from ngraph_ir.op_graph.symbolic import (
    Length,
    hint,
    product,
)
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.entry import KernelEntry, Work, growing_with
from ngraph_ir.transformers.cpu.nests import Loop, decoded
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.loops.instructions import Order
from ngraph_ir.transformers.loops.kernels import Kernel

# A record is a key and then a position.
_RECORD_BYTES = 16
_TOP_BIT = 1 << 63
_COMPARISON_CYCLES = 8


def generate_sort(entry: KernelEntry, kernel: Kernel) -> Work:
    fn, root, (length,) = entry.fn, LLVMScope(entry, kernel), kernel.inner
    order, sort = kernel.find(Order)
    (source,), descending = sort.args, sort.descending
    rows = [Loop(number, extent) for number, extent in enumerate(kernel.outer)]
    along = Loop(len(rows), length)
    records, spare = (entry.reserve(length * _RECORD_BYTES) for _ in range(2))
    with fn.loop(entry.begin, entry.end) as item:
        row = decoded(root, rows, item)
        for point in along.over(row):
            position, key = point.indices[along.number], _key(point.load(source))
            record = records.offset(position * _RECORD_BYTES)
            fn.store(record, ~key if descending else key)
            fn.store(record.offset(8), fn.index(position))
        ordered = _merge_sort(records, spare, length)
        for point in along.over(row):
            record = ordered.offset(point.indices[along.number] * _RECORD_BYTES)
            point.values[order] = fn.word(record, 1)
            for number in range(order + 1, len(kernel.instructions)):
                point.evaluate(number)
    items = product(kernel.outer)
    cycles = hint(items * length) * math.log2(hint(length)) * _COMPARISON_CYCLES
    return Work(items, growing_with(items * length, cycles), entry.scratch_bytes)


def _key(x: Value) -> Value:
    if not x.is_float:
        wide = convert(x, UINT64)
        return wide ^ _TOP_BIT if x.is_signed else wide
    # Adding zero makes the two zeros equal.
    bits = (convert(x, FLOAT64) + 0.0).bits
    return x.differs(x).select(-1, (bits < 0).select(~bits, bits ^ _TOP_BIT)).view(UINT64)


def _merge_sort(records: Value, spare: Value, length: Length) -> Value:
    """Gives whichever block the sorted records end in."""
    fn, size = records.fn, length * _RECORD_BYTES
    source, target = fn.variable(records), fn.variable(spare)
    run = fn.variable(_RECORD_BYTES)
    with fn.repeat() as longer_runs:
        start = fn.variable(0)
        with fn.repeat() as more_runs:
            middle = (start.value + run.value).at_most(size)
            end = (middle + run.value).at_most(size)
            _merge(source.value, target.value, start.value, middle, end)
            start.value = end
            more_runs.append(end < size)
        source.value, target.value, run.value = target.value, source.value, run.value * 2
        longer_runs.append(run.value < size)
    return source.value


def _merge(source: Value, target: Value, start: Value, middle: Value, end: Value) -> None:
    fn = source.fn
    left, right = fn.variable(start), fn.variable(middle)
    with fn.loop(start, end, _RECORD_BYTES) as at:
        first = fn.load(source.offset(left.value), UINT64)
        second = fn.load(source.offset(right.value.at_most(end - _RECORD_BYTES)), UINT64)
        takes_left = (left.value < middle) & ((right.value >= end) | (first <= second))
        chosen = source.offset(takes_left.select(left.value, right.value))
        fn.store(target.offset(at), fn.load(chosen, INT64, 2))
        moved = convert(takes_left, INT64) * _RECORD_BYTES
        left.value, right.value = left.value + moved, right.value + (_RECORD_BYTES - moved)
