"""The running result of a reduction."""

from __future__ import annotations

from ngraph_ir.op_graph.dtypes import FLOAT64, DType, extremes
from ngraph_ir.transformers.cpu import elementwise
from ngraph_ir.transformers.cpu.builder import Variable
from ngraph_ir.transformers.cpu.conversions import convert
from ngraph_ir.transformers.cpu.scope import LLVMScope
from ngraph_ir.transformers.cpu.values import Value
from ngraph_ir.transformers.loops.instructions import Apply, Reduce

# A float32 sum takes at most this many terms before it is added to a float64 total.
SHORT_SUM = 128


class Reduction:
    """A running result in each lane. If it runs `across` so many lanes, they are joined last."""

    def __init__(self, row: LLVMScope, number: int, across: int | None) -> None:
        reduce = row.kernel.instructions[number]
        assert isinstance(reduce, Reduce)
        self._dtype, (self._source,), self._function = reduce.dtype, reduce.args, reduce.function
        self._fn, self._is_across = row.fn, across is not None
        lanes = across or row.lanes_of(number).width
        self._neutral = row.fn.constant(_neutral(self._function, self._dtype), self._dtype, lanes)
        self._running = row.fn.variable(self._neutral)
        self._total: Variable | None = None

    def begin_cascade(self) -> None:
        self._total = self._fn.variable(self._fn.constant(0, FLOAT64, self._neutral.lanes))

    def cascade(self) -> None:
        assert self._total is not None
        self._total.value += convert(self._running.value, FLOAT64)
        self._running.value = self._neutral

    def add(self, point: LLVMScope) -> None:
        value, (count, active) = point.values[self._source], point.lanes
        lanes = self._neutral.lanes
        term = point.kernel.instructions[self._source]
        is_product = self._function == "add" and term == Apply(self._dtype, term.args, "multiply")
        if is_product and value.is_float and (active == lanes or not self._is_across):
            x, y = (point.values[factor] for factor in term.args)
            self._running.value = elementwise.multiply_add(x, y, self._running.value)
            return
        if self._is_across and isinstance(active, Value):
            value, active = point.lanes.mask(value).select(value, self._neutral.known or 0), count
        if self._is_across and isinstance(active, int) and active < lanes:
            count = max(count, 2)
            filler = self._fn.constant(self._neutral.known or 0, self._dtype, count)
            picks = [lane if lane < active else count for lane in range(lanes)]
            value = value.spread(count).shuffle(picks, filler)
        self._running.value = self._combined(self._running.value, value)

    def result(self) -> Value:
        value = self._fn.finish(self._running)
        value = self._fn.finish(self._total) if self._total else value
        while self._is_across and value.lanes > 1:
            half = value.lanes // 2
            value = self._combined(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return convert(value, self._dtype)

    def _combined(self, x: Value, y: Value) -> Value:
        return elementwise.apply(self._function, self._dtype, x, y)


def _neutral(function: str, dtype: DType) -> float:
    lowest, highest = extremes(dtype)
    return {"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}[function]
