"""ONNX's element types, and the values that are not tensors."""

from __future__ import annotations

import numpy as np

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.op_graph.dtypes import DType, named
from ngraph_ir.op_graph.op import Op


class TensorSequence(tuple[Op, ...]):
    """A sequence whose length is known when the graph is built. `Pieces` holds the others."""


# Older versions of the `onnx` package give a wider type for these codes, which start at 17.
_NARROW = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4"),
    *("float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"),
)
_NARROW_BY_CODE = dict(enumerate(_NARROW, 17))
# They give float32 for this one.
_BFLOAT16 = 16


def narrow_code(dtype: DType) -> int:
    return next(code for code, name in _NARROW_BY_CODE.items() if name == dtype.name)


def stored_dtype(code: int) -> DType:
    from onnx.helper import tensor_dtype_to_np_dtype

    if code == _BFLOAT16:
        return named("bfloat16")
    if code in _NARROW_BY_CODE:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, _NARROW_BY_CODE[code]))
    try:
        return np.dtype(tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelFileError(f"{code} is no ONNX element type") from None


def dtype_of(code: int) -> DType:
    """A type that can be computed with."""
    return ps.supported(stored_dtype(code))
