"""Jacobians by central differences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import FLOAT64, Array, as_array, is_float


def numeric_derivative(f: Callable[[Array], Any], x: Any, dx: float) -> Array:
    """The float64 Jacobian of a NumPy function at `x`, with shape `f(x).shape + x.shape`."""
    given = as_array(x)
    point = given.astype(given.dtype if is_float(given.dtype) else FLOAT64)
    shape = np.shape(f(point.copy()))
    jacobian = np.empty(shape + point.shape, FLOAT64)
    for index in np.ndindex(point.shape):
        above, below = point.copy(), point.copy()
        above[index] += dx
        below[index] -= dx
        # The step that was taken differs from 2 * dx by the rounding of x's dtype.
        step = float(above[index]) - float(below[index])
        if not step:
            raise ValueError(f"dx={dx} is too small to change {point[index]} in {point.dtype}")
        jacobian[(..., *index)] = (np.array(f(above), FLOAT64) - np.array(f(below), FLOAT64)) / step
    return jacobian
