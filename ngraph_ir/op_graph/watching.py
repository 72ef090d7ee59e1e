"""The attributes of layers and optimisers that a graph was built from, and whether they changed."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from ngraph_ir.op_graph import places

# The id of an object, and the name of one of its attributes.
Key: TypeAlias = tuple[int, str]

_ABSENT = object()
_PLAIN = (bool, int, float, str, np.generic)
_CONTAINERS = (list, tuple, dict, set)
_MAX_DEPTH = 4
# Of a larger container, such as a vocabulary, only the length is watched.
_MAX_ITEMS = 256

active_reads: ContextVar[Reads | None] = ContextVar("ngraph_ir.reads", default=None)
_attributes: weakref.WeakValueDictionary[Key, _Attribute] = weakref.WeakValueDictionary()
_ticks = itertools.count(1)
# When an attribute that some graph has read was last assigned.
_latest_assignment = 0


class Watched:
    """An object whose attributes are noted as they are read, while a graph is built."""

    # What the object keeps for itself, and no graph depends on.
    _unwatched: ClassVar[frozenset[str]] = frozenset()

    if not TYPE_CHECKING:  # With these, a type checker would accept any attribute.

        def __getattribute__(self, name):
            reads = active_reads.get()
            if reads is not None and (number := reads.note_read(self, name)) is not None:
                return number
            return object.__getattribute__(self, name)

        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            _note_assignment(self, name)

        def __delattr__(self, name):
            super().__delattr__(name)
            _note_assignment(self, name)

    def _setting_label(self, name: str) -> str:
        return f"{type(self).__name__}.{name}"


class _Attribute:
    """One for all the graphs that have read it. `assigned` is when that last happened."""

    def __init__(self, owner: Watched, name: str) -> None:
        self.owner, self.name, self.key = owner, name, (id(owner), name)
        self._in_class = next(
            (vars(k)[name] for k in type(owner).__mro__ if name in vars(k)), _ABSENT
        )
        self.assigned = 0
        # Whether a layer's own call made that assignment, or has ever changed the value in place.
        self.is_set_by_call = self.is_filled_by_call = False

    def value(self) -> Any:
        """What the object holds, or its class's plain default.

        A property shows in the attributes that it reads.
        """
        slot = self._in_class
        if not isinstance(slot, MemberDescriptorType):
            default = slot if slot is None or isinstance(slot, _PLAIN) else _ABSENT
            return object.__getattribute__(self.owner, "__dict__").get(self.name, default)
        try:
            return slot.__get__(self.owner)
        except AttributeError:
            return _ABSENT


def _note_assignment(owner: Watched, name: str) -> None:
    global _latest_assignment
    key, reads = (id(owner), name), active_reads.get()
    if reads is not None:
        reads.assigned[key] = owner
    if (attribute := _attributes.get(key)) is not None:
        attribute.is_set_by_call = reads is not None or places.maker.get() is not None
        _latest_assignment = attribute.assigned = next(_ticks)


class _Same:
    """Equal to another that holds the very same object."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held

    def __hash__(self) -> int:
        return id(self.held)


def _snapshot(value: Any, depth: int = 0) -> Hashable:
    if isinstance(value, _PLAIN):
        return type(value).__name__, repr(value)
    if not isinstance(value, _CONTAINERS) or depth == _MAX_DEPTH:
        return _Same(value)
    if len(value) > _MAX_ITEMS:
        return _Same(value), len(value)
    items = itertools.chain(*value.items()) if isinstance(value, dict) else value
    return type(value), *[_snapshot(item, depth + 1) for item in items]


def _changeable(value: Any, depth: int = 0) -> Iterator[Collection[Any]]:
    """The lists, dicts and sets within `value`."""
    if isinstance(value, _CONTAINERS) and depth < _MAX_DEPTH:
        yield from () if isinstance(value, tuple) else [value]
        if len(value) <= _MAX_ITEMS:
            for item in value.values() if isinstance(value, dict) else value:
                yield from _changeable(item, depth + 1)


