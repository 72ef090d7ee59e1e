"""Calls one of SciPy's LAPACK or BLAS routines for each matrix of a stack, in native code.

SciPy's Python wrappers take one matrix at a time and copy it. Its Cython modules give the routines'
addresses instead, which work in place and without the GIL.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ngraph_ir.forking import no_fork
from ngraph_ir.op_graph.dtypes import FLOAT32, FLOAT64, Array, DType
from ngraph_ir.op_graph.errors import GraphError
from ngraph_ir.op_graph.linalg.blas_threads import ONE_THREAD

# A letter, a length, or an array whose first dimension is the stack's, or 1 if all share it.
Parameter: TypeAlias = str | int | Array

_PREFIXES = {FLOAT32: "s", FLOAT64: "d"}
# Up to this length of its shorter side, a matrix is left to one thread.
_LONGEST_ON_ONE_THREAD = 1024

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


@cache
def integer() -> DType:
    """LAPACK's type for lengths, pivots and statuses."""
    with no_fork:
        import scipy

    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return np.dtype(np.int64 if blas.get("cython blas ilp64") else np.int32)


@cache
def _address(name: str) -> int:
    with no_fork:
        from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    return _capsule_pointer(capsule, _capsule_name(capsule))


def _loop_source(arity: int) -> str:
    """`table` has an address and a stride for each parameter. `count` is at least 1."""
    addresses = "".join(
        f"""
  %entry{n} = getelementptr i64, ptr %table, i64 {2 * n}
  %first{n} = load ptr, ptr %entry{n}
  %beside{n} = getelementptr i64, ptr %entry{n}, i64 1
  %stride{n} = load i64, ptr %beside{n}
  %offset{n} = mul i64 %stride{n}, %trip
  %address{n} = getelementptr i8, ptr %first{n}, i64 %offset{n}"""
        for n in range(arity)
    )
    return f"""
define void @loop(ptr %routine, i64 %count, ptr %table) {{
start:
  br label %body
body:
  %trip = phi i64 [0, %start], [%next, %body]{addresses}
  call void %routine({", ".join(f"ptr %address{n}" for n in range(arity))})
  %next = add i64 %trip, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %body, label %end
end:
  ret void
}}"""


@cache
def _loop(arity: int) -> tuple[Callable[[int, int, Any], None], object]:
    """The function, and what owns its code."""
    with no_fork:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
        module = llvm.parse_assembly(_loop_source(arity), llvm.create_context())
        engine = llvm.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        return _Loop(engine.get_function_address("loop")), engine


def require_length(length: int) -> None:
    if length >> 8 * integer().itemsize - 1:
        raise GraphError.at_source(
            f"the matrix is too large for LAPACK, whose lengths are {integer()}"
        )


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
        assert info.min() >= 0, f"{name} has refused its parameter {-info.min()}"
        return info

    def workspace(self, name: str, *before: Parameter, after: tuple[Parameter, ...] = ()) -> Array:
        """As much scratch as a routine asks for, given its other parameters but `info`."""
        asked = np.zeros(1, self._dtype)
        self._repeat(name, 1, (*before, asked, -1, *after, np.zeros(1, integer())))
        # The length comes as a float, which may have been rounded down.
        length = max(1, int(np.nextafter(asked[0], np.inf)))
        require_length(length)
        return np.empty((1, length), self._dtype)

    def _repeat(self, name: str, count: int, parameters: tuple[Parameter, ...]) -> None:
        # On a little-endian machine, a word serves as a letter or as an integer of either width.
        words = (ctypes.c_int64 * len(parameters))()
        table: list[int] = []
        for position, parameter in enumerate(parameters):
            if isinstance(parameter, np.ndarray):
                assert len(parameter) in (1, self._count)
                table += parameter.ctypes.data, parameter.strides[0] * (len(parameter) > 1)
            else:
                words[position] = word = ord(parameter) if isinstance(parameter, str) else parameter
                require_length(abs(word))
                table += ctypes.addressof(words) + 8 * position, 0
        routine, (loop, _) = _address(_PREFIXES[self._dtype] + name), _loop(len(parameters))
        entries = (ctypes.c_int64 * len(table))(*table)
        if self._side > _LONGEST_ON_ONE_THREAD:
            loop(routine, count, entries)
        else:
            with ONE_THREAD:
                loop(routine, count, entries)
