"""ONNX's element types, and the values that are not tensors."""

from __future__ import annotations

import numpy as np

from ngraph_ir.importers import positional as ps
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.op_graph.dtypes import DType
from ngraph_ir.op_graph.op import Op


class TensorSequence(tuple[Op, ...]):
    """A sequence, whose length is known when the graph is built."""


def stored_dtype(code: int) -> DType:
    from onnx.helper import tensor_dtype_to_np_dtype

    try:
        return np.dtype(tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise ModelFileError(f"{code} is no ONNX element type") from None


def dtype_of(code: int) -> DType:
    """A type that can be computed with."""
    return ps.supported(stored_dtype(code))
