"""Types, shapes and tensors as TensorFlow stores them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ngraph_ir.importers import limits
from ngraph_ir.importers.errors import ModelError, ModelFileError, UnsupportedError
from ngraph_ir.importers.protos import Message
from ngraph_ir.importers.tensorflow.schema import REFERENCE, TYPE_NAMES
from ngraph_ir.op_graph import dtypes
from ngraph_ir.op_graph.dtypes import Array, DType

_NUMPY_NAMES = {"half": "float16", "float": "float32", "double": "float64"}
_NUMPY_NAMES |= {f"q{name}": name for name in ("int8", "uint8", "int16", "uint16", "int32")}
# The field that lists the values of each type. 16-bit floats are listed as their bits.
_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "bool": "bool_val",
    **dict.fromkeys(["float16", "bfloat16"], "half_val"),
    **dict.fromkeys(["int8", "int16", "int32", "uint8", "uint16"], "int_val"),
    **{name: f"{name}_val" for name in ("int64", "uint32", "uint64")},
}
# Complex values are listed as pairs of floats.
_PAIRS = {"complex64": "scomplex_val", "complex128": "dcomplex_val"}
# A short list of values that would fill more than this is expanded only when it is used.
_EAGER_ELEMENTS = 1024


@dataclass(frozen=True)
class DataType:
    number: int

    @property
    def name(self) -> str:
        name = TYPE_NAMES.get(self.number % REFERENCE, str(self.number)).lower()
        return _NUMPY_NAMES.get(name, name)

    @property
    def is_numeric(self) -> bool:
        return self.name in _FIELDS

    @property
    def dtype(self) -> DType:
        if not self.is_numeric:
            raise UnsupportedError(f"tensors of type {self.name} are not supported")
        return dtypes.named(self.name)


def shape_of(proto: Message) -> tuple[int | None, ...] | None:
    """None stands for an unknown length, or an unknown rank."""
    return None if proto.unknown_rank else tuple(None if d.size < 0 else d.size for d in proto.dim)


class Tensor:
    """A TensorProto, which keeps no part of its file alive. It is checked when it is read."""

    def __init__(self, proto: Message) -> None:
        self.type = DataType(proto.dtype)
        self.shape = tuple(dim.size for dim in proto.tensor_shape.dim)
        self.strings: list[bytes] = list(proto.string_val)
        self._content: bytes = proto.tensor_content
        field = _FIELDS.get(self.type.name)
        wide = "uint64" if field == "uint64_val" else None
        self._listed = np.array(getattr(proto, field) if field else [], wide)
        if pairs := _PAIRS.get(self.type.name):
            floats = np.array(getattr(proto, pairs), float)
            self._listed = floats[: floats.size // 2 * 2].view(complex)

    @property
    def is_uniform(self) -> bool:
        """Whether one value stands for several."""
        return not self._content and self._listed.size <= 1 < math.prod(self.shape)

    def array_or_none(self) -> Array | None:
        """The array, if it is sound and takes little more memory than the file gave it."""
        is_short = not self._content and 1 < self._listed.size < math.prod(self.shape)
        try:
            return None if is_short and math.prod(self.shape) > _EAGER_ELEMENTS else self.array()
        except ModelError:
            return None

    def array(self) -> Array:
        return self._values(self.type.dtype)

    def parts(self) -> tuple[Array, Array]:
        """The real and the imaginary part of a complex tensor."""
        values = self._values(np.dtype(self.type.name))
        return values.real, values.imag

    def _values(self, dtype: DType) -> Array:
        size = math.prod(self.shape)
        limits.require_size(self.shape, dtype, "a constant")
        if self._content:
            if len(self._content) != size * dtype.itemsize:
                raise self._misfit(f"{len(self._content)} bytes")
            if dtype == dtypes.BOOL:
                return np.frombuffer(self._content, np.uint8).astype(bool).reshape(self.shape)
            return np.frombuffer(self._content, dtype).reshape(self.shape)
        if self._listed.size > size:
            raise self._misfit(f"{self._listed.size} values")
        is_bits = _FIELDS.get(self.type.name) == "half_val"
        values = (
            self._listed.astype(np.uint16).view(dtype) if is_bits else self._listed.astype(dtype)
        )
        if values.size <= 1:
            return np.broadcast_to(values[0] if values.size else dtype.type(0), self.shape)
        # The last value that is listed repeats to the end.
        return np.pad(values, (0, size - values.size), "edge").reshape(self.shape)

    def _misfit(self, data: str) -> ModelFileError:
        return ModelFileError(f"its data, {data}, does not fit {self.type.name}{list(self.shape)}")
