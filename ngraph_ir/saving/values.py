"""What users choose freely, as JSON: metadata, and the tree of results with all that it holds."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ngraph_ir.op_graph.axes import Axes, Axis, GeneratedName
from ngraph_ir.op_graph.dtypes import NAMES
from ngraph_ir.op_graph.op import Op
from ngraph_ir.saving.codecs import (
    ARRAY,
    AXES,
    AXIS,
    MAX_NESTING,
    OP,
    TEXT,
    Codec,
    Reader,
    UnstorableError,
    Writer,
    choice,
    expect,
    look_up,
    tuple_of,
)
from ngraph_ir.saving.records import RecordType, attributes, instance, record_type


class UnstorableValueError(UnstorableError):
    """`path` leads from the top of the value to the part that cannot be stored."""

    path = ""


def _as_text(write: Any, read: Any) -> Codec:
    return Codec(lambda _, value: write(value), lambda _, stored: read(expect(stored, str)))


def _write_numpy(writer: Writer, value: Any) -> Any:
    if value.dtype.name not in NAMES:
        raise UnstorableValueError(f"NumPy's {value.dtype} cannot be stored")
    return ARRAY.write(writer, np.asarray(value, value.dtype.newbyteorder("=")))


# By tag: the exact type, since a subclass such as an enum would come back as something else.
_EXACT: dict[str, tuple[type, Codec]] = {
    "float": (float, _as_text(str, float)),
    # Python limits how long an integer may be in decimal digits.
    "int": (int, _as_text(hex, lambda text: int(text, 16))),
    "complex": (complex, _as_text(repr, complex)),
    "bytes": (bytes, _as_text(bytes.hex, bytes.fromhex)),
    "numpy_str": (np.str_, _as_text(str, np.str_)),
    "array": (np.ndarray, Codec(_write_numpy, lambda *source: ARRAY.read(*source).copy())),
}
_INHERITED: dict[str, tuple[type, Codec]] = {
    "scalar": (np.generic, Codec(_write_numpy, lambda *source: ARRAY.read(*source)[()])),
    "op": (Op, OP),
    "axis": (Axis, AXIS),
    "axes": (Axes, AXES),
}
_LEAVES = _EXACT | _INHERITED
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict}
_FORM, _TEXTS = choice("kind of record", "dataclass", "namedtuple"), tuple_of(TEXT)


def _is_json(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return abs(value) < 2**64
    if kind is float:
        return math.isfinite(value)
    return value is None or kind in (bool, str, GeneratedName)


def _key(value: Any) -> Any:
    """A key of a dict or a member of a set, unless hashing it would run the code of its class."""
    kind: Any = type(value)
    is_plain_tuple = kind.__hash__ is tuple.__hash__ and kind.__eq__ is tuple.__eq__
    if is_plain_tuple or kind is frozenset:
        for each in (tuple if is_plain_tuple else frozenset).__iter__(value):
            _key(each)
    elif not _is_json(value) and record_type(kind):
        raise UnstorableValueError(f"a {kind.__name__} cannot be stored as a key or in a set")
    return value


def _write(writer: Writer, value: Any, depth: int = 0) -> Any:
    def inner(step: str, each: Any) -> Any:
        try:
            return _write(writer, each, depth + 1)
        except UnstorableValueError as error:
            error.path = step + error.path
            raise

    if depth > MAX_NESTING:
        raise UnstorableError(f"it is nested more than {MAX_NESTING} deep")
    if _is_json(value):
        return value
    kind = type(value)
    for tag, (wanted, codec) in _LEAVES.items():
        if kind is wanted or (tag in _INHERITED and isinstance(value, wanted)):
            return {tag: codec.write(writer, value)}
    for tag, collection in _COLLECTIONS.items():
        if kind is collection:
            items = map(_key, value) if kind in (set, frozenset) else value
            return {tag: [inner(f"[{n}]", each) for n, each in enumerate(items)]}
    if record := record_type(kind):
        values = {name: inner(f".{name}", each) for name, each in attributes(value).items()}
        return {"record": {**record._asdict(), "values": values}}
    if isinstance(value, Mapping):
        pairs = [[inner("", _key(key)), inner(f"[{key!r}]", each)] for key, each in value.items()]
        return {"ordered_dict" if kind is OrderedDict else "dict": pairs}
    raise UnstorableValueError(f"a value of type {kind.__name__} cannot be stored")


def _read(reader: Reader, stored: Any, depth: int = 0) -> Any:
    def inner(each: Any) -> Any:
        return _read(reader, each, depth + 1)

    def key(each: Any) -> Any:
        try:
            return _key(inner(each))
        except UnstorableError as error:
            raise ValueError(str(error)) from None

    if depth > MAX_NESTING:
        raise ValueError(f"a value is nested more than {MAX_NESTING} deep")
    if not isinstance(stored, dict | list):
        return stored
    ((tag, content),) = expect(stored, dict).items()
    if tag in _MAPPINGS:
        return _MAPPINGS[tag]((key(name), inner(each)) for name, each in content)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(key if tag.endswith("set") else inner, content))
    if tag == "record":
        record = RecordType(
            _FORM.read(reader, content["form"]),
            expect(content["module"], str),
            expect(content["name"], str),
            _TEXTS.read(reader, content["fields"]),
        )
        values = {name: inner(each) for name, each in content["values"].items()}
        return instance(reader.find_class(record), values)
    return look_up(_LEAVES, tag, "value type")[1].read(reader, content)


VALUE = Codec(_write, _read)
