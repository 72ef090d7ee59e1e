"""Layers give results in their input's float type, but store and accumulate in 32 bits or more."""

from __future__ import annotations

from typing import Any

import numpy as np

from ngraph_ir import language as ng
from ngraph_ir.op_graph import dtypes


def storage_dtype(dtype: Any) -> dtypes.DType:
    return dtypes.FLOAT64 if dtypes.as_dtype(dtype) == np.float64 else dtypes.FLOAT32


def in_dtype(x: ng.Op, dtype: dtypes.DType) -> ng.Op:
    return x if x.dtype == dtype else ng.cast(x, dtype)


def widened(x: ng.Op) -> ng.Op:
    return in_dtype(x, storage_dtype(x.dtype))


def like_input(y: ng.Op, x: ng.Op) -> ng.Op:
    return in_dtype(y, dtypes.as_float(x.dtype))
