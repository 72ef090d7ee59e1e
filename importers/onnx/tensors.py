"""From a TensorProto to an array, with its data in the model's file or beside it."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.model_files import ModelFiles
from ngraph_ir.importers.onnx.narrow import is_narrow
from ngraph_ir.importers.onnx.types import stored_dtype
from ngraph_ir.op_graph.dtypes import Array, DType, is_bfloat16


def dense(tensor: TensorProto, files: ModelFiles | None, data: Array | None = None) -> Array:
    """`files` are the model's, if it came from one. `data` stands for the tensor's raw bytes."""
    what = f"the tensor {tensor.name!r}"
    shape, dtype = tuple(tensor.dims), stored_dtype(tensor.data_type)
    limits.require_size(shape, dtype, what, limits.MAX_TENSOR_BYTES)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external(tensor, files, what, math.prod(shape) * dtype.itemsize)
        elif data is None and is_bfloat16(dtype) and tensor.raw_data:
            data = np.frombuffer(tensor.raw_data, np.uint8)  # onnx 1.17 does not read these.
        elif data is None:
            return _decoded(tensor, dtype)
        whole = TensorProto(dims=shape, data_type=tensor.data_type)
        if len(data) == math.prod(shape) * dtype.itemsize and not is_narrow(dtype):
            return data.view(dtype).reshape(shape)
        whole.raw_data = data.tobytes()  # Elements of under a byte are packed.
        return _decoded(whole, dtype)
    except ModelFileError:
        raise
    except (ValueError, TypeError, IndexError) as error:
        raise ModelFileError(
            f"the data of {what} does not fit its shape {shape} and type {dtype}: {error}"
        ) from None


def _decoded(tensor: TensorProto, dtype: DType) -> Array:
    array = numpy_helper.to_array(tensor)
    return array.view(dtype) if is_narrow(dtype) or is_bfloat16(dtype) else array


def sparse(tensor: SparseTensorProto, files: ModelFiles | None) -> Array:
    values, indices = dense(tensor.values, files), dense(tensor.indices, files)
    what = f"the sparse tensor {tensor.values.name!r}"
    limits.require_size(tensor.dims, values.dtype, what)
    result = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        flat = (
            indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), result.shape)
        )
        result.reshape(-1)[flat] = values
    except (ValueError, TypeError, IndexError) as error:
        raise ModelFileError(f"the indices of {what} do not fit it: {error}") from None
    return result


def _external(tensor: TensorProto, files: ModelFiles | None, what: str, most: int) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if files is None:
        raise ModelFileError(
            f"{what} has external data in {location!r}\n  hint: load the model by its path"
        )
    try:
        # The model's own file has no location, and is no data beside it.
        file: Any = files.open(location or ".")
    except LookupError as fault:
        raise ModelFileError(f"the external data of {what}, {location!r}, {fault}") from None
    with file:
        offset, size = int(fields.get("offset", 0)), file.seek(0, os.SEEK_END)
        length = int(fields.get("length", min(size - offset, most)))
        if length > most and offset >= 0 and offset + length <= size:
            raise ValueError(f"it has {length} bytes")
        if min(offset, length) >= 0 and offset + length <= size:
            data = np.empty(length, np.uint8)
            file.seek(offset)
            if file.readinto(data.data) == length:
                data.flags.writeable = False
                return data
    raise ModelFileError(
        f"{location!r} is truncated: of its {size} bytes, {what} takes {length} at {offset}"
    )
