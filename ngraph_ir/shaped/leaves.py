"""Placeholders, variables and constants, from shapes."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike

from ngraph_ir.op_graph.constructor import Tags
from ngraph_ir.op_graph.dtypes import as_array
from ngraph_ir.op_graph.errors import IncompatibleAxesError
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops import leaves
from ngraph_ir.shaped.positional import Shape, shape_axes


def placeholder(
    dtype: DTypeLike | None = None, shape: Shape | None = None, **tags: Unpack[Tags]
) -> Op:
    """A tensor that each call supplies; a scalar by default. Each call decides a length of None."""
    return leaves.placeholder(shape_axes(() if shape is None else shape), dtype, **tags)


def Variable(initial_value: Any, dtype: DTypeLike | None = None, **tags: Unpack[Tags]) -> Op:
    """Trainable state with the shape of `initial_value`: numbers, or a constant op."""
    if not isinstance(initial_value, Op):
        value = as_array(initial_value)
        return leaves.variable(shape_axes(value.shape), dtype, value, **tags)
    axes = shape_axes(initial_value.axes.lengths)
    if isinstance(initial_value._primitive, leaves.Constant):
        dtype = initial_value.dtype if dtype is None else dtype
        initial_value = initial_value._primitive.value
    return leaves.variable(axes, dtype, initial_value, **tags)


def constant(
    value: Any, dtype: DTypeLike | None = None, shape: Shape | None = None, **tags: Unpack[Tags]
) -> Op:
    """A copy of `value`. It is reshaped to `shape`, or else broadcast to it."""
    array = as_array(value)
    axes = shape_axes(array.shape if shape is None else shape)
    if array.ndim and array.size == axes.size:
        array = array.reshape(axes._extents)
    elif array.ndim:
        try:
            array = np.broadcast_to(array, axes._extents)
        except ValueError:
            raise IncompatibleAxesError.at_source(
                f"a value of shape {array.shape} can be neither reshaped nor broadcast "
                f"to {axes.lengths}"
            ) from None
    return leaves.constant(array, axes, dtype, **tags)


def ones(shape: Shape, dtype: DTypeLike | None = None, **tags: Unpack[Tags]) -> Op:
    """A constant that is 1 everywhere."""
    return constant(1, dtype, shape, **tags)


def zeros(shape: Shape, dtype: DTypeLike | None = None, **tags: Unpack[Tags]) -> Op:
    """A constant that is 0 everywhere."""
    return constant(0, dtype, shape, **tags)
