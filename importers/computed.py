"""Shapes and bounds of which some elements are computed as the model runs.

What shape arithmetic settles stays a length. Any other element is an op, or the count of an axis.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import NeedsValues
from ngraph_ir.importers.evaluation import as_lengths, settled_value, value_from
from ngraph_ir.importers.shape_arithmetic import MOVES
from ngraph_ir.op_graph.axes import Axis
from ngraph_ir.op_graph.dtypes import INT64, Array
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.counting import counted_axis
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.logic import SELECT
from ngraph_ir.op_graph.ops.operands import Cast, converted
from ngraph_ir.op_graph.symbolic import Length, UndecidedError
from ngraph_ir.op_graph.walk import post_order

# Each element of a shape, a pad or a split.
_MAX_ELEMENTS = max(2 * limits.MAX_RANK, limits.MAX_UNROLLED)
# Shape arithmetic is followed this far; an element from further back is taken as it is.
_MAX_STEPS = 256

# One axis for each element, so that the lengths that a file takes from one place are one symbol.
_axes: weakref.WeakValueDictionary[_Element, Axis] = weakref.WeakValueDictionary()
_sources: ContextVar[list[Op] | None] = ContextVar("ngraph_ir.computed", default=None)


@dataclass(frozen=True)
class _Element:
    """One that only a run gives, by its row-major position."""

    op: Op
    position: int

    def scalar(self) -> Op:
        place = np.unravel_index(self.position, self.op.axes._extents)
        return converted(self.op[tuple(map(int, place))] if place else self.op, INT64)


@contextmanager
def noting_sources() -> Iterator[list[Op]]:
    """Gives a list of the ops that have been taken for computed lengths or bounds within it."""
    token = _sources.set(noted := list[Op]())
    try:
        yield noted
    finally:
        _sources.reset(token)


def note_source(x: Op) -> None:
    """Says that the values of `x` decide a length."""
    if (noted := _sources.get()) is not None:
        noted.append(x)


def _elements(x: Any) -> list[Length | _Element]:
    if not isinstance(x, Op):
        return [*as_lengths(np.asarray(x))]
    if (values := settled_value(x)) is None:
        limits.require_size(x.axes._extents if x.axes._are_set else [], x.dtype, "a shape")
        if not x.axes._are_set or x.axes.size > _MAX_ELEMENTS:
            raise NeedsValues(x.placeholders())
        values = _traced(x)
        note_source(x)
    return [
        n if isinstance(n, _Element) else as_lengths(np.array(n, object))[0] for n in values.flat
    ]


def _traced(x: Op) -> Array:
    found: dict[Op, Array] = {}

    def sources(op: Op) -> tuple[Op, ...]:
        if op not in found and len(steps) < _MAX_STEPS and _is_arithmetic(op):
            steps.add(op)
        return op.args if op in steps else ()

    steps: set[Op] = set()
    for op in post_order([x], sources):
        value = _combined(op, [found[arg] for arg in op.args]) if op in steps else settled_value(op)
        found[op] = _opaque(op) if value is None else value
    return found[x]


def _is_arithmetic(op: Op) -> bool:
    sizes = [each.axes._size for each in (op, *op.args)]
    is_small = all(isinstance(size, int) and size <= _MAX_ELEMENTS for size in sizes)
    return is_small and isinstance(op._primitive, (*MOVES, Gather, Cast, Elementwise))


def _opaque(op: Op) -> Array:
    elements = (_Element(op, position) for position in range(op.axes.size))
    return np.fromiter(elements, object).reshape(op.axes._extents)


def _combined(op: Op, args: list[Array]) -> Array | None:
    """The value of `op`, as far as its arguments' elements are known."""
    primitive = op._primitive
    unknown = [np.frompyfunc(lambda n: isinstance(n, _Element), 1, 1)(arg) for arg in args]
    unknown = [np.asarray(each, bool) for each in unknown]
    if isinstance(primitive, Gather) and args[1].dtype == object:
        return None
    # A length fits 32 bits, so it is the same number in either width.
    is_same = isinstance(primitive, Cast) and all(
        each.dtype.kind == "i" and each.dtype.itemsize >= 4 for each in (op, *op.args)
    )
    if any(map(np.any, unknown)) and isinstance(primitive, (*MOVES, Gather)):
        moved = [arg.astype(object) for arg in args[: 1 if isinstance(primitive, Gather) else None]]
        return np.asarray(primitive.reference(op, *moved, *args[len(moved) :]), object)
    if unknown[0].any() and is_same and op.dtype.itemsize >= op.args[0].dtype.itemsize:
        return args[0]
    stand_ins = [_plain(arg, mask, x) for arg, mask, x in zip(args, unknown, op.args, strict=True)]
    try:
        value = value_from(op, stand_ins)
    except (UndecidedError, ValueError, LookupError):
        return None
    if not any(map(np.any, unknown)):
        return value
    masks = [aligned(mask, x.axes, op.axes) for mask, x in zip(unknown, op.args, strict=True)]
    if primitive is SELECT and not masks[0].any() and stand_ins[0].dtype != object:
        choices = [aligned(arg, x.axes, op.axes) for arg, x in zip(args, op.args, strict=True)]
        return np.where(aligned(stand_ins[0], op.args[0].axes, op.axes), *choices[1:])
    is_unknown = np.logical_or.reduce(np.broadcast_arrays(*masks))
    return np.where(is_unknown, _opaque(op), value.astype(object))


def _plain(values: Array, unknown: Array, op: Op) -> Array:
    """With 1 for each unknown element."""
    if not unknown.any():
        return values
    filled = np.where(unknown, 1, values)
    is_numeric = all(isinstance(n, int | float) for n in filled.flat)
    return filled.astype(op.dtype) if is_numeric else filled


def count_of(x: Op) -> Length:
    """An integer scalar as a length. It is an error of the call if it is negative."""
    return counted_axis(x, "POS_0")._length


def _counted(element: _Element) -> Length:
    if (axis := _axes.get(element)) is None:
        axis = _axes[element] = counted_axis(element.scalar(), "POS_0")
    return axis._length


def computed_lengths(x: Any) -> list[Length]:
    """The elements of an integer op or attribute. Those that are computed cannot be negative."""
    return [_counted(n) if isinstance(n, _Element) else n for n in _elements(x)]


def computed_bounds(x: Any) -> list[Length | Op]:
    """As `computed_lengths`, but a computed element is an int64 scalar, of any sign and size."""
    return [n.scalar() if isinstance(n, _Element) else n for n in _elements(x)]


def signed_lengths(x: Any) -> list[Length]:
    """As `computed_lengths`, but a computed element is the difference of two counts."""
    return [
        count_of(ng.maximum(n, 0)) - count_of(ng.maximum(-n, 0)) if isinstance(n, Op) else n
        for n in computed_bounds(x)
    ]
