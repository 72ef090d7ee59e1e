"""From a TensorProto to an array, with its data in the model's file or beside it."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelFileError
from ngraph_ir.importers.onnx.narrow import is_narrow
from ngraph_ir.importers.onnx.types import stored_dtype
from ngraph_ir.op_graph.dtypes import Array, DType


def dense(tensor: TensorProto, path: Path | None, data: Array | None = None) -> Array:
    """`path` is the model's file, if it came from one. `data` stands for the tensor's raw bytes."""
    what = f"the tensor {tensor.name!r}"
    shape, dtype = tuple(tensor.dims), stored_dtype(tensor.data_type)
    limits.require_size(shape, dtype, what, limits.MAX_TENSOR_BYTES)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external(tensor, path, what, math.prod(shape) * dtype.itemsize)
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
    return array.view(dtype) if is_narrow(dtype) else array


def sparse(tensor: SparseTensorProto, path: Path | None) -> Array:
    values, indices = dense(tensor.values, path), dense(tensor.indices, path)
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


def _external(tensor: TensorProto, path: Path | None, what: str, most: int) -> Array:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if path is None:
        raise ModelFileError(
            f"{what} has external data in {location!r}\n  hint: load the model by its path"
        )
    source = (path.parent / location).resolve()
    # A download cache links the model and its data to files that lie side by side elsewhere.
    folders = path.parent.resolve(), path.resolve().parent
    leaves = Path(location).is_absolute() or ".." in Path(location).parts
    if leaves or not any(map(source.is_relative_to, folders)):
        raise ModelFileError(
            f"the external data of {what}, {location!r}, is outside the model's folder"
        )
    if not source.is_file():
        raise ModelFileError(f"the external data of {what}, {location!r}, is missing")
    offset, size = int(fields.get("offset", 0)), source.stat().st_size
    length = int(fields.get("length", min(size - offset, most)))
    if min(offset, length) < 0 or offset + length > size:
        raise ModelFileError(
            f"{location!r} is truncated: of its {size} bytes, {what} takes {length} at {offset}"
        )
    if length > most:
        raise ValueError(f"it has {length} bytes")
    data = np.fromfile(source, np.uint8, length, offset=offset)
    data.flags.writeable = False
    return data
