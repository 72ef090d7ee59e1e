"""Users' numbers as arrays, with none changed on the way."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ngraph_ir.op_graph.dtypes import (
    BOOL,
    FLOAT64,
    Array,
    DType,
    as_array,
    convert,
    extremes,
    is_float,
    is_integer,
    significand_bits,
    widened,
)

_LARGEST = sys.float_info.max


def convert_exactly(value: object, dtype: DType, copy: bool = True) -> Array:
    """The numbers of `value` as an array in `dtype`. Only a float that stays a float may round.

    Any other number that would change is a ValueError. As bool, a whole number is true unless 0.
    """
    values = as_array(value)
    if isinstance(value, list | tuple | int) and values.dtype == FLOAT64:
        # NumPy has made floats of any integers among them.
        is_large = abs(values) >= 2 ** significand_bits(dtype if is_float(dtype) else FLOAT64)
        numbers = np.array(value, object) if is_large.any() else values
        if any(isinstance(each, int | np.integer) for each in numbers[is_large]):
            return _convert_each(numbers, dtype)
    if values.dtype is dtype and not copy:
        return values
    if not is_float(dtype) or is_integer(values.dtype):
        changed = _first_changed(values, dtype)
        if changed is not None:
            raise _not_held(changed, dtype)
    with np.errstate(all="ignore"):
        return values.astype(dtype, copy=copy)


def _first_changed(values: Array, dtype: DType) -> Any:
    """A number that `dtype` cannot hold, or None. The extremes settle most arrays of integers."""
    if values.dtype == dtype or not values.size:
        return None
    if is_float(dtype):
        if max(-values.min().item(), values.max().item()) <= 2 ** significand_bits(dtype):
            return None
        with np.errstate(all="ignore"):
            wide = values.astype(dtype).astype(FLOAT64)
            low, high = extremes(values.dtype)
            is_held = (wide >= low) & (wide < high + 1) & (wide.astype(values.dtype) == values)
    else:
        values = values.astype(widened(values.dtype), copy=False)
        low, high = (-_LARGEST, _LARGEST) if dtype == BOOL else extremes(dtype)
        for extreme in values.min().item(), values.max().item():
            if not low <= extreme <= high:
                return extreme
        if not is_float(values.dtype):
            return None
        is_held = np.trunc(values) == values
    return None if is_held.all() else values[~is_held].flat[0].item()


def _convert_each(numbers: Array, dtype: DType) -> Array:
    result = np.empty(numbers.shape, dtype)
    for position, number in np.ndenumerate(numbers):
        if not isinstance(number, int) or -(2**63) <= number < 2**64:
            result[position] = convert_exactly(np.asarray(number), dtype)
            continue
        result[position] = convert(as_array(number), dtype)
        if float(result[position]) != number:
            raise _not_held(number, dtype)
    return result


def _not_held(number: float, dtype: DType) -> ValueError:
    if is_float(dtype):
        return ValueError(
            f"{dtype} would round the integer {number}; "
            "choose an integer dtype, or convert the data to floats first"
        )
    return ValueError(
        f"{dtype} cannot hold {number}; choose another dtype, or round or clip the data first"
    )
