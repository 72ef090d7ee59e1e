"""The element types, and how they combine."""

from __future__ import annotations

import itertools
import reprlib
import sys
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


NAMES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
)
_MOST_DIMENSIONS = 64  # NumPy's limit
_BRIEF = reprlib.Repr()
_BRIEF.maxother = 100


@cache
def named(name: str) -> DType:
    """NumPy knows bfloat16 only through ml_dtypes, which is too slow to import for everyone."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def as_dtype(dtype: DTypeLike | None, default: DType = FLOAT32) -> DType:
    if dtype is None:
        return default
    return _canonical(named(dtype) if isinstance(dtype, str) else np.dtype(dtype))


@cache
def _canonical(asked: DType) -> DType:
    if asked.name not in NAMES:
        raise ValueError(f"dtype {asked} is not supported; the types are {', '.join(NAMES)}")
    return named(asked.name)


@cache
def short_name(dtype: DType) -> str:
    return dtype.name.replace("uint", "u").replace("int", "i").replace("float", "f")


def significand_bits(dtype: DType) -> int:
    return 8 if is_bfloat16(dtype) else np.finfo(dtype).nmant + 1


@cache
def is_bfloat16(dtype: DType) -> bool:
    return dtype.name == "bfloat16"


@cache
def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


@cache
def is_half(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 2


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
    """The type of an operand in arithmetic, where truth values count as 0.0 and 1.0."""
    return FLOAT32 if dtype == BOOL else dtype


def sum_dtype(dtype: DType) -> DType:
    """The result type of a sum or a product of many numbers, which narrow integers cannot hold."""
    return INT64 if is_integer(dtype) and dtype.itemsize < 4 else dtype


def dot_dtype(dtype: DType) -> DType:
    """The result type of a sum of products. One product of uint16 may already be beyond int32."""
    if not is_integer(dtype) or dtype.itemsize >= 4:
        return dtype
    return named("uint32") if dtype == np.uint16 else INT32


def widened(dtype: DType) -> DType:
    """The type that values of `dtype` are computed and accumulated in."""
    return FLOAT32 if is_half(dtype) else dtype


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
        if not (is_integer(dtype) and is_float(values.dtype)):
            return values.astype(dtype)
        low, high = (dtype.type(limit) for limit in extremes(dtype))
        wide = np.nan_to_num(values.astype(FLOAT64))
        return np.where(wide >= high, high, np.where(wide <= low, low, wide.astype(dtype)))


def as_array(value: object) -> Array:
    """The numbers in an array, a list, or anything with `__array__` or DLPack; not copied."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if _is_masked(value):
        raise ValueError(
            "a masked array would lose its mask; say what the masked elements are with .filled()"
        )
    if (torch := sys.modules.get("torch")) and getattr(value, "dtype", None) is torch.bfloat16:
        # Neither NumPy nor its reader of DLPack knows the type, so the bits come as integers.
        bits: Any = value
        return np.asarray(bits.view(torch.int16)).view(named("bfloat16"))
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    array = np.asarray(value)
    if array.dtype == object and all(isinstance(item, Real) for item in array.flat):
        array = np.array(array.tolist())
        array = array.astype(FLOAT64) if array.dtype == object else array
    if array.dtype.kind not in "biuf" and not is_bfloat16(array.dtype):
        raise ValueError(f"expected real numbers, not {_BRIEF.repr(value)}")
    return array


def _is_masked(value: object) -> bool:
    if "numpy.ma" not in sys.modules:
        return False
    level = [value]
    for _ in range(_MOST_DIMENSIONS):
        kinds = set(map(type, level))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
            return True
        if kinds.isdisjoint((list, tuple)):
            break
        nested = {id(each): each for each in level if isinstance(each, list | tuple)}
        level = list(itertools.chain.from_iterable(nested.values()))
    return False
