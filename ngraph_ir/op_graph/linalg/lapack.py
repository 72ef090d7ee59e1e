"""Calls one of SciPy's LAPACK or BLAS routines for each matrix of a stack.

SciPy's Python wrappers take one matrix at a time, and copy it. Its Cython modules give the
routines' addresses instead, so that a native loop can call them in place.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.linalg.blas_threads import one_thread
from ngraph_ir.op_graph.linalg.native_loop import BY_VALUE, native_loop
from ngraph_ir.runtime.memory import address_of

# A letter, a number, or an array whose first dimension is the stack's, or 1 if all share it.
Parameter: TypeAlias = str | int | float | Array

# Up to this length of its shorter side, a matrix is left to one thread.
_LONGEST_ON_ONE_THREAD = 1024

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Library(NamedTuple):
    capsules: dict[str, Any]
    integer: DType
    one_thread: AbstractContextManager[None]


_loaded: list[_Library] = []


def _library() -> _Library:
    """All threads get the same one, since they must count their calls together."""
    if not _loaded:
        with no_fork:
            import scipy
            from scipy.linalg import cython_blas, cython_lapack

            blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
            width = np.dtype(np.int64 if blas.get("cython blas ilp64") else np.int32)
            capsules = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
            _loaded.append(_Library(capsules, width, one_thread(cython_lapack)))
    return _loaded[0]


def integer() -> DType:
    """LAPACK's type for lengths, pivots and statuses."""
    return _library().integer


def require_length(length: int) -> None:
    if length >> 8 * integer().itemsize - 1:
        raise GraphError.at_source(
            f"the matrix is too large for LAPACK, which counts in {integer()}"
        )


@cache
def _routine(name: str, dtype: DType, kinds: tuple[type, ...]) -> tuple[int, Callable[..., bytes]]:
    """Its address, and what makes the table for `native_loop` from parameters of these kinds."""
    prefix, real = {FLOAT32: ("s", "f4x"), FLOAT64: ("d", "d")}[dtype]
    capsule = _library().capsules[prefix + name]
    # An integer that LAPACK's type cannot hold is refused, and does not wrap.
    codes = {int: "q" if integer().itemsize == 8 else "i4x", str: "c7x", float: real}
    layout = struct.Struct("=qq" + "".join(codes.get(kind, "q") + "q" for kind in kinds))
    return _capsule_pointer(capsule, _capsule_name(capsule)), layout.pack


class Routines:
    """For a stack of `count` matrices, at least one, whose shorter side has the length `side`."""

    def __init__(self, dtype: DType, count: int, side: int) -> None:
        self._dtype, self._count, self._side = dtype, count, side

    def call(self, name: str, *parameters: Parameter) -> None:
        """`name` lacks the letter for the type, as in "trsm"."""
        self._repeat(name, self._count, parameters)

    def statuses(self, name: str, *parameters: Parameter) -> Array:
        """For a routine whose last parameter is `info`: that, for each matrix."""
        info = np.zeros(self._count, integer())
        self._repeat(name, self._count, (*parameters, info))
        # What is wrong with a parameter is wrong for every matrix.
        assert info[0] >= 0, f"{name} has refused its parameter {-info[0]}"
        return info

    def workspace(self, name: str, *before: Parameter, after: tuple[Parameter, ...] = ()) -> Array:
        """As much scratch as a routine asks for, given its other parameters but `info`."""
        asked = np.zeros(1, self._dtype)
        self._repeat(name, 1, (*before, asked, -1, *after, np.zeros(1, integer())))
        # The length comes as a float, which may have been rounded down.
        length = max(1, int(float(asked[0]) * (1 + 2**-22)))
        require_length(length)
        return np.empty((1, length), self._dtype)

    def _repeat(self, name: str, count: int, parameters: tuple[Any, ...]) -> None:
        address, pack = _routine(name, self._dtype, tuple(map(type, parameters)))
        words: list[float | bytes] = [address, count]
        for x in parameters:
            if isinstance(x, np.ndarray):
                assert len(x) in (1, self._count)
                words += address_of(x), x.strides[0] if len(x) > 1 else 0
            else:
                words += x.encode() if type(x) is str else x, BY_VALUE
        loop, table = native_loop(len(parameters)), pack(*words)
        if self._side > _LONGEST_ON_ONE_THREAD:
            loop(table)
        else:
            with _library().one_thread:
                loop(table)
