"""How each kind of attribute is written as JSON, and checked as it is read back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.dtypes import NAMES, Array, DType, named
from ngraph_ir.op_graph.op import Op
from ngraph_ir.saving.container import OpenFile
from ngraph_ir.saving.errors import UnknownNameError
from ngraph_ir.saving.records import RecordType

T = TypeVar("T")

# Of results, of metadata and of flattened axes.
MAX_NESTING = 32


class UnstorableError(Exception):
    """Says what the format has no room for."""


class Writer(Protocol):
    """Stores the axes, ops and arrays that an attribute refers to, and gives their references."""

    def axis(self, axis: Axis) -> int: ...

    def op(self, op: Op) -> int: ...

    def has_tensor(self, array: Array) -> bool: ...

    def tensor(self, array: Array) -> str: ...


class Reader(Protocol):
    """Finds what the references in a stored attribute stand for."""

    file: OpenFile
    find_class: Callable[[RecordType], type]

    def axis(self, number: Any) -> Axis: ...

    def op(self, number: Any) -> Op: ...


class Codec(NamedTuple):
    write: Callable[[Writer, Any], Any]
    read: Callable[[Reader, Any], Any]


def expect(stored: Any, kind: type[T]) -> T:
    if type(stored) is not kind:
        raise ValueError(f"expected {kind.__name__}, not {stored!r:.40}")
    return stored


def look_up(known: Mapping[str, T], stored: Any, what: str) -> T:
    if expect(stored, str) not in known:
        raise UnknownNameError(f"the {what} {stored!r:.80}")
    return known[stored]


def _plain(kind: type) -> Codec:
    return Codec(lambda _, value: kind(value), lambda _, stored: expect(stored, kind))


def choice(what: str, *same: str, **values: Any) -> Codec:
    """One of some values, each under its stored name."""
    by_name = {**{name: name for name in same}, **values}
    names = {value: name for name, value in by_name.items()}
    return Codec(lambda _, value: names[value], lambda _, stored: look_up(by_name, stored, what))


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda writer, value: None if value is None else codec.write(writer, value),
        lambda reader, stored: None if stored is None else codec.read(reader, stored),
    )


def either(kind: type, codec: Codec, otherwise: Codec) -> Codec:
    """`codec` for a value of `kind`, which is also of that kind in JSON."""
    return Codec(
        lambda writer, x: (codec if isinstance(x, kind) else otherwise).write(writer, x),
        lambda reader, x: (codec if isinstance(x, kind) else otherwise).read(reader, x),
    )


def tuple_of(codec: Codec, build: Callable[[list[Any]], Any] = tuple) -> Codec:
    return Codec(
        lambda writer, values: [codec.write(writer, value) for value in values],
        lambda reader, stored: build([codec.read(reader, each) for each in expect(stored, list)]),
    )


def record(build: Callable[..., Any], **fields: Codec) -> Codec:
    """A dataclass. `fields` are matched to its own by position, not by name."""

    def write(writer: Writer, value: Any) -> dict[str, Any]:
        values = [getattr(value, field.name) for field in dataclasses.fields(value)]
        pairs = zip(fields.items(), values, strict=True)
        return {name: codec.write(writer, each) for (name, codec), each in pairs}

    def read(reader: Reader, stored: Any) -> Any:
        for name in expect(stored, dict):
            look_up(fields, name, "attribute")
        return build(*(codec.read(reader, stored[name]) for name, codec in fields.items()))

    return Codec(write, read)


BOOL, INT, FLOAT, TEXT = _plain(bool), _plain(int), _plain(float), _plain(str)
_DTYPE_NAME = choice("dtype", *NAMES)
DTYPE = Codec(
    lambda _, dtype: dtype.name, lambda reader, stored: named(_DTYPE_NAME.read(reader, stored))
)
AXIS = Codec(lambda writer, axis: writer.axis(axis), lambda reader, stored: reader.axis(stored))
AXES = tuple_of(AXIS, Axes)
OP = Codec(lambda writer, op: writer.op(op), lambda reader, stored: reader.op(stored))
OPS = tuple_of(OP)


def _bits(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _write_array(writer: Writer, array: Array) -> Any:
    if array.ndim or writer.has_tensor(array):
        return writer.tensor(array)
    return {"dtype": DTYPE.write(writer, array.dtype), "bits": int(array.view(_bits(array.dtype)))}


def _read_array(reader: Reader, stored: Any) -> Array:
    if isinstance(stored, str):
        return reader.file.tensor(stored)
    dtype = DTYPE.read(reader, stored["dtype"])
    scalar = np.array(expect(stored["bits"], int), _bits(dtype)).view(dtype)
    scalar.flags.writeable = False
    return scalar


# The key of a tensor; or for a scalar its bits, which keep NaN and -0.0 exactly.
ARRAY = Codec(_write_array, _read_array)
