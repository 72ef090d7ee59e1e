"""Dataclasses and named tuples, taken apart and made again without running any of their code.

A file names a class, but nothing is imported for it: it is looked for among the classes that the
process has already, and a plain one stands in if it is not there.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_STAND_IN = "_is_stand_in"


class RecordType(NamedTuple):
    """`form` is "dataclass" or "namedtuple"."""

    form: str
    module: str
    name: str
    fields: tuple[str, ...]


def record_type(kind: type) -> RecordType | None:
    """None for any other class, and for one whose instances need its code."""
    inherited: dict[str, Any] = {}
    for base in reversed(type.__dict__["__mro__"].__get__(kind)):
        inherited.update(type.__dict__["__dict__"].__get__(base))
    if "__del__" in inherited or "_is_tree_leaf" in inherited:
        return None
    if issubclass(kind, tuple) and type(inherited.get("_fields")) is tuple:
        return RecordType("namedtuple", kind.__module__, kind.__qualname__, inherited["_fields"])
    if "__dataclass_fields__" not in inherited or _has_native_base(kind):
        return None
    fields = tuple(field.name for field in dataclasses.fields(kind))
    return RecordType("dataclass", kind.__module__, kind.__qualname__, fields)


def _has_native_base(kind: type) -> bool:
    """Such as dict or Exception, which hold more than their attributes."""
    return any(
        isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in kind.__mro__[:-1]
    )


def attributes(record: Any) -> dict[str, Any]:
    """The fields that are set, and whatever else `__post_init__` has added."""
    if isinstance(record, tuple):
        fields = dict(zip(record._fields, record, strict=True))  # type: ignore[attr-defined]
    else:
        names = (field.name for field in dataclasses.fields(record))
        fields = {name: getattr(record, name) for name in names if hasattr(record, name)}
    own = dict(getattr(record, "__dict__", {}))
    own.pop("__orig_class__", None)  # What `Box[int](...)` leaves; only type checkers read it.
    return fields | own


def instance(kind: type, values: Mapping[str, Any]) -> Any:
    """Skips `__init__`, `__setattr__` and properties."""
    rest = dict(values)
    made: Any
    if issubclass(kind, tuple):
        made = tuple.__new__(kind, [rest.pop(name) for name in kind._fields])  # type: ignore[attr-defined]
    else:
        made = object.__new__(kind)
    for name, value in rest.items():
        slot = inspect.getattr_static(kind, name, None)
        if type(slot) is types.MemberDescriptorType:
            slot.__set__(made, value)
        else:
            object.__getattribute__(made, "__dict__")[name] = value
    return made


def find_class(wanted: RecordType) -> type:
    """A class of that name and those fields. Its module may differ, as `__main__` often does."""
    found = [
        kind
        for kind in _all_classes()
        if type.__dict__["__qualname__"].__get__(kind) == wanted.name
        and (known := record_type(kind))
        and (known.form, known.fields) == (wanted.form, wanted.fields)
        and _STAND_IN not in vars(kind)
    ]

    def closeness(kind: type) -> tuple[bool, bool]:
        # A class that has been defined again lives on, but its module no longer has it.
        module = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        return kind.__module__ == wanted.module, module.get(wanted.name) is kind

    return max(reversed(found), key=closeness) if found else _stand_in(wanted)


def _all_classes() -> Iterator[type]:
    """Each class once. Of those with the same base, the newer come later."""
    found, seen = [object], {id(object)}
    for base in found:
        yield base
        for kind in type.__subclasses__(base):
            if id(kind) not in seen:
                seen.add(id(kind))
                found.append(kind)


@functools.cache
def _stand_in(wanted: RecordType) -> type:
    # Both makers refuse fields that are not identifiers.
    named_tuple = functools.partial(collections.namedtuple, rename=True)
    make: Any = named_tuple if wanted.form == "namedtuple" else dataclasses.make_dataclass
    kind = make("StandIn", wanted.fields)
    kind.__name__ = wanted.name.rpartition(".")[2]
    kind.__qualname__, kind.__module__ = wanted.name, wanted.module
    setattr(kind, _STAND_IN, True)
    return kind
