"""DLPack capsules for memory on a card.

NumPy makes and consumes them, and so looks after their lifetimes. It knows neither cards nor
bfloat16, so those two fields are rewritten, and its arrays here must never be read.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ngraph_ir.op_graph.dtypes import DType, as_dtype, is_bfloat16

_CPU, CUDA = 1, 2
_UNSIGNED, _BFLOAT = 1, 4


class View(NamedTuple):
    """`strides` count elements, and `owner` keeps the memory allocated."""

    owner: object
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class _Head(ctypes.Structure):
    """The first fields of a `DLManagedTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def head_of(capsule: Any) -> _Head:
    return _Head.from_address(_pointer_in(capsule, b"dltensor"))


def exported(view: View, card: int) -> Any:
    interface = {
        "shape": view.shape,
        "typestr": "u2" if is_bfloat16(view.dtype) else view.dtype.str,
        "data": (view.address, False),
        "strides": tuple(stride * view.dtype.itemsize for stride in view.strides),
        "version": 3,
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, view=view)).__dlpack__()
    head = head_of(capsule)
    head.device_type, head.device_id = CUDA, card
    if is_bfloat16(view.dtype):
        head.type_code = _BFLOAT
    return capsule


def imported(capsule: Any) -> View:
    head = head_of(capsule)
    device_type, type_code = head.device_type, head.type_code
    head.device_type, head.type_code = _CPU, _UNSIGNED if type_code == _BFLOAT else type_code
    try:
        array = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    finally:
        head.device_type, head.type_code = device_type, type_code
    strides = tuple(stride // array.itemsize for stride in array.strides)
    dtype = as_dtype("bfloat16" if type_code == _BFLOAT else array.dtype)
    return View(array, array.ctypes.data, array.shape, strides, dtype)
