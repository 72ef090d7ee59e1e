"""Loads and stores of vectors whose elements lie at any stride, and whose last lanes may idle."""

from __future__ import annotations

from typing import NamedTuple

from ngraph_ir.op_graph.dtypes import BOOL, INT32, INT64, DType
from ngraph_ir.op_graph.symbolic import (
    Length,
    Symbolic,
)
from ngraph_ir.transformers.cpu.conversions import from_memory, stored_dtype, to_memory
from ngraph_ir.transformers.cpu.values import POINTER, Value, mangled

# Up to this stride, it is quicker to move whole vectors and shuffle than single elements.
_MAX_SHUFFLED_STRIDE = 4


class Lanes(NamedTuple):
    """A vector of `width` lanes, a power of two, of which the first `active` are in use."""

    width: int = 1
    active: int | Value = 1

    @classmethod
    def holding(cls, active: int) -> Lanes:
        return cls(1 << (active - 1).bit_length(), active)

    def mask(self, beside: Value) -> Value:
        fn, active = beside.fn, self.active
        if isinstance(active, Value):
            return fn.vector(range(self.width), INT32) < active.changed("trunc", INT32)
        return fn.vector([lane < active for lane in range(self.width)], BOOL)

    def reach(self, stride: Length) -> tuple[int, int] | None:
        """The stride and the active lanes, if shuffles can pick those out of a whole vector."""
        if isinstance(stride, int) and isinstance(self.active, int):
            return (stride, self.active) if abs(stride) <= _MAX_SHUFFLED_STRIDE else None
        return None


def access_cycles(stride: Length | None, lanes: int, is_store: bool) -> float:
    """Roughly what a vector costs; `stride` is None for computed positions."""
    if not isinstance(stride, int) or abs(stride) > _MAX_SHUFFLED_STRIDE:
        return lanes * (3 if is_store else 1.5)
    return 1 if stride in (0, 1) else 2 * abs(stride)


def load(start: Value, dtype: DType, stride: Length, lanes: Lanes) -> Value:
    """`start` may also be a vector of pointers, and then `stride` is not used."""
    fn, raw, is_run = start.fn, stored_dtype(dtype), start.lanes == 1
    if is_run and (lanes.active == 1 or not stride):
        value = fn.load(start, raw)
    elif is_run and (reach := lanes.reach(stride)):
        lowest, places, span = _run(start, raw, *reach)
        if len(places) == span:
            value = fn.load(lowest, raw, span)
        else:
            value = _masked_load("load", lowest, raw, _mask_of(places, span, start))
        if stride != 1:
            value = value.shuffle(places + [0] * (lanes.width - len(places)))
    elif is_run and stride == 1:
        value = _masked_load("load", start, raw, lanes.mask(start))
    else:
        value = _masked_load("gather", _pointers(start, raw, stride, lanes), raw, lanes.mask(start))
    return from_memory(value, dtype)


def store(start: Value, value: Value, dtype: DType, stride: Length, lanes: Lanes) -> None:
    raw = to_memory(value, dtype).spread(lanes.width)
    if lanes.width == 1:
        start.fn.store(start, raw)
    elif start.lanes == 1 and (reach := lanes.reach(stride)):
        lowest, places, span = _run(start, raw.dtype, *reach)
        if stride != 1:
            lane_at = {place: lane for lane, place in enumerate(places)}
            raw = raw.shuffle([lane_at.get(place, 0) for place in range(span)])
        if len(places) == span:
            start.fn.store(lowest, raw)
        else:
            _masked_store("store", lowest, raw, _mask_of(places, span, start))
    elif start.lanes == 1 and stride == 1:
        _masked_store("store", start, raw, lanes.mask(start))
    else:
        _masked_store("scatter", _pointers(start, raw.dtype, stride, lanes), raw, lanes.mask(start))


def _run(start: Value, raw: DType, stride: int, active: int) -> tuple[Value, list[int], int]:
    """A contiguous vector around the active lanes: its start, their places in it, its length."""
    lowest = min(0, stride * (active - 1))
    places = [lane * stride - lowest for lane in range(active)]
    return start.offset(lowest * raw.itemsize), places, Lanes.holding(max(places) + 1).width


def _mask_of(places: list[int], span: int, beside: Value) -> Value:
    used = set(places)
    return beside.fn.vector([place in used for place in range(span)], BOOL)


def _pointers(start: Value, raw: DType, stride: Length, lanes: Lanes) -> Value:
    if start.lanes > 1:
        return start
    if isinstance(stride, Symbolic):
        return start.offset(start.fn.vector(range(lanes.width), INT64) * (stride * raw.itemsize))
    offsets = [lane * stride * raw.itemsize for lane in range(lanes.width)]
    return start.offset(start.fn.vector(offsets, INT32 if abs(offsets[-1]) < 2**31 else INT64))


def _masked_load(kind: str, where: Value, raw: DType, mask: Value) -> Value:
    fn, lanes = where.fn, mask.lanes
    name = f"llvm.masked.{kind}.{mangled(raw, lanes)}.{mangled(POINTER, where.lanes)}"
    return fn.call(name, raw, lanes, where, fn.constant(1, INT32), mask, fn.constant(0, raw, lanes))


def _masked_store(kind: str, where: Value, raw: Value, mask: Value) -> None:
    name = f"llvm.masked.{kind}.{mangled(raw.dtype, raw.lanes)}.{mangled(POINTER, where.lanes)}"
    where.fn.invoke(name, raw, where, where.fn.constant(1, INT32), mask)
