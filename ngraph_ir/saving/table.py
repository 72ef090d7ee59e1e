"""The primitives and length rules that a file may name: those of the op graph that have a form."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np

from ngraph_ir import op_graph
from ngraph_ir.op_graph.axes import Axes, Axis
from ngraph_ir.op_graph.op import Op
from ngraph_ir.op_graph.ops.elementwise import Elementwise
from ngraph_ir.op_graph.ops.leaves import InitialValue
from ngraph_ir.op_graph.primitive import Primitive
from ngraph_ir.op_graph.saved_form import SavedForm
from ngraph_ir.saving import codecs
from ngraph_ir.saving.codecs import ARRAY, Codec, Reader, UnstorableError, Writer, look_up

_CODECS: dict[Any, Codec] = {
    bool: codecs.BOOL,
    int: codecs.INT,
    float: codecs.FLOAT,
    str: codecs.TEXT,
    None: Codec(lambda _, value: None, lambda _, stored: codecs.expect(stored, NoneType)),
    Axis: codecs.AXIS,
    Axes: codecs.AXES,
    Op: codecs.OP,
    np.dtype: codecs.DTYPE,
    np.ndarray: ARRAY,
    InitialValue: Codec(
        lambda writer, initial: ARRAY.write(writer, initial._array),
        lambda reader, stored: InitialValue.holding(ARRAY.read(reader, stored)),
    ),
}


def _codec(kind: Any, what: str) -> Codec:
    """For one of the types that `SavedForm` allows. `what` names the field in an error."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return codecs.choice(what, *parts)
    if origin is tuple:
        return codecs.tuple_of(_codec(parts[0], what))
    if origin in (Union, UnionType):
        first, second = parts
        if second is NoneType:
            return codecs.optional(_codec(first, what))
        plain = str if get_origin(first) is Literal else first
        return codecs.either(plain, _codec(first, what), _codec(second, what))
    return _CODECS[kind] if kind in _CODECS else _record(kind, kind.saved_as)


def _record(build: Callable[..., Any], form: SavedForm) -> Codec:
    fields = {name: _codec(kind, f"{form.name} {name}") for name, kind in form.fields.items()}
    return codecs.record(build, **fields)


class Entry(NamedTuple):
    source: type | Elementwise
    form: SavedForm
    codec: Codec


def _entries(source: Any) -> Iterator[Entry]:
    """The last is the one that is written."""
    if isinstance(source, Elementwise):
        form = SavedForm(source.name)
        yield Entry(source, form, _record(lambda: source, form))
    else:
        for form in (*vars(source).get("once_saved_as", ()), source.saved_as):
            yield Entry(source, form, _record(source, form))


class Table:
    def __init__(self, what: str, sources: Iterable[type | Elementwise]) -> None:
        self.entries: dict[str, Entry] = {}
        self._written: dict[type | Elementwise, Entry] = {}
        self._what = what
        for source in sources:
            for entry in _entries(source):
                assert entry.form.name not in self.entries, f"{entry.form.name!r} is taken"
                self.entries[entry.form.name] = self._written[source] = entry

    def write(self, writer: Writer, value: Any) -> dict[str, Any]:
        entry = self._written.get(value if isinstance(value, Elementwise) else type(value))
        if entry is None:
            label = getattr(value, "label", type(value).__name__)
            raise UnstorableError(f"the {self._what} {label!r} has no stored form")
        attributes = {"with": entry.codec.write(writer, value)} if entry.form.fields else {}
        return {self._what: entry.form.name, **attributes}

    def read(self, reader: Reader, stored: dict[str, Any]) -> Any:
        entry = look_up(self.entries, stored[self._what], self._what)
        return entry.codec.read(reader, stored.get("with", {}))


def definitions() -> Iterator[Any]:
    """The globals of the op graph's modules. Nothing that is defined elsewhere can be loaded."""
    for module in pkgutil.walk_packages(op_graph.__path__, f"{op_graph.__name__}."):
        yield from vars(importlib.import_module(module.name)).values()


def _tables() -> tuple[Table, Table]:
    found = list(definitions())
    functions = {each for each in found if isinstance(each, Elementwise) and each.is_saved}
    classes = {each for each in found if isinstance(each, type) and "saved_as" in vars(each)}
    primitives = {each for each in classes if issubclass(each, Primitive)}
    rules = {each for each in classes - primitives if "__call__" in vars(each)}
    return Table("op", [*functions, *primitives]), Table("rule", rules)


PRIMITIVES, LENGTH_RULES = _tables()
