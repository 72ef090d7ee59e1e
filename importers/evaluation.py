"""The values that can be worked out while a graph is built: constants and shape arithmetic.

Entries build ordinary ops for all of it. Only where a value decides a shape or a setting is its
graph evaluated, with a Symbolic for each element that depends on a free length.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import NeedsValues
from ngraph_ir.importers.shape_arithmetic import Fraction, on_lengths
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Parameter, Region
from ngraph_ir.op_graph.dtypes import Array
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.leaves import Size, Storage
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.state import Sequential
from ngraph_ir.op_graph.symbolic import Length, Symbolic, UndecidedError, simplest
from ngraph_ir.op_graph.walk import post_order

# Small values that depend on no state, since a chain of shape arithmetic is asked about often.
_values: weakref.WeakKeyDictionary[Op, Array] = weakref.WeakKeyDictionary()
_KEPT_ELEMENTS = 64
# Ops that have been found to be no shape arithmetic.
_computed: weakref.WeakSet[Op] = weakref.WeakSet()
# Ops that only a run gives, so that the graph above them is walked once.
_from_inputs: weakref.WeakSet[Op] = weakref.WeakSet()
_AT_RUN_TIME = Parameter | Region | RandomBits | RandomStream


class _Price(IntEnum):
    """What an evaluation may cost in guards on the call at hand."""

    NOTHING = 0
    COMPARISONS = 1
    EXACT_LENGTHS = 2


def remember(x: Op, lengths: Sequence[Length]) -> Op:
    """Notes the elements of an integer op, some of which are free lengths."""
    _values[x] = np.array(lengths, object).reshape(x.axes._extents)
    return x


def proved_lengths(x: Op) -> list[Length] | None:
    """The elements of a small integer op, if lengths give them in one way for every call."""

    def is_computed(op: Op) -> bool:
        size = op.axes._size
        is_small = isinstance(size, int) and size <= _KEPT_ELEMENTS
        return not is_small or op in _computed or isinstance(op._primitive, Storage)

    ops = post_order([x], lambda op: () if op in _values or is_computed(op) else op.args)
    if not any(is_computed(op) or isinstance(op._primitive, Sequential) for op in ops):
        try:
            return as_lengths(_evaluate(x, _Price.NOTHING))
        except (NeedsValues, ValueError, LookupError):
            pass  # An index that is out of range is an error only if it is ever computed.
    _computed.add(x)
    return None


def known_or_none(x: Op) -> Array | None:
    """The value of `x`, unless it depends on inputs or weights, or is made of free lengths."""
    values = settled_value(x)
    return None if values is None or values.dtype == object else values


def settled_value(x: Op) -> Array | None:
    """The value of `x`, which may hold free lengths, if that takes no input and pins no length."""
    for op in post_order(
        [x], lambda op: () if op in _values or op in _from_inputs else _sources(op)
    ):
        is_given = op.is_placeholder or isinstance(op._primitive, _AT_RUN_TIME)
        if op not in _values and (is_given or any(arg in _from_inputs for arg in _sources(op))):
            _from_inputs.add(op)
    if x in _from_inputs:
        return None
    try:
        return _evaluate(x, _Price.COMPARISONS)
    except (UndecidedError, NeedsValues):
        return None


def value_from(op: Op, args: list[Array]) -> Array:
    """As `settled_value`, from the values of the arguments. It raises where that gives None."""
    with np.errstate(all="ignore"):
        return _value(op, args, _Price.COMPARISONS)


def known(x: Any) -> Array:
    """The value of an op, which pins the free lengths in it, or an attribute as an array."""
    return _pinned(_evaluate(x, _Price.EXACT_LENGTHS), x) if isinstance(x, Op) else np.asarray(x)


def known_lengths(x: Any) -> list[Length]:
    """The elements of an integer op or attribute, as a flat list."""
    return as_lengths(_evaluate(x, _Price.EXACT_LENGTHS) if isinstance(x, Op) else np.asarray(x))


def as_lengths(values: Array) -> list[Length]:
    return [simplest(n) if isinstance(n, Symbolic) else int(n) for n in values.flat]


def known_ints(x: Any) -> list[int]:
    return [operator.index(n) for n in known_lengths(x)]


def known_floats(x: Any) -> list[float]:
    return [float(value) for value in known(x).flat]


def _pinned(values: Array, op: Op) -> Array:
    if values.dtype != object:
        return values
    numbers = [n.pinned() if isinstance(n, Fraction) else n for n in values.flat]
    numbers = [operator.index(n) if isinstance(n, Symbolic) else n for n in numbers]
    return np.array(numbers).astype(op.dtype).reshape(values.shape)


def _evaluate(x: Op, price: _Price) -> Array:
    if (value := _values.get(x)) is not None:
        return value
    ops = post_order([x], lambda op: () if op in _values else _sources(op))
    inputs = [op for op in ops if op.is_placeholder]
    has_state = any(isinstance(op._primitive, Storage) for op in ops)
    if any(isinstance(op._primitive, _AT_RUN_TIME) or not op._primitive.has_value for op in ops):
        raise NeedsValues([])
    if inputs or (has_state and price < _Price.EXACT_LENGTHS):
        raise NeedsValues(inputs)
    values: dict[Op, Array] = {}
    with np.errstate(all="ignore"):
        for op in ops:
            if (value := _values.get(op)) is None:
                value = _value(op, [values[arg] for arg in _sources(op)], price)
                if value.size <= _KEPT_ELEMENTS and not has_state:
                    _values[op] = value
            values[op] = value
    return values[x]


def _sources(op: Op) -> tuple[Op, ...]:
    """Writes that are ordered before a value do not change it, unless it is a read of state."""
    if isinstance(op._primitive, Sequential) and not any(a._is_state for a in op.args[-1].args):
        return op.args[-1:]
    return op.args


def _value(op: Op, args: list[Array], price: _Price) -> Array:
    primitive = op._primitive
    if isinstance(primitive, Size):
        return _narrowed(simplest(primitive.axes._size), op)
    # The axes of a reshape only name those of its operand and its result.
    own = [] if isinstance(primitive, Merge | Split) else _attribute_axes(op)
    for axis in (*op.axes, *own):
        if isinstance(axis._set_length(), int):
            continue
        if not axis._is_set or (
            price < _Price.EXACT_LENGTHS and isinstance(axis._length, Symbolic)
        ):
            raise UndecidedError(f"the result of {primitive.label}")
    limits.require_size(op.axes._extents, op.dtype, "a constant")
    if isinstance(primitive, Storage):
        return primitive.first_value(op.axes)
    if isinstance(primitive, Sequential):
        return args[-1]
    if any(arg.dtype == object for arg in args):
        if (value := on_lengths(op, args, may_ask=price > _Price.NOTHING)) is not None:
            return _narrowed(value, op)
        if price < _Price.EXACT_LENGTHS:
            raise UndecidedError(f"the result of {primitive.label}")
        args = list(map(_pinned, args, op.args))
    return np.asarray(primitive.reference(op, *args))


def _narrowed(value: Any, op: Op) -> Array:
    array = np.asarray(value, object)
    is_free = any(isinstance(n, Symbolic | Fraction) for n in array.flat)
    return array if is_free else array.astype(op.dtype)


def _attribute_axes(op: Op) -> list[Axis]:
    values = vars(op._primitive).values()
    return [axis for value in values if isinstance(value, Axis | Axes) for axis in Axes(value)]