class _Contents:
    """What some containers hold now, for a quick test of whether they still do."""

    def __init__(self, containers: list[Collection[Any]]) -> None:
        self._containers, self._lengths = containers, list(map(len, containers))
        small = [each for each in containers if len(each) <= _MAX_ITEMS]
        self._views = [*small, *(each.values() for each in small if isinstance(each, dict))]
        self._items = list(itertools.chain(*self._views))

    def are_same(self) -> bool:
        return list(map(len, self._containers)) == self._lengths and all(
            map(operator.is_, itertools.chain(*self._views), self._items)
        )


class Read(NamedTuple):
    """If it `is_own`, the graph's code assigns it too, as a layer that counts its calls does."""

    attribute: _Attribute
    snapshot: Hashable
    is_own: bool

    def is_changed(self, since: int) -> bool:
        attribute = self.attribute
        if (self.is_own and attribute.is_set_by_call) or (
            attribute.is_filled_by_call and attribute.assigned <= since
        ):
            return False
        return _snapshot(attribute.value()) != self.snapshot

    def __str__(self) -> str:
        return self.attribute.owner._setting_label(self.attribute.name)


class Reads:
    """What one build has read. For a float at one of the `late` keys it gets `number(getter)`."""

    def __init__(
        self, late: Collection[Key] = (), number: Callable[[Callable[[], Any]], Any] | None = None
    ) -> None:
        self.assigned: dict[Key, Watched] = {}
        self.numbers: dict[Key, Any] = {}
        self.entries: list[Read] = []
        self.closed_at = 0
        self._late, self._number = late, number
        self._first: dict[Key, tuple[_Attribute, Hashable]] = {}

    def note_read(self, owner: Watched, name: str) -> Any:
        """A stand-in for the value, or None for the value itself."""
        key = id(owner), name
        if key in self._first or key in self.assigned:
            return None
        if key in self.numbers:
            return self.numbers[key]
        if name[:2] == "__" or name in type(owner)._unwatched:
            return None
        attribute = _attributes.get(key) or _attributes.setdefault(key, _Attribute(owner, name))
        value = attribute.value()
        if self._number and key in self._late and isinstance(value, float | np.floating):
            return self.numbers.setdefault(key, self._number(attribute.value))
        if value is not _ABSENT or not callable(getattr(type(owner), name, None)):
            self._first[key] = attribute, _snapshot(value)
        return None

    @contextmanager
    def noting(self) -> Iterator[None]:
        token = active_reads.set(self)
        try:
            yield
        finally:
            active_reads.reset(token)
            for key, (attribute, first) in self._first.items():
                last, is_own = _snapshot(attribute.value()), key in self.assigned
                attribute.is_filled_by_call |= last != first and not is_own
                self.entries.append(Read(attribute, last, is_own))
            self._first, self.assigned, self.closed_at = {}, {}, next(_ticks)


class Watch:
    """Tells which of the attributes that some builds have read are no longer what they were."""

    def __init__(self, builds: Iterable[Reads]) -> None:
        self._entries = {entry: reads.closed_at for reads in builds for entry in reads.entries}
        self._holders: list[Read] = []
        self._checked = -1
        self._changed: list[Read] = []
        self._contents: _Contents | None = None

    def __bool__(self) -> bool:
        return bool(self._entries)

    def changed(self) -> list[Read]:
        """Each call asks, so this is quick unless something was assigned or changed in place."""
        contents = self._contents
        if self._checked == _latest_assignment and (contents is None or contents.are_same()):
            return self._changed
        return self._checked_again()

    def _checked_again(self) -> list[Read]:
        checked, entries = _latest_assignment, self._entries
        assigned = [entry for entry in entries if entry.attribute.assigned > self._checked]
        suspects = dict.fromkeys([*self._changed, *self._holders, *assigned])
        self._changed = [entry for entry in suspects if entry.is_changed(entries[entry])]
        self._holders = [e for e in suspects if isinstance(e.attribute.value(), _CONTAINERS)]
        unfilled = (e.attribute for e in self._holders if not e.attribute.is_filled_by_call)
        containers = [found for each in unfilled for found in _changeable(each.value())]
        self._contents, self._checked = _Contents(containers) if containers else None, checked
        return self._changed
