"""The values that can be worked out while a graph is built: constants and shape arithmetic.

Entries build ordinary ops for all of it. Only where a value decides a shape or a setting is its
graph evaluated, with a FreeLength for each element that depends on a free length.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np

from ngraph_ir.importers import lengths, limits
from ngraph_ir.importers.errors import ModelError, NeedsLengths, NeedsValues
from ngraph_ir.importers.lengths import FreeLength, Length
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.control.body import Parameter, Region
from ngraph_ir.op_graph.dtypes import BOOL, Array, is_float
from ngraph_ir.op_graph.matching import aligned
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.identity import Identity
from ngraph_ir.op_graph.ops.indexing import Gather
from ngraph_ir.op_graph.ops.joining import Concat, Window
from ngraph_ir.op_graph.ops.leaves import Size, Storage
from ngraph_ir.op_graph.ops.operands import Cast
from ngraph_ir.op_graph.ops.random import RandomBits, RandomStream
from ngraph_ir.op_graph.ops.reductions import Reduce
from ngraph_ir.op_graph.ops.reshaping import Merge, Split
from ngraph_ir.op_graph.ops.slicing import Slice
from ngraph_ir.op_graph.ops.state import Sequential
from ngraph_ir.op_graph.ops.views import Broadcast, Relabel
from ngraph_ir.op_graph.walk import post_order

_MOVES = (Identity, Broadcast, Relabel, Merge, Split, Slice, Window, Concat, Gather)
_ON_LENGTHS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floordivide": operator.floordiv,
    "mod": operator.mod,
    "negative": operator.neg,
    "absolute": lambda n: -n if n < 0 else n,
    "sign": lambda n: (n > 0) - (n < 0),
    "minimum": lengths.least,
    "maximum": lengths.greatest,
    "floor": lambda n: n,
    "ceil": lambda n: n,
    "equal": lengths.are_equal,
    "not_equal": lambda a, b: not lengths.are_equal(a, b),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "select": lambda condition, a, b: a if condition else b,
}
_REDUCING = {"sum": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}

# Small values that depend on no state, since a chain of shape arithmetic is asked about often.
_values: weakref.WeakKeyDictionary[Op, Array] = weakref.WeakKeyDictionary()
_KEPT_ELEMENTS = 64


def known_or_none(x: Op) -> Array | None:
    """The value of `x`, unless it depends on inputs, weights or free lengths."""
    try:
        return _numbers(_evaluate(x, reads_weights=False))
    except (NeedsLengths, NeedsValues):
        return None


def known(x: Any) -> Array:
    """The value of an op, which must not depend on free lengths, or an attribute as an array."""
    return _numbers(_evaluate(x, reads_weights=True)) if isinstance(x, Op) else np.asarray(x)


def known_lengths(x: Any) -> list[Length]:
    """The elements of an integer op or attribute, as a flat list."""
    values = _evaluate(x, reads_weights=True) if isinstance(x, Op) else np.asarray(x)
    return [n if isinstance(n, FreeLength) else int(n) for n in values.flat]


def known_ints(x: Any) -> list[int]:
    return [operator.index(n) for n in known_lengths(x)]


def known_floats(x: Any) -> list[float]:
    return [float(value) for value in known(x).flat]


def _single(read: Callable[[Any], list[Any]]) -> Callable[[Any], Any]:
    def read_one(x: Any) -> Any:
        if len(values := read(x)) != 1:
            raise ModelError(f"expected one number, not {len(values)}")
        return values[0]

    return read_one


# An entry's parameter with one of these types gets the value, from an input or an attribute.
Known: TypeAlias = Annotated[Array, known]
Lengths: TypeAlias = Annotated[list[Length], known_lengths]
Ints: TypeAlias = Annotated[list[int], known_ints]
Floats: TypeAlias = Annotated[list[float], known_floats]
OneLength: TypeAlias = Annotated[Length, _single(known_lengths)]
Int: TypeAlias = Annotated[int, _single(known_ints)]
Float: TypeAlias = Annotated[float, _single(known_floats)]


def _numbers(values: Array) -> Array:
    if values.dtype == object:
        raise NeedsLengths(f"the value {values.tolist()}")
    return values


def _evaluate(x: Op, reads_weights: bool) -> Array:
    ops = post_order([x], lambda op: () if op in _values else _sources(op))
    inputs = [op for op in ops if op.is_placeholder]
    has_state = any(isinstance(op._primitive, Storage) for op in ops)
    at_run_time = Parameter | Region | RandomBits | RandomStream
    if any(isinstance(op._primitive, at_run_time) or not op._primitive.has_value for op in ops):
        raise NeedsValues([])
    if inputs or (has_state and not reads_weights):
        raise NeedsValues(inputs)
    values: dict[Op, Array] = {}
    for op in ops:
        if (value := _values.get(op)) is None:
            with np.errstate(all="ignore"):
                value = _value(op, [values[arg] for arg in _sources(op)])
            if value.size <= _KEPT_ELEMENTS and not has_state and value.dtype != object:
                _values[op] = value
        values[op] = value
    return values[x]


def _sources(op: Op) -> tuple[Op, ...]:
    """Writes that are ordered before a value do not change it, unless it is a read of state."""
    if isinstance(op._primitive, Sequential) and not any(a._is_state for a in op.args[-1].args):
        return op.args[-1:]
    return op.args


def _value(op: Op, args: list[Array]) -> Array:
    primitive = op._primitive
    if None in op.axes.lengths:
        raise NeedsLengths(f"a tensor with the axes {op.axes}")
    limits.require_size(op.axes.lengths, op.dtype, "a constant")
    if isinstance(primitive, Storage):
        return primitive.first_value(op.axes)
    if isinstance(primitive, Sequential):
        return args[-1]
    if isinstance(primitive, Size):
        value: Any = functools.reduce(operator.mul, map(lengths.length_of, primitive.axes), 1)
    elif all(arg.dtype != object for arg in args):
        # Those of a reshape only name the axes of its operand and its result.
        own = [] if isinstance(primitive, Merge | Split) else _attribute_axes(op)
        if any(axis.length is None for axis in own):
            raise NeedsLengths(f"the result of {primitive.label}")
        return np.asarray(primitive.reference(op, *args))
    else:
        value = _on_lengths(op, args)
    array = np.asarray(value, object)
    return array if any(isinstance(n, FreeLength) for n in array.flat) else array.astype(op.dtype)


def _attribute_axes(op: Op) -> list[Axis]:
    values = vars(op._primitive).values()
    return [axis for value in values if isinstance(value, Axis | Axes) for axis in Axes(value)]


def _on_lengths(op: Op, args: list[Array]) -> Any:
    primitive = op._primitive
    if isinstance(primitive, _MOVES):
        return primitive.reference(op, *args)
    if isinstance(primitive, Cast):
        return np.frompyfunc(bool, 1, 1)(args[0]) if op.dtype == BOOL else args[0]
    if isinstance(primitive, Reduce) and len(op.args[0].axes) == len(primitive.over) == 1:
        return np.frompyfunc(_ON_LENGTHS[_REDUCING[primitive.kind]], 2, 1).reduce(args[0])
    if isinstance(primitive, Elementwise) and primitive.name in _ON_LENGTHS:
        function = _ON_LENGTHS[primitive.name]
        operands = [aligned(v, x.axes, op.axes) for x, v in zip(op.args, args, strict=True)]
        is_whole = not is_float(op.args[-1].dtype) or all(
            isinstance(n, FreeLength) or float(n).is_integer() for v in args for n in v.flat
        )
        if is_whole:
            return np.frompyfunc(lambda *n: function(*map(_length, n)), len(args), 1)(*operands)
    raise NeedsLengths(f"the result of {primitive.label}")


def _length(n: Any) -> Length:
    return n if isinstance(n, FreeLength) else int(n)
