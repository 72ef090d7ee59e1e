"""The element types, and how they combine."""

from __future__ import annotations

import reprlib
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

DType: TypeAlias = "np.dtype[Any]"
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

SHORT_NAMES: dict[DType, str] = {
    BOOL: "bool",
    **{np.dtype(f"{kind}{size}"): f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    FLOAT16: "f16",
    BFLOAT16: "bf16",
    FLOAT32: "f32",
    FLOAT64: "f64",
}
SIGNIFICAND_BITS = {FLOAT16: 11, BFLOAT16: 8, FLOAT32: 24, FLOAT64: 53}
_CANONICAL = {dtype: dtype for dtype in SHORT_NAMES}
_HALF = frozenset({FLOAT16, BFLOAT16})
_FLOAT = _HALF | {FLOAT32, FLOAT64}
_BRIEF = reprlib.Repr()
_BRIEF.maxother = 100


def as_dtype(dtype: DTypeLike | None, default: DType = FLOAT32) -> DType:
    if dtype is None:
        return default
    asked = np.dtype(dtype).newbyteorder("=")
    if asked not in _CANONICAL:
        supported = ", ".join(known.name for known in SHORT_NAMES)
        raise ValueError(f"dtype {asked} is not supported; the types are {supported}")
    return _CANONICAL[asked]


def is_float(dtype: DType) -> bool:
    return dtype in _FLOAT


def is_half(dtype: DType) -> bool:
    return dtype in _HALF


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


@cache
def promote(a: DType, b: DType) -> DType:
    """The wider type; a float wins over any integer."""
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return FLOAT64 if FLOAT64 in (a, b) else FLOAT32
    return np.promote_types(a, b)


def as_float(dtype: DType) -> DType:
    """The result type of `/`, `mean` and the transcendental functions."""
    return dtype if is_float(dtype) else FLOAT32


def as_number(dtype: DType) -> DType:
    """The result type of arithmetic that has no meaning on truth values: they count as 0 and 1."""
    return INT32 if dtype == BOOL else dtype


def widened(dtype: DType) -> DType:
    """The type that values of `dtype` are computed and accumulated in."""
    return FLOAT32 if dtype in _HALF else dtype


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == BOOL:
        return False, True
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def convert(values: Array, dtype: DType) -> Array:
    """`astype`, except that floats saturate at an integer type's limits, and NaN gives 0."""
    with np.errstate(all="ignore"):
        # By kind, so that either byte order counts.
        if not (is_integer(dtype) and (values.dtype.kind == "f" or values.dtype == BFLOAT16)):
            return values.astype(dtype)
        low, high = (dtype.type(limit) for limit in extremes(dtype))
        wide = np.nan_to_num(values.astype(FLOAT64))
        return np.where(wide >= high, high, np.where(wide <= low, low, wide.astype(dtype)))


def as_array(value: object) -> Array:
    """The numbers in an array, a list, or anything with `__array__` or DLPack; not copied."""
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(item, Real) for item in array.flat):
        array = np.array(array.tolist())
        array = array.astype(FLOAT64) if array.dtype == object else array
    if array.dtype.kind not in "biuf" and array.dtype != BFLOAT16:
        raise ValueError(f"expected real numbers, not {_BRIEF.repr(value)}")
    return array
